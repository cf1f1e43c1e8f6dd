"""The private workspace of a check: how it starts, and what changes in it."""

import os
import stat
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from replay_runner.sandbox.workspace import restore
from replay_runner.sandbox.workspace.tree import is_in_left_out_folder
from replay_runner.trace.snapshot import Content, Item
from replay_runner.workflows.contracts.format import AnyFile, File

_CLOCK_REALTIME_COARSE = 5 if sys.platform == "linux" else time.CLOCK_REALTIME
# `git status` and `git diff` refresh the index.
_REFRESHED = (".git/index", ".git/index.lock")

type _Stamp = tuple[int, ...] | None


def mode_of(file: AnyFile) -> int:
    return 0o755 if file.executable or file.type == "folder" else 0o644


def as_recorded(current: Iterable[Content], before: Sequence[File]) -> Iterable[Content]:
    put_back = [
        (Item(path=file.path, type=file.type, mode=mode_of(file)), file.content.read())
        for file in before
        if file.type != "absent"
    ]
    return restore.as_before_the_run(current, put_back, {file.path for file in before})


def _stamp(path: Path) -> _Stamp:
    try:
        status = path.lstat()
    except OSError:
        return None
    if stat.S_ISDIR(status.st_mode):
        return (status.st_mode,)
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns


def _wait_for_the_next_tick() -> None:
    """Waits for the kernel clock's next tick, since two writes within one leave the same stamp."""
    now = time.time_ns()
    while time.clock_gettime_ns(_CLOCK_REALTIME_COARSE) <= now <= time.time_ns():
        time.sleep(0.001)


def _is_cache(path: str) -> bool:
    return path in _REFRESHED or (is_in_left_out_folder(path) and ".git" not in path.split("/"))


class Watch:
    """Finds real changes. A touch is only an opening for writing, which databases do in order to read."""

    def __init__(self, root: Path) -> None:
        self._root = root
        paths = (Path(top, name) for top, dirs, files in os.walk(root) for name in dirs + files)
        self._stamps = {str(path.relative_to(root)): _stamp(path) for path in paths}

    def changed(self, touched: Iterable[str]) -> list[str]:
        """Returns the touched paths that differ from when they were last looked at."""
        stamps = {path: _stamp(self._root / path) for path in touched if not _is_cache(path)}
        found = sorted(path for path, stamp in stamps.items() if stamp != self._stamps.get(path))
        self._stamps |= stamps
        if found:
            _wait_for_the_next_tick()
        return found
