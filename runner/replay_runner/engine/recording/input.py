"""Gives a recorded agent the caller's input and signals, and logs them.

On the host the init carries the streams, and reports what passed. In an image we carry them.
"""

import asyncio
import contextlib
import os
import signal
import threading
from collections.abc import Iterator

from replay_runner.engine.answerer import Answerer
from replay_runner.engine.console import Console
from replay_runner.engine.cues import CueLog
from replay_runner.engine.recording.passwords import Keyboard
from replay_runner.engine.sandbox_session import SandboxSession
from replay_runner.trace.events import Fact
from replay_runner.trace.streams import Streams

_NOT_THE_STAGES = signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2
# `timeout` signals its child and then its group, and a service manager each process in turn.
_ONE_SIGNAL = 0.02
_NANOSECONDS = 1e9


class RecordedInput:
    def __init__(
        self, session: SandboxSession, answerer: Answerer, console: Console, streams: Streams
    ) -> None:
        self._session, self._answerer, self._console = session, answerer, console
        self._log, self._streams = answerer.log, streams
        self._in_image = bool(session.layout and session.layout.image)
        self._cues = CueLog(self._log, streams)
        self._keyboard = Keyboard(self._cues, self._log.redactor, streams)
        self._taken = threading.Event()
        self._to_pass: set[int] = set()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Spans the run, from when the init is ready until the agent has ended."""
        self._session.sandbox.handlers |= {
            "output": self._on_output,
            "output-closed": lambda words, _: self._log.fact("output closed", words[0]),
            "output-failed": self._on_output_failed,
            "input-taken": lambda _words, _data: self._taken.set(),
            "input-read": lambda words, data: self._log.stream("stdin", data, self._ago(words)),
            "input-closed": self._on_input_closed,
            "keys": self._on_keys,
            "resized": lambda words, _: self._cues.size(int(words[0]), int(words[1])),
            "signalled": self._on_signalled,
            "stopped": self._on_stopped,
        }
        with self._catching_signals():
            yield
        self._keyboard.finish()

    @contextlib.contextmanager
    def _catching_signals(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        self._session.on_signal = self._on_signal
        is_main = threading.current_thread() is threading.main_thread()
        numbers = [*_NOT_THE_STAGES] if is_main else []
        if is_main and self._streams.has_terminal:
            numbers.append(signal.SIGTSTP)  # we stop only once the agent has
        before = {number: signal.getsignal(number) for number in numbers}
        for number in numbers:
            loop.add_signal_handler(number, self._on_signal, number)
        try:
            yield
        finally:
            for number, handler in before.items():
                if number != signal.SIGHUP:  # the session puts that one back
                    loop.remove_signal_handler(number)
                    signal.signal(number, handler)

    def _on_signal(self, number: int) -> None:
        def pass_on() -> None:
            self._to_pass.remove(number)
            self._session.sandbox.send("runner-signalled", number)

        if number not in self._to_pass:
            self._to_pass.add(number)
            asyncio.get_running_loop().call_later(_ONE_SIGNAL, pass_on)

    def _on_signalled(self, words: list[str], _data: bytes) -> None:
        self._keyboard.finish()
        self._cues.signal(int(words[0]), to_group=words[1] == "1")

    def _on_stopped(self, words: list[str], _data: bytes) -> None:
        """Stops this process as the agent has stopped, so that the caller's shell sees it."""
        number = int(words[0])
        if number == signal.SIGSTOP:
            os.kill(os.getpid(), number)
        else:
            handler = signal.signal(number, signal.SIG_DFL)
            os.killpg(0, number)
            signal.signal(number, handler)
        self._session.sandbox.send("continue")

    def _on_output(self, words: list[str], data: bytes) -> None:
        stream = int(words[0])
        if self._cues.note_output(stream, data) and self._streams.has_terminal:
            self._keyboard.note_output(data)
        if self._in_image or self._console.input is None:
            self._console.output(stream, data)
        self._log.stream("stdout" if stream == 1 else "stderr", data)

    def _on_output_failed(self, words: list[str], _data: bytes) -> None:
        self._console.say(
            f"the agent's output could not be written: {os.strerror(int(words[0]))}. "
            "The run goes on, and the trace has all of its output."
        )

    def _on_keys(self, words: list[str], data: bytes) -> None:
        self._keyboard.type(data, by_line=words[0] == "1", echoes=words[1] == "1")

    def _ago(self, words: list[str]) -> float:
        return round(max(0, self._log.now() - (int(words[0]) / _NANOSECONDS if words else 0)), 6)

    def _on_input_closed(self, words: list[str], _data: bytes) -> None:
        self._log.append(Fact(name="stdin closed", at=self._ago(words)))

    async def pass_on(self) -> None:
        """Runs beside the agent. It reads no further ahead than the agent's pipe holds."""
        if not self._in_image:
            return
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
