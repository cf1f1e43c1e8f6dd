"""One side of a file or folder that is kept the same on the host and on the engine.

Invariants:
- Each side sends what has changed since it last sent or received. Only one side changes at a time.
- Nothing is written through a link, outside the root, or on a path that another mount covers.
- On the host a file is replaced only once it has arrived whole, and one that the engine has not
  seen is never lost.
"""

import contextlib
import errno
import hashlib
import io
import itertools
import os
import stat
import time
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from replay_runner.base.folders import remove
from replay_runner.base.transfer.file_stream import FileStream

_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
_CHUNK = 1 << 18
# Within this time of a write, a second one may leave a file's times as they are.
_COARSEST_CLOCK = 2_000_000_000


class _Known(NamedTuple):
    kind: str
    stamp: tuple[int, ...]
    digest: bytes
    """Kept only while the stamp is too fresh to be trusted."""


class Mirror:
    def __init__(
        self, root: Path, covered: Collection[str] = (), *, is_copy: bool, in_place: bool = False
    ) -> None:
        """`in_place` keeps a file's inode, for files that are mounted one by one."""
        self._root, self._covered = root, set(covered)
        self._is_copy, self._in_place = is_copy, in_place
        self._known: dict[str, _Known] = {}
        self._to_restore: dict[str, tuple[int, int]] = {}
        """The modes and times that folders get once the work inside them is done."""
        self._special: list[str] = []
        self.is_intact = True
        """False once the other side has moved a mount point."""

    def send(self, wire: FileStream) -> None:
        found = dict(self._walk())
        for path in sorted(self._known, reverse=True):
            if path not in found or _kind(found[path]) != self._known[path].kind:
                del self._known[path]
                wire.say(path, "absent", 0, 0)
        for path, status in sorted(found.items(), key=lambda pair: (pair[0] != ".", pair[0])):
            with contextlib.suppress(FileNotFoundError):  # the next walk reports that it is gone
                self._send_if_changed(wire, path, status)
        self._restore_folders()
        wire.say()
        wire.flush()

    def receive(self, wire: FileStream) -> None:
        try:
            while entry := wire.hear():
                self._apply(wire.chunks(), *entry)
        finally:
            self._restore_folders()

    def drop_special_files(self) -> None:
        """Removes pipes and sockets. They do not travel, so the host cannot ask for their removal."""
        try:
            for path in self._special:
                self._reach(path).unlink(missing_ok=True)
        finally:
            self._special = []
            self._restore_folders()

    def _walk(self) -> Iterator[tuple[str, os.stat_result]]:
        """Yields each path and status. The host skips what this user cannot read; the copy reads all."""
        pending, self._special = ["."], []
        while pending:
            path = pending.pop()
            place = self._root / path
            try:
                status = place.lstat()
                if _kind(status) == "folder" and path not in self._covered:
                    if self._is_copy and status.st_mode & 0o500 != 0o500:
                        self._unlock(path, status)
                    prefix = "" if path == "." else f"{path}/"
                    pending += (prefix + name for name in os.listdir(place))
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                continue
            if not _kind(status):
                self._special.append(path)
            elif self._is_copy or _kind(status) != "file" or os.access(place, os.R_OK):
                yield path, status

    def _stamp(self, path: str, status: os.stat_result) -> tuple[int, ...]:
        if path in self._covered:
            return (status.st_ino,)
        stamp = status.st_ino, status.st_mode, status.st_mtime_ns
        return stamp if _kind(status) == "folder" else (*stamp, status.st_size, status.st_ctime_ns)

    def _remember(self, path: str, status: os.stat_result, digest: bytes, since: int) -> None:
        is_fresh = since - status.st_ctime_ns < _COARSEST_CLOCK and path not in self._covered
        self._known[path] = _Known(
            _kind(status), self._stamp(path, status), digest if is_fresh else b""
        )

    def _send_if_changed(self, wire: FileStream, path: str, status: os.stat_result) -> None:
        known, kind, now = self._known.get(path), _kind(status), time.time_ns()
        looks_same = known and known.stamp == self._stamp(path, status)
        if known and looks_same and not known.digest:
            return
        with contextlib.ExitStack() as stack:
            content: Iterator[bytes] = iter(())
            if kind == "link":
                content = iter([os.readlink(os.fsencode(self._root / path))])
            elif kind == "file" and path not in self._covered:
                file = stack.enter_context(self._open(path, status))
                status = os.fstat(file.fileno())
                if (
                    known
                    and looks_same
                    and hashlib.file_digest(file, "sha256").digest() == known.digest
                ):
                    self._remember(path, status, known.digest, now)
                    return
                file.seek(0)
                content = iter(lambda: file.read(_CHUNK), b"")
            wire.say(path, kind, status.st_mode & 0o777, status.st_mtime_ns)
            hasher = hashlib.sha256()
            if kind != "folder":
                wire.pour(_hashing(content, hasher))
            self._remember(path, status, hasher.digest() if kind == "file" else b"", now)

    def _open(self, path: str, status: os.stat_result) -> io.BufferedReader:
        place, is_locked = self._root / path, self._is_copy and not status.st_mode & stat.S_IRUSR
        if is_locked:
            place.chmod(stat.S_IRUSR)
        try:
            return open(os.open(place, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")
        finally:
            if is_locked:
                place.chmod(stat.S_IMODE(status.st_mode))

    def _apply(
        self, content: Iterator[bytes], path: str, kind: str, mode: int, time_ns: int
    ) -> None:
        name = PurePosixPath(path)
        if name.is_absolute() or ".." in name.parts or str(name) != path:
            raise OSError(errno.EPERM, "a file arrived for a place outside the workspace", path)
        is_covered = not self._covered.isdisjoint(map(str, (name, *name.parents)))
        if not self._is_copy and (is_covered or (path == "." and kind != "folder")):
            self.is_intact = False
            for _ in content if kind in ("file", "link") else ():
                pass
            return
        if kind == "absent":
            self._remove(path)
            return
        place, hasher = self._reach(path), hashlib.sha256()
        if kind == "folder":
            if place.is_symlink() or not place.is_dir():
                self._make_room(path)
                place.mkdir()
            self._to_restore[path] = mode & 0o777, time_ns
            self._unlock(path, place.lstat())
            self._remember(path, place.lstat(), b"", 0)
            return
        is_direct = self._in_place and kind == "file" and not place.is_symlink()
        partial = place if is_direct else place.with_name(f".replay-{os.urandom(8).hex()}")
        try:
            if kind == "link":
                os.symlink(b"".join(content), partial)
            else:
                with open(
                    partial, "wb", opener=lambda at, flags: os.open(at, flags, 0o600)
                ) as file:
                    file.writelines(_hashing(content, hasher))
                partial.chmod(mode & 0o777)
            os.utime(partial, ns=(time_ns, time_ns), follow_symlinks=False)
            if not is_direct:
                self._make_room(path)
                partial.replace(place)
        finally:
            if not is_direct:
                partial.unlink(missing_ok=True)
        self._remember(path, place.lstat(), hasher.digest() if kind == "file" else b"", 0)

    def _reach(self, path: str) -> Path:
        """The place of a path, with real and writable folders above it."""
        for parent in reversed(PurePosixPath(path).parents):
            if (above := str(parent)) not in self._to_restore:
                if not os.path.lexists(self._root / above):
                    (self._root / above).mkdir()
                if _kind(status := (self._root / above).lstat()) != "folder":
                    raise OSError(errno.ENOTDIR, "no longer a folder", str(self._root / above))
                self._unlock(above, status)
        return self._root / path

    def _unlock(self, folder: str, status: os.stat_result) -> None:
        self._to_restore.setdefault(folder, (stat.S_IMODE(status.st_mode), status.st_mtime_ns))
        if status.st_mode & 0o700 != 0o700:
            with contextlib.suppress(PermissionError):  # another user's, and perhaps open to us
                (self._root / folder).chmod(status.st_mode | 0o700)

    def _restore_folders(self) -> None:
        folders, self._to_restore = self._to_restore, {}
        for path in sorted(folders, key=lambda path: (path != ".", path), reverse=True):
            place, (mode, time_ns) = self._root / path, folders[path]
            with contextlib.suppress(PermissionError, FileNotFoundError):
                if _kind(status := place.lstat()) == "folder":
                    os.utime(place, ns=(time_ns, time_ns))
                    place.chmod(mode | (status.st_mode & 0o3000))
                    if path in self._known:
                        self._remember(path, place.lstat(), b"", 0)

    def _is_as_known(self, path: str) -> bool:
        """Whether a path is unchanged but for its ctime, which moves when a hard link is replaced."""
        known, status = self._known.get(path), (self._root / path).lstat()
        return known is not None and known.stamp[:4] == self._stamp(path, status)[:4]

    def _remove(self, path: str) -> None:
        place = self._reach(path)
        with contextlib.suppress(FileNotFoundError):
            if _kind(place.lstat()) != "folder":
                if self._is_copy or self._is_as_known(path):
                    place.unlink()
            elif self._is_copy:
                place.chmod(0o700)
                remove(place)
            else:
                with contextlib.suppress(OSError):  # it holds something that the engine never had
                    place.rmdir()
        self._known.pop(path, None)
        if not os.path.lexists(place):
            self._to_restore.pop(path, None)

    def _make_room(self, path: str) -> None:
        place = self._root / path
        if not os.path.lexists(place):
            return
        if self._is_copy:
            self._remove(path)
        elif _kind(place.lstat()) != "file" or not self._is_as_known(path):
            self._remove(path)
            if os.path.lexists(place):  # somebody changed it during the run
                numbers = itertools.chain([""], itertools.count(2))
                names = (Path(f"{place}.yours{number}") for number in numbers)
                place.rename(next(name for name in names if not os.path.lexists(name)))
                self._to_restore.pop(path, None)


def _kind(status: os.stat_result) -> str:
    return _KINDS.get(stat.S_IFMT(status.st_mode), "")


def _hashing(chunks: Iterator[bytes], hasher: "hashlib._Hash") -> Iterator[bytes]:
    for chunk in chunks:
        hasher.update(chunk)
        yield chunk
