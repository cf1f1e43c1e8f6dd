"""Reads a workspace, and finds what changed in it."""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from replay_runner.base import limits
from replay_runner.base.errors import PastLimit
from replay_runner.sandbox.runtime import is_runtime_folder
from replay_runner.sandbox.workspace.seen import is_within, parents
from replay_runner.trace.snapshot import Content, Item

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_LEFT_OUT = {".git", ".replay", "__pycache__", ".cache", ".pytest_cache", ".mypy_cache",
             ".ruff_cache", ".hypothesis", ".tox", ".nox"}  # fmt: skip
# Toolchains fill these under random names, and look after what is in them themselves.
_TOOLS_CACHE = re.compile(
    r"(?:^|/)\.cache/(?:uv|pip|pypoetry|pdm|pipx|pre-commit|node|node-gyp|yarn|pnpm|deno|\.bun|go-build"
    r"|ccache|sccache|fontconfig|mesa_shader_cache\w*|chromium|google-chrome|ms-playwright)(?:/|$)"
)
_SMALL_FILE = 1 << 20
_LEAVE_OUT = "List what need not be compared in `exclude` under [sandbox] in replay.toml."


@dataclass(frozen=True)
class Change:
    item: Item
    change: Literal["created", "changed", "deleted"]
    data: bytes = b""


_stamp = attrgetter("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")


def _state(item: Item, data: bytes) -> tuple[str, int, bytes]:
    return item.type, 0 if item.type == "link" else item.mode, hashlib.sha256(data).digest()


def _entries(folder: str) -> list[tuple[str, os.stat_result]]:
    """Returns a folder's readable entries. The agent, this user with no capabilities, can read no more."""
    found = []
    with contextlib.suppress(PermissionError, FileNotFoundError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)  # spares each look the long path
        try:
            for name in os.listdir(descriptor):
                try:
                    found.append((name, os.lstat(name, dir_fd=descriptor)))
                except FileNotFoundError:  # an editor's temporary file, say
                    continue
        finally:
            os.close(descriptor)
    return found


def check_place(path: str, count: int) -> None:
    """Raises PastLimit if a workspace's path number `count` is one too many, or too deep."""
    if count > limits.FILES:
        problem = f"{limits.FILES:,} files"
    elif path.count("/") > limits.FOLDER_DEPTH:
        problem = f"{limits.FOLDER_DEPTH} folders inside each other"
    else:
        return
    raise PastLimit(
        f"the workspace is past the limit of {problem}, in {path.partition('/')[0]!r}. {_LEAVE_OUT}"
    )


def check_written(path: str, size: int, total: int) -> None:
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
    """The paths to leave out, as lines of a `.gitignore`."""
    opaque: Collection[str] = ()
    """Paths that something else is mounted on."""
    ignored: Collection[str] | None = None
    """If given, these paths and all large files are left out, but for those in `wanted`."""
    wanted: Collection[str] = ()
    workspace: str = ""
    """Where the tree is a copy of the whole file system: the workspace's path in it."""
    runtime: list[str] = field(default_factory=list)
    """Filled by a walk: the virtual environments and node_modules folders."""
    _before: dict[str, tuple[Item, tuple[str, int, bytes], tuple[int, ...]]] = field(
        default_factory=dict
    )

    def place_of(self, path: str) -> str:
        """Returns where a path is on this machine. Making a `Path` takes longer than writing a small file."""
        return self._prefix + path

    @cached_property
    def _prefix(self) -> str:
        return f"{self.root}/"

    @cached_property
    def _excluded(self) -> "GitIgnoreSpec":
        from pathspec import GitIgnoreSpec  # slow to import, and few projects exclude anything

        return GitIgnoreSpec.from_lines(self.exclude, backend="simple")

    def _is_excluded(self, path: str, *, is_folder: bool) -> bool:
        if not self.exclude or (self.workspace and not path.startswith(f"{self.workspace}/")):
            return False
        path = path.removeprefix(f"{self.workspace}/")
        return self._excluded.match_file(f"{path}/" if is_folder else path)

    def excludes(self, path: str) -> bool:
        """Whether `exclude` covers this path or a folder above it."""
        return bool(self.exclude) and (
            any(self._is_excluded(folder, is_folder=True) for folder in parents(path))
            or self._is_excluded(path, is_folder=os.path.isdir(self.root / path))
        )

    def ignores_changes_to(self, path: str) -> bool:
        is_outside = path.startswith("/")
        own_part = path.removeprefix(f"{self.workspace}/")
        return is_bookkeeping(own_part) or (not is_outside and self.excludes(path))

    def _is_skipped(self, name: str, path: str) -> bool:
        """Whether a folder is not looked into. A copy of the file system holds all that a run wrote."""
        is_left_out = name in _LEFT_OUT
        if self.workspace:
            is_left_out = name != ".cache" and (is_left_out or bool(_TOOLS_CACHE.search(path)))
        return is_left_out and not is_within(self.workspace, path)

    def _is_ignored(self, path: str, status: os.stat_result) -> bool:
        return self.ignored is not None and (
            path in self.ignored
            or (status.st_size > limits.HELD_FILE_BYTES and stat.S_ISREG(status.st_mode))
        )

    def leaves_out(self, path: str) -> bool:
        """Whether a walk would miss a file at this path. Call `survey` first."""
        names = path.split("/")
        places = ["/".join(names[:count]) for count in range(1, len(names) + 1)]
        is_covered = any(place in self.opaque or place in self.runtime for place in places)
        return is_covered or not _LEFT_OUT.isdisjoint(names[:-1]) or self.excludes(path)

    def _walk(self, *, find_runtime: bool) -> Iterator[tuple[str, os.stat_result]]:
        """Yields the paths, following no link. A folder that is left out still appears, empty."""
        folders, count, above = [""], 0, f"{self.workspace}/"
        while folders:
            folder = folders.pop()
            for name, status in _entries(self.place_of(folder)):
                path, kind = folder + name, stat.S_IFMT(status.st_mode)
                is_folder = kind == stat.S_IFDIR
                if (self.exclude and self._is_excluded(path, is_folder=is_folder)) or (
                    not is_folder and path in self.opaque
                ):
                    continue
                if self._is_ignored(path, status):
                    place = self.place_of(path)
                    if find_runtime and os.path.isdir(place) and is_runtime_folder(place):
                        self.runtime.append(path)
                    continue
                check_place(path.removeprefix(above), count := count + 1)
                if is_folder and not self._is_skipped(name, path) and path not in self.opaque:
                    if find_runtime and is_runtime_folder(self.place_of(path)):
                        self.runtime.append(path)
                    elif path not in self.runtime:
                        folders.append(f"{path}/")
                elif (
                    kind == stat.S_IFLNK and find_runtime and is_runtime_folder(self.place_of(path))
                ):
                    self.runtime.append(path)
                if kind in _TYPES:
                    yield path, status

    def _wanted(self, found: Collection[str]) -> Iterator[tuple[Item, os.stat_result]]:
        """Yields the ignored files that a recording opened, where no link leads to them."""
        for path in (path for path in self.wanted if path not in found):
            place = self.root / path
            is_plain = os.path.realpath(place.parent) == str(place.parent)
            with contextlib.suppress(OSError):
                status = place.lstat()
                kind = stat.S_IFMT(status.st_mode)
                if is_plain and kind in _TYPES and not self.leaves_out(path):
                    yield _item(path, status)._replace(on_use=True), status

    def survey(self) -> list[tuple[Item, os.stat_result]]:
        self.runtime.clear()
        found = [(_item(path, status), status) for path, status in self._walk(find_runtime=True)]
        found += self._wanted({item.path for item, _ in found})
        if (total := sum(status.st_size for _, status in found)) > limits.SNAPSHOT_BYTES:
            largest = max(found, key=lambda pair: pair[1].st_size)[0].path
            raise PastLimit(
                f"the workspace {self.root} holds {total >> 20} MB, and a snapshot may take "
                f"{limits.SNAPSHOT_BYTES >> 20}. Have git ignore what is not source (the largest is "
                f"{largest}), or list it in `exclude` under [sandbox] in replay.toml."
            )
        return found

    def read(self, found: Iterable[tuple[Item, os.stat_result]]) -> Iterator[Content]:
        """Yields the items' contents, and keeps them as the state against which `changes` looks."""
        for item, status in found:
            data = read_content(self.place_of(item.path), item.type, status.st_size)
            self._before[item.path] = item, _state(item, data), _stamp(status)
            yield item, data

    def remember(self, item: Item, data: bytes, status: os.stat_result | None = None) -> None:
        status = status or os.lstat(self.place_of(item.path))
        if item.type == "folder":
            item = item._replace(mode=status.st_mode & 0o777)
        self._before[item.path] = item, _state(item, data), _stamp(status)

    @property
    def paths(self) -> Collection[str]:
        """The paths that have been read."""
        return self._before.keys()

    def held(self, path: str, data: bytes) -> bool:
        """Whether the file had this content when it was read. One that was not counts as empty."""
        before = self._before.get(path)
        return before[1][2] == hashlib.sha256(data).digest() if before else not data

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
        remaining, written, suspects = dict(self._before), 0, []
        for path, status in self._walk(find_runtime=False):
            before = remaining.pop(path, None)
            if not before or before[2] != _stamp(status) or path in touched:
                suspects.append((_item(path, status), status, before))
        for item, status, before in sorted(suspects, key=lambda suspect: suspect[0].path):
            if before and item.type == before[0].type == "folder" and item.path not in touched:
                continue  # filling the copy for another replay may have changed its mode
            shown = item.path.removeprefix(f"{self.workspace}/")
            check_written(shown, status.st_size, written := written + status.st_size)
            data = read_content(self.place_of(item.path), item.type)
            if (not before or before[1] != _state(item, data)) and not self.ignores_changes_to(
                item.path
            ):
                yield Change(item, "changed" if before else "created", data)
        for item, _, _ in remaining.values():
            if self.ignored is not None and os.path.lexists(self.root / item.path):
                continue  # it has only grown too large for a snapshot
            if not self.ignores_changes_to(item.path):
                yield Change(item, "deleted")


_TYPES: dict[int, Literal["file", "folder", "link"]] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "link",
}


def is_in_left_out_folder(path: str) -> bool:
    return not _LEFT_OUT.isdisjoint(path.split("/"))


def is_bookkeeping(path: str) -> bool:
    """Whether a path is where git, Python or a toolchain keeps files for itself. No change there counts."""
    # The project's own `.cache` counts, so that one which the run made is absent again in a replay.
    is_only_a_cache = path.endswith("/.cache") or _TOOLS_CACHE.search(path)
    return bool(is_only_a_cache) or not (_LEFT_OUT - {".cache"}).isdisjoint(path.split("/"))


def _item(path: str, status: os.stat_result) -> Item:
    mode = status.st_mode
    return Item(path, _TYPES[stat.S_IFMT(mode)], mode & 0o777, status.st_mtime_ns)


def item_of(path: str, kind: int, mode: int, modified_ns: int) -> Item:
    return Item(path, _TYPES[kind], mode & 0o777, modified_ns)


def read_content(path: Path | str, kind: str, size: int = 0) -> bytes:
    """Returns a file's bytes or a link's target, and nothing for one that cannot be read.

    A small file is read with fewer calls if its likely `size` is given.
    """
    try:
        if kind != "file":
            return os.readlink(os.fsencode(path)) if kind == "link" else b""
        # It may have become a link or a pipe since it was looked at.
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            start = os.read(descriptor, size + 1) if 0 < size <= _SMALL_FILE else b""
            if start and len(start) == size:
                return start
            with open(descriptor, "rb", buffering=0, closefd=False) as file:
                return start + (file.read() or b"")
        finally:
            os.close(descriptor)
    except (PermissionError, FileNotFoundError, BlockingIOError):
        return b""
