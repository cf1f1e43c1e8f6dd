"""The private workspace of a check: how it starts, and what changes in it."""

import hashlib
import os
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from replay_runner.contracts.format import File
from replay_runner.trace.snapshot import Content, Item
from replay_runner.workspace import restore
from replay_runner.workspace.tree import is_in_left_out_folder

_LARGEST_HASHED = 1 << 24
# `git status` and `git diff` refresh the index.
_REFRESHED = (".git/index", ".git/index.lock")

type _Stamp = tuple[int, ...] | None


def mode_of(file: File) -> int:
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


def _digest(path: Path, stamp: _Stamp) -> bytes:
    if not (stamp and stat.S_ISREG(stamp[0]) and stamp[2] <= _LARGEST_HASHED):
        return b""
    try:
        return hashlib.sha256(path.read_bytes()).digest()
    except OSError:
        return b""


def _is_cache(path: str) -> bool:
    return path in _REFRESHED or (is_in_left_out_folder(path) and ".git" not in path.split("/"))


class Watch:
    """A touch is only an opening for writing, which databases do in order to read."""

    def __init__(self, root: Path) -> None:
        self._root = root
        paths = (Path(top, name) for top, dirs, files in os.walk(root) for name in dirs + files)
        self._stamps = {str(path.relative_to(root)): _stamp(path) for path in paths}
        self._digests: dict[str, bytes] = {}
        """Two writes within one tick of the kernel's clock leave the same stamp."""

    def changed(self, touched: Iterable[str]) -> list[str]:
        """Those that differ from when they were last looked at."""
        found = []
        for path in sorted(path for path in touched if not _is_cache(path)):
            stamp = _stamp(self._root / path)
            digest = _digest(self._root / path, stamp)
            if stamp != self._stamps.get(path) or digest != self._digests.get(path, digest):
                found.append(path)
            self._stamps[path], self._digests[path] = stamp, digest
        return found
