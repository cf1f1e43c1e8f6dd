"""Reads the user's lines for pdb, while the replay's event loop goes on."""

import asyncio
import contextlib
import sys
import termios
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def editing_lines() -> Iterator[None]:
    """Gives `read_line` history and editing, and leaves the terminal as it was found."""
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401
    modes = termios.tcgetattr(0)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # its window may have been closed
            termios.tcsetattr(0, termios.TCSADRAIN, modes)


def typed_so_far() -> str:
    editor = sys.modules.get("readline")
    return str(editor.get_line_buffer()).rpartition("\n")[2] if editor else ""


async def read_line(prompt: str) -> str:
    """Returns a line with its end, or nothing at the end of input."""
    loop = asyncio.get_running_loop()
    lines = asyncio.Queue[str]()

    def read() -> None:
        line = ""
        with contextlib.suppress(EOFError, OSError):
            line = input(prompt) + "\n"
        with contextlib.suppress(RuntimeError):  # the replay has ended meanwhile
            loop.call_soon_threadsafe(lines.put_nowait, line)

    # Not the loop's executor, which would wait for this line before the program could end.
    threading.Thread(target=read, daemon=True).start()
    return await lines.get()
