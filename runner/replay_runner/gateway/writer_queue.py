"""The gateway's end of its writer.

Invariants:
- Nothing here waits, and what is held for the writer is bounded.
- A trace is sealed without a gap only if one writer wrote every step of it.
"""

import asyncio
import os
import pickle
import socket
import subprocess
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import replace

from replay_runner.base.ipc import FramedStream
from replay_runner.base.tasks import spawn
from replay_runner.engine import environment
from replay_runner.gateway.metrics import Metrics
from replay_runner.gateway.orders import (
    Discard,
    EpisodeHeader,
    Order,
    Seal,
    Write,
    WriterConfig,
    WriteResult,
)
from replay_runner.gateway.raw_exchange import RawExchange
from replay_runner.trace import sealing

_MOST_BACKLOG = 256 << 20
_MOST_UNSEALED = 10_000
_SEAL_COST = 2048
_STALLED_AFTER = 30
_BEHIND = "traffic came faster than it could be written"
_RESTARTED = "the process that writes traces ended"


class WriterQueue:
    def __init__(
        self, writer_config: WriterConfig, metrics: Metrics, say: Callable[[str], None]
    ) -> None:
        self._config, self._metrics, self._say = writer_config, metrics, say
        self._process: subprocess.Popen[bytes] | None = None
        self._stream: FramedStream | None = None
        self._sent: deque[tuple[Seal | None, int]] = deque()
        self._heard_at = 0.0
        self._begun: set[int] = set()
        self._gaps: dict[int, set[str]] = defaultdict(set)
        self._unsealed: deque[Seal] = deque()
        """To be tried again."""
        self._error = ""
        self.backlog = 0

    @property
    def problem(self) -> str:
        is_stalled = self._sent and time.monotonic() - self._heard_at > _STALLED_AFTER
        return self._error or ("writing has stalled" if is_stalled else "")

    def tend(self) -> None:
        """Called now and then: starts a writer if there is none, and tries a seal again."""
        if self._stream is None:
            try:
                self._start()
            except OSError as error:
                self._report(f"no process can be started to write traces: {error.strerror}")
        if self._unsealed and not self._sent:
            self.seal(self._unsealed.popleft())

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        # -P, because the current folder is the agent's, and its modules must not run here.
        command = [
            sys.executable,
            "-P",
            "-m",
            "replay_runner.gateway.writer_process",
            str(theirs.fileno()),
        ]
        key = {name: os.environ[name] for name in sealing.VARIABLES if name in os.environ}
        with theirs:
            self._process = subprocess.Popen(
                command, pass_fds=[theirs.fileno()], env=environment.for_helpers(os.environ) | key,
                stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, process_group=0,
            )  # fmt: skip
        stream = self._stream = FramedStream(self._on_result, self._on_writer_gone)
        stream.send(b"", pickle.dumps(self._config))

        async def attach() -> None:
            await asyncio.get_running_loop().create_unix_connection(lambda: stream, sock=ours)

        spawn(attach())

    def _send(self, order: Order, size: int) -> bool:
        if self._stream is None or (size and self.backlog + size > _MOST_BACKLOG):
            return False
        if not self._sent:
            self._heard_at = time.monotonic()
        self._stream.send(b"", pickle.dumps(order))
        self._sent.append((order if isinstance(order, Seal) else None, size))
        self.backlog += size
        return True

    def write(self, episode_header: EpisodeHeader, raw: RawExchange | None = None) -> None:
        """Queues an exchange for the writer. With no exchange, only begins the trace."""
        if self._send(Write(episode_header, raw), raw.size if raw else _SEAL_COST):
            self._begun.add(episode_header.serial)
        elif raw:
            cause = _BEHIND if self._stream else _RESTARTED
            self._gaps[episode_header.serial].add(f"steps are missing: {cause}")
            self._report(cause)

    def seal(self, seal: Seal) -> None:
        self._begun.discard(seal.episode_header.serial)
        seal = replace(
            seal, gaps=(*seal.gaps, *sorted(self._gaps.pop(seal.episode_header.serial, ())))
        )
        if not self._send(seal, _SEAL_COST):
            self._postpone(seal)

    def discard(self, episode_header: EpisodeHeader) -> None:
        self._gaps.pop(episode_header.serial, None)
        if episode_header.serial in self._begun:
            self._begun.remove(episode_header.serial)
            self._send(Discard(episode_header), 0)

    def _postpone(self, seal: Seal) -> None:
        if len(self._unsealed) < _MOST_UNSEALED:
            self._unsealed.append(seal)
        else:
            self._metrics.count("episodes_total", "lost")
            self._send(Discard(seal.episode_header), 0)

    def _report(self, error: str) -> None:
        if error and not self._error:
            self._say(f"recording fails: {error}. Traffic goes on, and the gaps are marked.")
        elif self._error and not error:
            self._say("recording works again")
        self._error = error

    def _on_result(self, _line: bytes, data: bytes) -> None:
        result: WriteResult = pickle.loads(data)
        seal, size = self._sent.popleft()
        self.backlog -= size
        self._heard_at = time.monotonic()
        if result.error or (result.trace_id and self.backlog < _MOST_BACKLOG / 2):
            self._report(result.error)
        if seal and result.error:
            self._postpone(seal)
        elif seal:
            self._metrics.count("episodes_total", "kept")
            if result.gaps:
                self._metrics.count("gaps_total")
                self._say(f"kept {result.trace_id}, with a gap")
            elif seal.failure:
                self._say(f"kept {result.trace_id}, which failed")
            if self._unsealed:
                self.seal(self._unsealed.popleft())

    def _on_writer_gone(self) -> None:
        if self._stream is None:
            return
        self._end_writer()
        self._report(_RESTARTED)
        gap = f"its earlier steps are missing: {_RESTARTED}"
        for serial in self._begun:
            self._gaps[serial].add(gap)
        seals = [*self._unsealed, *(seal for seal, _ in self._sent if seal)]
        self._unsealed = deque(replace(s, gaps=tuple({*s.gaps, gap})) for s in seals)
        self._sent.clear()
        self.backlog = 0

    def _end_writer(self) -> None:
        stream, self._stream = self._stream, None
        if stream and self._process:
            stream.close()
            self._process.kill()
            self._process.poll()  # not wait(): a process on a dead disk may never end

    async def close(self) -> int:
        """Waits while the writer makes progress. Returns how many episodes were left unsealed."""
        for _ in range(2):  # a seal is tried again only when nothing else is on its way
            self.tend()
            while self._sent and time.monotonic() - self._heard_at < _STALLED_AFTER:
                await asyncio.sleep(0.01)
        self._end_writer()
        return len(self._unsealed) + sum(seal is not None for seal, _ in self._sent)
