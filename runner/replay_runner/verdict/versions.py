"""Compares the versions of a file in turn, without going again through what they have in common.

An agent may write its whole history anew at each step, and the work must not grow with the square of that.
"""

import os
from collections.abc import Iterator

from replay_mocks.matching.comparer import Comparison
from replay_runner.verdict import words
from replay_runner.verdict.contents import ContentComparer
from replay_runner.verdict.ending import Ending

_SHORT = 4096


class VersionComparer:
    def __init__(self, ending: Ending) -> None:
        self._ending, self._contents = ending, ContentComparer(ending)
        self._alike: set[tuple[str, bytes, bytes]] = set()
        self._last_alike: dict[str, tuple[bytes, bytes]] = {}

    def are_alike(self, path: str, old: bytes, new: bytes) -> bool:
        """Whether two texts differ only as tolerated. It binds nothing."""
        if old == new or (path, old, new) in self._alike:
            return True
        return not self._ending.compare(os.fsdecode(old), os.fsdecode(new), ("files", path)).real

    def compare(self, path: str, old: bytes, new: bytes) -> list[Comparison]:
        if (path, old, new) in self._alike:
            return []
        found = list(self._by_their_ends(path, old, new))
        found = found or self._contents.compare(old, new, ("files", path))
        if not any(comparison.real for comparison in found):
            self._alike.add((path, old, new))
            self._last_alike[path] = old, new
        return found

    def _by_their_ends(self, path: str, old: bytes, new: bytes) -> Iterator[Comparison]:
        """Yields a comparison if both begin as two versions that were alike, and the rest is alike too."""
        if len(old) < _SHORT or b"\0" in old or path not in self._last_alike:
            return
        separator = "\n" if old.count(b"\n") > 1 else ","
        earlier, now = (
            [os.fsdecode(data).split(separator) for data in pair]
            for pair in (self._last_alike[path], (old, new))
        )
        # The last piece may go on in the later version.
        count = min(
            words.shared_start(was[:-1], pieces[:-1])
            for was, pieces in zip(earlier, now, strict=True)
        )
        ends = separator.join(now[0][count:]), separator.join(now[1][count:])
        if not (comparison := self._ending.compare(*ends, ("files", path))).real:
            yield self._ending.accept(comparison, ends[0])
