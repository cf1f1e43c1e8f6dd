"""Notes before which requests a file grew, or a SQLite database had a commit.

The init sees a file opened, and not the writes that follow.
"""

import os
from collections.abc import Callable

from replay_runner.engine.sqlite_commits import commit_mark

_MOST_FILES, _MOST_STEPS = 16, 1000


class Appends:
    def __init__(
        self, on_host: Callable[[str], os.PathLike[str] | str], *, is_recording: bool
    ) -> None:
        """`on_host` says where this process finds a path, as a trace names it."""
        self._on_host, self._is_recording = on_host, is_recording
        self._marks: dict[str, bytes | None] = {}
        self._sizes: dict[str, int] = {}
        """Of the files that were opened for writing last."""
        self._growth: dict[str, list[tuple[int, int]]] = {}

    def watch(self, path: str) -> None:
        # A replay may hear of a database after its first commit, so there it counts as changed.
        if self._is_recording and path not in self._sizes:
            self._marks[path] = commit_mark(self._on_host(path))
        self._sizes[path] = self._sizes.pop(path, 0)
        if len(self._sizes) > _MOST_FILES:
            oldest = next(iter(self._sizes))
            del self._sizes[oldest]
            self._growth.pop(oldest, None)
            self._marks.pop(oldest, None)

    def look(self, step: int) -> None:
        """Call it as a request begins, when its sender can write no more."""
        for path, before in self._sizes.items():
            try:
                self._sizes[path] = size = os.lstat(self._on_host(path)).st_size
            except OSError:
                continue
            growth, added = self._growth.setdefault(path, []), size - before
            if self._marks.get(path) or not before:
                mark = commit_mark(self._on_host(path))
                added = int(mark != self._marks.get(path)) if mark else added
                self._marks[path] = mark
            if added > 0 and len(growth) < _MOST_STEPS:
                growth.append((step, added))

    def of(self, path: str) -> tuple[tuple[int, int], ...] | None:
        growth = self._growth.get(path)
        return None if growth is None or len(growth) == _MOST_STEPS else tuple(growth)
