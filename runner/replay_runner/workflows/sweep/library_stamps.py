"""Tells whether the programs and libraries that a replay asked about are as they were.

A list of paths with their stamps is stored once, under its digest, since most replays share theirs.
"""

import hashlib
import json
import os
import stat
from collections.abc import Collection, Iterable
from pathlib import Path

type Asked = tuple[str, bool]
"""A path on this machine, and whether it was listed."""

_CLOCK_TICK_NS = 50_000_000


def _stamp(path: str, is_listed: bool) -> tuple[str, int]:
    """Returns a path's stamp, and when it last changed. A folder's times count only if it was listed."""
    parts, changed = [], 0
    for look in (os.lstat, os.stat):
        try:
            status = look(path)
        except OSError as error:
            parts.append(str(error.errno))
            break
        if stat.S_ISDIR(status.st_mode) and not is_listed:
            parts.append(f"{status.st_mode:x}")
        else:
            parts.append(f"{status.st_ino:x}.{status.st_size:x}.{status.st_ctime_ns:x}")
            changed = max(changed, status.st_ctime_ns)
        if not stat.S_ISLNK(status.st_mode):
            break
    return " ".join(parts), changed


class LibraryStamps:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stamps: dict[Asked, tuple[str, int]] = {}
        self._holds: dict[str, bool] = {}

    def _of(self, asked: Asked) -> tuple[str, int]:
        if asked not in self._stamps:
            self._stamps[asked] = _stamp(*asked)
        return self._stamps[asked]

    def keep(self, paths: Iterable[Asked], since_ns: int) -> str:
        """Stores the paths' stamps, and returns the list's name. It is "" if one may have just changed."""
        stamps = [(asked, self._of(asked)) for asked in sorted(set(paths))]
        if any(changed > since_ns - _CLOCK_TICK_NS for _, (_, changed) in stamps):
            return ""
        data = json.dumps([(*asked, stamp) for asked, (stamp, _) in stamps]).encode()
        path = self._folder / f"{hashlib.sha256(data).hexdigest()[:24]}.paths"
        if not path.exists():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (partial := path.with_suffix(f".{os.getpid()}")).write_bytes(data)
            partial.replace(path)
        return path.name

    def hold(self, name: str) -> bool:
        """Whether each path in a stored list has its stamp still."""
        if name not in self._holds:
            try:
                rows = json.loads((self._folder / name).read_bytes())
                self._holds[name] = all(self._of((p, listed))[0] == was for p, listed, was in rows)
            except (OSError, ValueError, TypeError):
                self._holds[name] = False
        return self._holds[name]

    def keep_only(self, names: Collection[str]) -> None:
        for path in self._folder.glob("*.paths"):
            if path.name not in names:
                path.unlink(missing_ok=True)
