"""Stops the agent in pdb. Its prompt is the runner's, so the agent keeps its recorded input."""

from __future__ import annotations

import _thread
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, TracebackType
    from typing import Any

    from .own_code import is_own
    from .stops import Stopped, Stops, Unnoticed, ask

with Stopped(), Unnoticed():
    import pdb

_LONGEST_PIECE = 100_000


class _Prompt:
    """pdb's input and output."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._unsent = ""

    def write(self, text: str) -> int:
        *lines, self._unsent = (self._unsent + text).rpartition("\n")
        whole = "".join(lines)
        for start in range(0, len(whole), _LONGEST_PIECE):
            ask("show", whole[start : start + _LONGEST_PIECE])
        return len(text)

    def flush(self) -> None:
        pass

    def readline(self) -> str:
        prompt, self._unsent = self._unsent, ""
        return ask("read", prompt[-_LONGEST_PIECE:])


class _Debugger(pdb.Pdb):
    """The debugger of one thread."""

    workspace = ""
    turn = _thread.RLock()
    of_threads: dict[int, _Debugger] = {}

    def __init__(self) -> None:
        prompt: Any = _Prompt()
        # pdb would load readline, which changes how the agent's own input() behaves.
        is_loaded = sys.modules.setdefault("readline", None)  # type: ignore[arg-type]
        super().__init__(stdin=prompt, stdout=prompt, skip=[__name__], nosigint=True, readrc=False)
        if not is_loaded:
            del sys.modules["readline"]
        self._goes_on_tracing = self._is_in_library = False

    @classmethod
    def current(cls) -> _Debugger:
        if (thread := _thread.get_ident()) not in cls.of_threads:
            cls.of_threads[thread] = cls()
        return cls.of_threads[thread]

    def interaction(self, frame: FrameType | None, traceback: Any) -> None:
        with Stopped(), self.turn:
            super().interaction(frame, traceback)

    def setup(self, f: FrameType | None, tb: TracebackType | None) -> None:
        """Begins at the agent's own frame after a crash, or where a library runs the event loop."""
        super().setup(f, tb)
        files = (frame.f_code.co_filename for frame, _ in self.stack)
        own = [index for index, file in enumerate(files) if is_own(file, self.workspace)]
        if own and (self._is_in_library or not f):
            self.curindex, self.curframe = own[-1], self.stack[own[-1]][0]
            if "curframe_locals" in vars(self):
                vars(self)["curframe_locals"] = self.curframe.f_locals

    def set_continue(self) -> None:
        super().set_continue()
        self._goes_on_tracing = bool(self.breaks)
        if self.botframe and not self.breaks:
            self.botframe.f_trace = None  # or Python 3.9 keeps that frame's line as it is now

    def stop_at(self, frame: FrameType, is_in_library: bool) -> None:
        """Stops at once, in the middle of the frame's line. `set_trace` would wait for the next."""
        sys.settrace(None)
        self.reset()
        outer: FrameType | None = frame
        while outer:
            outer.f_trace, self.botframe, outer = self.trace_dispatch, outer, outer.f_back
        self._goes_on_tracing, self._is_in_library = True, is_in_library
        self.interaction(frame, None)
        self._is_in_library = False
        if self._goes_on_tracing:
            sys.settrace(self.trace_dispatch)

    def examine(self, error: BaseException, traceback: TracebackType) -> None:
        sys.settrace(None)
        self.reset()
        self.message(f"{type(error).__name__}: {error}")
        self.interaction(None, traceback)

    def do_goto(self, step: str) -> None:
        """goto STEP
        Replay again from the start, and stop at that step.
        """
        self.error(ask("goto", step))

    def do_back(self, _argument: str) -> None:
        """back
        Replay again from the start, and stop at the step before this one.
        """
        self.error(ask("back"))

    def do_steps(self, _argument: str) -> None:
        """steps
        List the nearby steps at which `goto` can stop.
        """
        self.message(ask("steps"))

    def do_quit(self, arg: str) -> None:
        """q(uit) | exit
        End the replay.
        """
        ask("quit")

    do_q = do_exit = do_EOF = do_quit


def start(workspace: str, awaited: str) -> None:
    _Debugger.workspace = workspace
    stops = Stops(
        workspace,
        lambda frame, is_in_library: _Debugger.current().stop_at(frame, is_in_library),
        lambda error, traceback: _Debugger.current().examine(error, traceback),
    )
    stops.install(awaited, pdb)
    stops.watch_threads()
