"""Finds the moments and the frames at which a debugger is to stop the agent."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType, ModuleType, TracebackType
    from typing import Any

    from .natives import ask_runner, await_step, set_aside
    from .own_code import is_own

_IN_DEBUGGER = 1
_STARTS_A_PROGRAM = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")
_NO_PROGRAMS = (
    "a program that is started from the debugger would take the agent's recorded answers, and wait "
    "for a clock that stands still. `replay shell ID --at STEP` runs programs at a step."
)
_LOOP_FILES = ("/asyncio/events.py", "/asyncio/runners.py")


def ask(*words: str) -> str:
    return os.fsdecode(ask_runner("\0".join(words).encode(errors="backslashreplace")))


class Stopped:
    """While this is entered, the agent's clocks and its alarm stand still."""

    entered: set[Stopped] = set()

    def __enter__(self) -> None:
        self.entered.add(self)
        self._level = set_aside(_IN_DEBUGGER)
        self._alarm = _signal.setitimer(_signal.ITIMER_REAL, 0)
        ask("stopped")

    def __exit__(self, *_: object) -> None:
        ask("resumed")
        if self._alarm[0]:
            _signal.setitimer(_signal.ITIMER_REAL, *self._alarm)
        set_aside(self._level)
        self.entered.discard(self)


def _works_for_the_user() -> bool:
    """Whether this thread is stopped, or was started from the prompt of one that is."""
    level = set_aside(_IN_DEBUGGER)
    set_aside(level)
    return bool(level and Stopped.entered)


class Unnoticed:
    """Imports made while this is entered leave the agent's own imports as they would have been."""

    def __enter__(self) -> None:
        self._before, self._path = set(sys.modules), list(sys.path)
        self._folders = [] if getattr(sys.flags, "safe_path", False) else sys.path[:1]
        del sys.path[: len(self._folders)]

    def __exit__(self, *_: object) -> None:
        from importlib.machinery import PathFinder

        sys.path[:] = self._path
        random = sys.modules.get("random")
        for name in sys.modules.keys() - self._before:
            module, top = sys.modules[name], name.partition(".")[0]
            # `random` draws its seed as it is imported, and `logging` reads the clock.
            is_used_up = top in ("random", "logging") or _refers_to(module, random)
            found = PathFinder.find_spec(top, self._folders)
            if "pydev" not in name and (is_used_up or (found and found.origin)):
                del sys.modules[name]
                parent, _dot, own_name = name.rpartition(".")
                vars(sys.modules.get(parent, Unnoticed())).pop(own_name, None)


def _refers_to(module: ModuleType, random: ModuleType | None) -> bool:
    own = {id(random), id(getattr(random, "Random", None)), id(getattr(random, "_inst", None))}
    return bool(random) and not own.isdisjoint(map(id, getattr(module, "__dict__", {}).values()))


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame and not frame.f_code.co_filename.endswith(_LOOP_FILES):
        if frame.f_globals is not globals():
            yield frame
        frame = frame.f_back


def _waiting_frames() -> Iterator[FrameType]:
    """Yields the frames of the other tasks, and then of the other threads, each from the inside."""
    asyncio = sys.modules.get("asyncio")
    for task in asyncio.all_tasks() if asyncio and asyncio._get_running_loop() else ():
        frames, coroutine = [], task.get_coro()
        while frame := getattr(coroutine, "cr_frame", None):
            frames.append(frame)
            coroutine = coroutine.cr_await
        yield from reversed(frames)
    for frame in sys._current_frames().values():
        yield from _outwards(frame)


class Stops:
    """Calls `stop` at a breakpoint and at the awaited step, and `crash` at an uncaught exception."""

    def __init__(
        self,
        workspace: str,
        stop: Callable[[FrameType, bool], None],
        crash: Callable[[BaseException, TracebackType], None],
    ) -> None:
        """`stop` is also told whether the frame is a library's for want of a better one."""
        self._workspace, self._stop, self._crash = workspace, stop, crash
        self._awaited = ""

    def install(self, awaited: str, pdb: ModuleType) -> None:
        """`awaited` is the verb of the question that leads to the step, if there is a step."""
        self._awaited = awaited
        await_step({"sent": ord("S"), "output": ord("P")}.get(awaited, 0))
        globals()["arrive"] = self._arrive  # the preload library calls it
        sys.breakpointhook = vars(pdb)["set_trace"] = self._at_breakpoint
        sys.addaudithook(self._on_audit)

    def watch_threads(self) -> None:
        """Also calls `crash` at an exception that ends a thread, for which there is no audit event."""
        show = vars(_thread)["_excepthook"]

        def stop_and_show(failure: Any) -> None:
            error, traceback = failure.exc_value, failure.exc_traceback
            if traceback and not isinstance(error, SystemExit) and ask("thread crashed"):
                self._crash(*self._innermost(error, traceback))
            show(failure)

        vars(_thread)["_excepthook"] = stop_and_show
        threading = vars(sys.modules.get("threading", Unnoticed()))
        threading.update({name: stop_and_show for name in threading if threading[name] is show})

    def _is_own(self, frame: FrameType) -> bool:
        return is_own(frame.f_code.co_filename, self._workspace)

    def _at_breakpoint(self, *_arguments: object, **_options: object) -> None:
        self._stop(sys._getframe(1), False)

    def _arrive(self) -> None:
        self._awaited = ""
        await_step(0)
        running = list(_outwards(sys._getframe()))
        # A library may send from a task or a thread of its own, while the agent's waits for it.
        own = (filter(self._is_own, frames) for frames in (running, _waiting_frames()))
        found = next((frame for frames in own for frame in frames), None)
        self._stop(found or next(iter(running), sys._getframe(1)), not found)

    def _on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "sys.excepthook":
            if arguments[3] and ask("crashed"):
                self._crash(*self._innermost(arguments[2], arguments[3]))
        elif event in _STARTS_A_PROGRAM and _works_for_the_user():
            raise PermissionError(_NO_PROGRAMS)
        elif self._awaited in ("command", "open"):
            words = self._question_at(event, arguments)
            if words[:1] == [self._awaited] and ask(*words):
                self._arrive()

    def _innermost(
        self, error: BaseException, traceback: TracebackType
    ) -> tuple[BaseException, TracebackType]:
        """Returns a group's last member that passed through the agent's code, or else the error."""
        is_group = any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__)
        for member in reversed(getattr(error, "exceptions", ()) if is_group else ()):
            if member.__traceback__:
                found = self._innermost(member, member.__traceback__)
                entry: TracebackType | None = found[1]
                while entry and not self._is_own(entry.tb_frame):
                    entry = entry.tb_next
                if entry:
                    return found
        return error, traceback

    def _question_at(self, event: str, arguments: tuple[Any, ...]) -> list[str]:
        if event in ("subprocess.Popen", "os.exec"):
            return ["command", *map(os.fsdecode, arguments[1])]
        if event == "os.system":
            return ["command", "sh", "-c", os.fsdecode(arguments[0])]
        if event == "open" and arguments[2] & os.O_CREAT and not isinstance(arguments[0], int):
            frame = next(filter(self._is_own, _outwards(sys._getframe())), None)
            path = os.path.realpath(os.fsdecode(arguments[0]))
            return ["open", path, str(frame.f_lineno if frame else 0)]
        return []
