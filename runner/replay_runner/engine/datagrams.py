"""Logs the content of the agent's UDP datagrams, alike in a recording and a replay."""

from collections import defaultdict
from collections.abc import Callable

from replay_mocks.exchange import Body
from replay_mocks.matching import telemetry
from replay_runner.base import limits
from replay_runner.base.errors import PastLimit
from replay_runner.engine.log import RunLog
from replay_runner.sandbox.observer import address_of
from replay_runner.sandbox.sandbox import Sandbox
from replay_runner.trace.events import Fact
from replay_runner.verdict.datagrams import SEPARATOR, UNSEEN


class DatagramLog:
    def __init__(
        self,
        log: RunLog,
        host_at: Callable[[str, int], str],
        runs_in_a_replay: Callable[[int, int], bool],
    ) -> None:
        """The two functions are the answerer's of those names."""
        self._log, self._host_at, self._runs_in_a_replay = log, host_at, runs_in_a_replay
        self._size = 0
        self._sent: dict[str, list[tuple[int, bytes]]] = defaultdict(list)
        """For each address, the datagrams with the processes that sent them."""
        self._threads: dict[str, set[int]] = defaultdict(set)

    def attach(self, sandbox: Sandbox) -> None:
        sandbox.handlers["datagram"] = self._hear
        sandbox.handlers["unseen-datagrams"] = self._hear_unseen

    def _hear(self, words: list[str], data: bytes) -> None:
        host, _, content = data.partition(b"\0")
        process, thread, port = map(int, words[:3])
        # A browser's datagrams are QUIC and WebRTC, whose bytes are random.
        if words[3] != "browser" and self._runs_in_a_replay(process, thread):
            address = address_of(self._host_at(host.decode(), process), port)
            self._add(address, process, thread, content)

    def _hear_unseen(self, words: list[str], host: bytes) -> None:
        process, port = map(int, words)
        if not telemetry.is_statsd_port(port) and self._runs_in_a_replay(process, process):
            address = address_of(self._host_at(host.decode(), process), port)
            self._log.fact("unseen write", UNSEEN + address)

    def _add(self, address: str, process: int, thread: int, data: bytes) -> None:
        if self._log.gap or telemetry.is_datagram(data):
            return
        self._size += len(data)
        self._threads[address].add(thread)
        self._sent[address].append((process, data))
        with self._log.sparing_the_run():
            if self._size > limits.STREAM_BYTES:
                raise PastLimit(
                    "what the agent sent over UDP is past the limit of "
                    f"{limits.megabytes(limits.STREAM_BYTES)}. Record its work as several runs."
                )

    def finish(self) -> None:
        """Logs those of the processes that a replay runs too."""
        sent, self._sent = self._sent, defaultdict(list)
        for address, datagrams in sorted(sent.items()):
            if data := b"".join(
                d + SEPARATOR for process, d in datagrams if self._runs_in_a_replay(process, 0)
            ):
                with self._log.sparing_the_run():
                    body = Body(self._log.redactor.data(data))
                    self._log.append(
                        Fact(
                            name="datagrams",
                            value=f"{address} {len(self._threads[address])}",
                            at=self._log.now(),
                            body=body,
                        )
                    )
