"""Chooses the commits to try, in a history with merges and with commits that tell nothing."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

type Finding = Literal["good", "bad", "skipped"]

_MOST_SKIPS = 16
"""After these, commits that lie between two skipped ones are no longer tried."""


class History:
    """The commits of a bisection. A set of commits is a number, with a bit for each."""

    def __init__(self, parents: Mapping[str, Sequence[str]]) -> None:
        """Parents come before their children, and the last commit is bad."""
        self._commits = list(parents)
        self._index = {commit: index for index, commit in enumerate(parents)}
        self._ancestry: list[int] = []
        for index, commit in enumerate(parents):
            reached = 1 << index
            for parent in filter(self._index.__contains__, parents[commit]):
                reached |= self._ancestry[self._index[parent]]
            self._ancestry.append(reached)
        self._suspects = self._ancestry[-1]
        self._skipped: list[int] = []
        self.bad = self._commits[-1]

    def _members(self) -> Iterator[int]:
        return (n for n, bit in enumerate(reversed(f"{self._suspects:b}")) if bit == "1")

    @property
    def suspects(self) -> list[str]:
        """Returns the commits that may be the first bad one, oldest first, so `bad` is last."""
        return [self._commits[index] for index in self._members()]

    def mark(self, commit: str, finding: Finding) -> None:
        index = self._index[commit]
        if finding == "good":
            self._suspects &= ~self._ancestry[index]
        elif finding == "bad":
            self._suspects &= self._ancestry[index]
            self.bad = commit
        else:
            self._skipped.append(index)

    def next(self) -> str | None:
        """The middle of the longest stretch that no skipped commit divides."""
        skipped = [index for index in self._skipped if self._suspects >> index & 1]
        stretches: dict[tuple[tuple[int, ...], ...], list[int]] = defaultdict(list)
        for index in set(self._members()) - {*skipped, self._index[self.bad]}:
            before = tuple(s for s in skipped if self._ancestry[index] >> s & 1)
            after = tuple(s for s in skipped if self._ancestry[s] >> index & 1)
            if not (before and after and len(self._skipped) >= _MOST_SKIPS):
                stretches[before, after].append(index)
        if not stretches:
            return None
        longest = max(stretches.values(), key=len)
        stretch = sorted(longest)
        within = sum(1 << index for index in stretch)

        def imbalance(index: int) -> int:
            return abs(2 * (self._ancestry[index] & within).bit_count() - len(stretch) - 1)

        return self._commits[min(stretch, key=imbalance)]
