"""Notes before which requests a file grew. The init sees a file opened, and not the writes that follow."""

import os
from collections.abc import Callable

_MOST_FILES, _MOST_STEPS = 16, 1000


class Appends:
    def __init__(self, on_host: Callable[[str], os.PathLike[str] | str]) -> None:
        """`on_host` says where this process finds a path, as a trace names it."""
        self._on_host = on_host
        self._sizes: dict[str, int] = {}
        """Of the files that were opened for writing last."""
        self._growth: dict[str, list[tuple[int, int]]] = {}

    def watch(self, path: str) -> None:
        self._sizes[path] = self._sizes.pop(path, 0)
        if len(self._sizes) > _MOST_FILES:
            oldest = next(iter(self._sizes))
            del self._sizes[oldest]
            self._growth.pop(oldest, None)

    def look(self, step: int) -> None:
        """Call it as a request begins, when its sender can write no more."""
        for path, before in self._sizes.items():
            try:
                self._sizes[path] = size = os.lstat(self._on_host(path)).st_size
            except OSError:
                continue
            growth = self._growth.setdefault(path, [])
            if size > before and len(growth) < _MOST_STEPS:
                growth.append((step, size - before))

    def of(self, path: str) -> tuple[tuple[int, int], ...] | None:
        growth = self._growth.get(path)
        return None if growth is None or len(growth) == _MOST_STEPS else tuple(growth)
