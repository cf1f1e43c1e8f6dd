"""Stops the agent in debugpy, whose client the runner lets in."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, TracebackType
    from typing import Any

    from .stops import Stopped, Stops, Unnoticed

_AT_BREAKPOINT = 111  # pydevd's CMD_SET_BREAK


def start(workspace: str, awaited: str, library: str, port: int) -> None:
    variables = dict(os.environ)
    with Stopped(), Unnoticed():
        sys.path.insert(0, library)
        os.environ["PYDEVD_DISABLE_FILE_VALIDATION"] = "1"
        import pdb
        import threading

        import debugpy

        debugpy.configure(subProcess=False)
        debugpy.listen(("127.0.0.1", port), in_process_debug_adapter=True)
        debugger = sys.modules["pydevd"].get_global_debugger()
        suspend, crashes = debugger.do_wait_suspend, []

        # Every way of stopping a thread ends in this method.
        def suspend_with_the_clock(*arguments: Any, **options: Any) -> None:
            crashes.append("UNHANDLED" in (*arguments[4:], options.get("exception_type")))
            with Stopped():
                suspend(*arguments, **options)

        debugger.do_wait_suspend = suspend_with_the_clock
        debugpy.wait_for_client()
    for name in os.environ.keys() - variables:
        del os.environ[name]

    def stop(frame: FrameType, _is_in_library: bool) -> None:
        if debugpy.is_client_connected():
            thread = threading.current_thread()
            debugger.set_suspend(thread, _AT_BREAKPOINT)
            debugger.do_wait_suspend(thread, frame, "line", None)

    def crash(error: BaseException, traceback: TracebackType) -> None:
        # A client that asks for uncaught exceptions has been stopped at this one already.
        if debugpy.is_client_connected() and not any(crashes):
            whole, thread = (type(error), error, traceback), threading.current_thread()
            while traceback.tb_next:
                traceback = traceback.tb_next
            debugger.do_stop_on_unhandled_exception(thread, traceback.tb_frame, {}, whole)

    Stops(workspace, stop, crash).install(awaited, pdb)
