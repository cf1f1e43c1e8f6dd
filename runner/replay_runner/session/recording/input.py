"""Gives a recorded agent the caller's input and signals, and logs them."""

import asyncio
import contextlib
import os
import threading
from collections.abc import Iterator

from replay_runner.session.answerer import Answerer
from replay_runner.session.console import Console
from replay_runner.session.stage import Stage
from replay_runner.trace.streams import Streams


class RecordedInput:
    def __init__(
        self, stage: Stage, answerer: Answerer, console: Console, streams: Streams
    ) -> None:
        self._stage, self._answerer, self._console = stage, answerer, console
        self._taken = threading.Event()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Spans the run, from when the init is ready until the agent has ended."""
        self._stage.sandbox.handlers["input-taken"] = lambda _words, _data: self._taken.set()
        yield

    async def pass_on(self) -> None:
        """Runs beside the agent."""
        loop, answerer = asyncio.get_running_loop(), self._answerer

        def deliver(data: bytes) -> None:
            if answerer.is_over:
                return
            if data:
                answerer.log.stream("stdin", data)
                answerer.sandbox.write_input(data)
            else:
                answerer.log.fact("stdin closed")
                answerer.sandbox.end_input()

        def read(descriptor: int) -> None:
            data = b"-"
            while data:
                try:
                    in_background = (
                        os.isatty(descriptor) and os.tcgetpgrp(descriptor) != os.getpgrp()
                    )
                    data = b"" if in_background else os.read(descriptor, 1 << 16)
                except OSError:
                    data = b""
                self._taken.clear()
                try:
                    loop.call_soon_threadsafe(deliver, data)
                except RuntimeError:
                    return
                self._taken.wait()

        if self._console.input is None:
            deliver(b"")
        else:
            threading.Thread(target=read, args=[self._console.input], daemon=True).start()
