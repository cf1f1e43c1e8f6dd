"""Logs the content of the agent's UDP datagrams, alike in a recording and a replay."""

from collections import defaultdict
from collections.abc import Callable

from replay_mocks.exchange import Body
from replay_mocks.matching import telemetry
from replay_runner.base import limits
from replay_runner.base.errors import PastLimit
from replay_runner.engine.log import RunLog
from replay_runner.trace.events import Fact
from replay_runner.verdict.datagrams import SEPARATOR


class DatagramLog:
    def __init__(self, log: RunLog) -> None:
        self._log, self._size = log, 0
        self._sent: dict[str, list[tuple[int, bytes]]] = defaultdict(list)
        """For each address, the datagrams with the processes that sent them."""
        self._threads: dict[str, set[int]] = defaultdict(set)

    def add(self, address: str, process: int, thread: int, data: bytes) -> None:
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

    def finish(self, is_the_agents: Callable[[int], bool]) -> None:
        """Logs those of the processes that a replay runs too."""
        sent, self._sent = self._sent, defaultdict(list)
        for address, datagrams in sorted(sent.items()):
            if data := b"".join(
                d + SEPARATOR for process, d in datagrams if is_the_agents(process)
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
