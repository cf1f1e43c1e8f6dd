"""Notes what imports depend on, and what they leave behind that a fork cannot copy."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

EVERY_VARIABLE = "*"
NOTES = "/dev/shm/.replay-notes"
# How `os.environ.setdefault` and `load_dotenv` look before they set a variable.
_IF_UNSET = ("setdefault", "__contains__")


def note(line: str) -> None:
    """Appends a line to the notes that the runner reads after the run."""
    with contextlib.suppress(OSError), open(NOTES, "a") as notes:
        notes.write(line + "\n")


@contextlib.contextmanager
def variables_read(on_read: Callable[[str], None]) -> Iterator[None]:
    plain: Any = type(os.environ)
    get, walk, put = plain.__getitem__, plain.__iter__, plain.__setitem__

    def get_and_tell(self: Any, name: Any) -> Any:
        on_read(os.fsdecode(name))
        return get(self, name)

    def walk_and_tell(self: Any) -> Any:
        on_read(EVERY_VARIABLE)
        return walk(self)

    def put_and_tell(self: Any, name: Any, value: Any) -> None:
        on_read(os.fsdecode(name))  # whether it changes anything depends on the old value
        put(self, name, value)

    plain.__getitem__, plain.__iter__, plain.__setitem__ = get_and_tell, walk_and_tell, put_and_tell
    try:
        yield
    finally:
        plain.__getitem__, plain.__iter__, plain.__setitem__ = get, walk, put


class Arguments(list[str]):
    """sys.argv while libraries load."""

    was_read = False

    def __getitem__(self, index: Any) -> Any:
        self.was_read |= index != 0
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[str]:
        self.was_read = True
        return super().__iter__()

    def __contains__(self, word: object) -> bool:
        self.was_read = True
        return super().__contains__(word)


def guard_variables(names: set[str], set_early: set[str]) -> None:
    """Notes when the agent sets `names`, which libraries read, or defaults `set_early`, which they set."""
    put, unset = os.putenv, os.unsetenv
    plain: Any = type(os.environ)
    get = plain.__getitem__

    def checked_get(self: Any, name: Any) -> Any:
        if os.fsdecode(name) in set_early and sys._getframe(1).f_code.co_name in _IF_UNSET:
            note(f"set {os.fsdecode(name)}")
        return get(self, name)

    def check(name: Any, value: Any) -> None:
        name = os.fsdecode(name)
        is_new = os.environ.get(name) != (None if value is None else os.fsdecode(value))
        if is_new and (name in names or EVERY_VARIABLE in names):
            note(f"set {name}")

    def checked_put(name: Any, value: Any) -> None:
        check(name, value)
        put(name, value)

    def checked_unset(name: Any) -> None:
        check(name, None)
        unset(name)

    os.putenv, os.unsetenv = checked_put, checked_unset
    if set_early:
        plain.__getitem__ = checked_get


class ImportNotes:
    """A finder on sys.meta_path that notes whether a library or the agent asked for each module."""

    def __init__(self, is_own: Callable[[str], bool]) -> None:
        self._is_own = is_own

    def find_spec(self, name: str, *_: object) -> None:
        frame: Any = sys._getframe(1)
        called = ""
        while frame and not self._is_own(frame.f_code.co_filename):
            called, frame = frame.f_code.co_filename, frame.f_back
        note(f"{'asked' if frame and 'importlib' in called else 'lazy'} {name}")


def open_files() -> set[str]:
    targets = set()
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            targets.add(os.readlink(f"/proc/self/fd/{number}"))
    return targets - {"/dev/null", "/dev/urandom"}


def has_threads() -> bool:
    if pid := os.fork():  # OpenBLAS ends its threads at a fork, and starts them again by itself
        os.waitpid(pid, 0)
        return len(os.listdir("/proc/self/task")) > 1
    os._exit(0)
