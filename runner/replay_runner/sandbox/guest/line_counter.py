"""Tells the runner of each of the agent's own lines, the first time that it runs."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

    from .natives import tell_runner
    from .own_code import own_path

_UNCLAIMED_TOOL = 4


def start(workspace: str) -> None:
    seen: set[tuple[str, int]] = set()
    paths: dict[str, str] = {}

    def path_of(code: CodeType) -> str:
        if code.co_filename not in paths:
            paths[code.co_filename] = own_path(code.co_filename, workspace)
        return paths[code.co_filename]

    # At once, since a replay ends a server by killing it.
    def note(file: str, line: int) -> None:
        if (file, line) not in seen:
            seen.add((file, line))
            tell_runner(os.fsencode(f"line\0{file}\0{line}"))

    def on_line(code: CodeType, line: int) -> object:
        note(path_of(code), line)
        return sys.monitoring.DISABLE

    def on_start(code: CodeType, _offset: int) -> object:
        if path_of(code):
            sys.monitoring.set_local_events(_UNCLAIMED_TOOL, code, sys.monitoring.events.LINE)
        return sys.monitoring.DISABLE

    def trace(frame: FrameType, event: str, _argument: object) -> Any:
        if event == "line":
            note(path_of(frame.f_code), frame.f_lineno)
        return trace if event != "call" or path_of(frame.f_code) else None

    if hasattr(sys, "monitoring"):
        events = sys.monitoring.events
        sys.monitoring.use_tool_id(_UNCLAIMED_TOOL, "replay-runner")
        sys.monitoring.register_callback(_UNCLAIMED_TOOL, events.LINE, on_line)
        sys.monitoring.register_callback(_UNCLAIMED_TOOL, events.PY_START, on_start)
        sys.monitoring.set_events(_UNCLAIMED_TOOL, events.PY_START)
    else:
        import threading

        threading.settrace(trace)
        sys.settrace(trace)
