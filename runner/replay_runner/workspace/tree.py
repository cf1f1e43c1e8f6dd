"""Reads a workspace, and finds what changed in it."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from replay_runner import limits
from replay_runner.errors import PastLimit
from replay_runner.sandbox.runtime import is_runtime_folder
from replay_runner.trace.snapshot import Content, Item

_LEFT_OUT = {".git", ".replay", "__pycache__", ".cache", ".pytest_cache", ".mypy_cache",
             ".ruff_cache", ".hypothesis", ".tox", ".nox"}  # fmt: skip
_LEAVE_OUT = "List what need not be compared in `exclude` under [sandbox] in replay.toml."


@dataclass(frozen=True)
class Change:
    item: Item
    change: Literal["created", "changed", "deleted"]
    data: bytes = b""


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _state(item: Item, data: bytes) -> tuple[str, int, bytes]:
    return item.type, item.mode if item.type == "file" else 0, hashlib.sha256(data).digest()


def _entries(folder: Path) -> Iterator[tuple[os.DirEntry[str], os.stat_result]]:
    """The agent, which is this user with no capabilities, cannot read what we cannot."""
    with contextlib.suppress(PermissionError, FileNotFoundError):
        for entry in list(os.scandir(folder)):
            with contextlib.suppress(FileNotFoundError):  # an editor's temporary file, say
                yield entry, entry.stat(follow_symlinks=False)


def check_place(path: str, count: int) -> None:
    """For the path that is number `count` in a workspace."""
    if count > limits.FILES:
        problem = f"{limits.FILES:,} files"
    elif path.count("/") > limits.FOLDER_DEPTH:
        problem = f"{limits.FOLDER_DEPTH} folders inside each other"
    else:
        return
    raise PastLimit(
        f"the workspace is past the limit of {problem}, in {path.partition('/')[0]!r}. {_LEAVE_OUT}"
    )


def _check_written(path: str, size: int, total: int) -> None:
    if size > limits.BODY_BYTES or total > limits.WRITTEN_BYTES:
        raise PastLimit(
            f"{path!r} takes the changed files past the limit of "
            f"{limits.megabytes(limits.BODY_BYTES)} for one and "
            f"{limits.megabytes(limits.WRITTEN_BYTES)} for all. {_LEAVE_OUT}"
        )


@dataclass
class Tree:
    root: Path
    exclude: Collection[str] = ()
    """Patterns of paths to leave out."""
    opaque: Collection[str] = ()
    """Paths that something else is mounted on."""
    runtime: list[str] = field(default_factory=list)
    """Filled by a walk: the virtual environments and node_modules folders."""
    _before: dict[str, tuple[Item, tuple[str, int, bytes], tuple[int, ...]]] = field(
        default_factory=dict
    )

    def _is_excluded(self, path: str, name: str) -> bool:
        patterns = (pattern.strip("/") for pattern in self.exclude)
        return any(fnmatchcase(path, p) or fnmatchcase(name, p) for p in patterns)

    def leaves_out(self, path: str) -> bool:
        """Whether a walk would miss a file at this path. Call `survey` first."""
        names = path.split("/")
        places = ["/".join(names[:count]) for count in range(1, len(names) + 1)]
        return not _LEFT_OUT.isdisjoint(names[:-1]) or any(
            self._is_excluded(place, name) or place in self.opaque or place in self.runtime
            for place, name in zip(places, names, strict=True)
        )

    def _walk(self, *, find_runtime: bool) -> Iterator[tuple[Item, os.stat_result]]:
        """Links are never followed. A folder that is left out still appears, empty."""
        folders, count = [""], 0
        while folders:
            folder = folders.pop()
            for entry, status in _entries(self.root / folder):
                path, kind = folder + entry.name, stat.S_IFMT(status.st_mode)
                if self._is_excluded(path, entry.name) or (
                    kind != stat.S_IFDIR and path in self.opaque
                ):
                    continue
                check_place(path, count := count + 1)
                if kind == stat.S_IFDIR and entry.name not in _LEFT_OUT and path not in self.opaque:
                    if find_runtime and is_runtime_folder(entry.path):
                        self.runtime.append(path)
                    elif path not in self.runtime:
                        folders.append(f"{path}/")
                elif kind == stat.S_IFLNK and find_runtime and is_runtime_folder(entry.path):
                    self.runtime.append(path)
                if kind in _TYPES:
                    mode, modified = stat.S_IMODE(status.st_mode) & 0o777, status.st_mtime_ns
                    yield (
                        Item(path=path, type=_TYPES[kind], mode=mode, modified_ns=modified),
                        status,
                    )

    def _read(self, item: Item) -> bytes:
        path = self.root / item.path
        if item.type == "link":
            return os.readlink(os.fsencode(path))
        if item.type == "folder":
            return b""
        try:
            # It may have become a link or a pipe since the walk.
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                return file.read() or b""
        except (PermissionError, FileNotFoundError):
            return b""

    def survey(self) -> list[tuple[Item, os.stat_result]]:
        self.runtime.clear()
        found = list(self._walk(find_runtime=True))
        if (total := sum(status.st_size for _, status in found)) > limits.SNAPSHOT_BYTES:
            largest = max(found, key=lambda pair: pair[1].st_size)[0].path
            raise PastLimit(
                f"the workspace {self.root} holds {total >> 20} MB, and a snapshot may take "
                f"{limits.SNAPSHOT_BYTES >> 20}. List large inputs (the largest is {largest}) "
                "in `mounts` under [sandbox] in replay.toml, and what the agent does not need in `exclude`."
            )
        return found

    def read(self, found: Iterable[tuple[Item, os.stat_result]]) -> Iterator[Content]:
        """What is read here is the state against which `changes` looks."""
        for item, status in found:
            data = self._read(item)
            self._before[item.path] = item, _state(item, data), _stamp(status)
            yield item, data

    def remember(self, item: Item, data: bytes) -> None:
        self._before[item.path] = item, _state(item, data), _stamp(os.lstat(self.root / item.path))

    def still_holds(self, item: Item, status: os.stat_result) -> bool:
        """Whether this very item was restored, and nothing has touched it since."""
        before = self._before.get(item.path)
        same = ("type", "mode", "modified_ns", "digest")
        return (
            before is not None
            and before[2] == _stamp(status)
            and all(getattr(before[0], name) == getattr(item, name) for name in same)
        )

    def forget_all_but(self, paths: Collection[str]) -> None:
        self._before = {path: state for path, state in self._before.items() if path in paths}

    def changes(self, touched: Collection[str]) -> Iterator[Change]:
        remaining, written = dict(self._before), 0
        for item, status in sorted(self._walk(find_runtime=False), key=lambda pair: pair[0].path):
            before = remaining.pop(item.path, None)
            if before and before[2] == _stamp(status) and item.path not in touched:
                continue
            _check_written(item.path, status.st_size, written := written + status.st_size)
            data = self._read(item)
            if (not before or before[1] != _state(item, data)) and not _is_left_out(item):
                yield Change(item, "changed" if before else "created", data)
        for item, _, _ in remaining.values():
            if not _is_left_out(item):
                yield Change(item, "deleted")


_TYPES: dict[int, Literal["file", "folder", "link"]] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "link",
}


def is_in_left_out_folder(path: str) -> bool:
    return not _LEFT_OUT.isdisjoint(path.split("/"))


def _is_left_out(item: Item) -> bool:
    return item.type == "folder" and item.path.rpartition("/")[2] in _LEFT_OUT
