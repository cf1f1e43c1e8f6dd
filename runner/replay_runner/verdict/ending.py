"""Compares values as they stand at the end of both runs."""

import os
from collections.abc import Iterator
from itertools import zip_longest

from replay_mocks.matching.comparer import Comparer, Comparison
from replay_mocks.matching.differences import Difference
from replay_mocks.matching.fields import Path
from replay_mocks.matching.timestamps import Moment
from replay_runner.trace.reader import Trace
from replay_runner.verdict import words

MOST_REPORTED = 200
"""Of the differences in one text or file."""
_NOTHING = Comparison()


class TextComparer:
    """Compares values, and texts line by line, as they stand at one moment of both runs."""

    def __init__(self, comparer: Comparer, moment: Moment) -> None:
        self.comparer, self.moment = comparer, moment

    def compare(self, old: object, new: object, path: Path) -> Comparison:
        return self.comparer.compare(old, new, self.moment, path=path)

    def accept(self, comparison: Comparison, text: str | None = None) -> Comparison:
        comparison.moment = None
        self.comparer.accept(comparison, text)
        return comparison

    def by_line(self, old: bytes, new: bytes, path: Path) -> Iterator[tuple[int, Comparison]]:
        was, now = os.fsdecode(old), os.fsdecode(new)
        whole = self.compare(was, now, path)
        if whole.real:
            yield from self.lines(was, now, path, whole)
        else:
            yield 0, self.accept(whole, was)

    def lines(
        self, old: str, new: str, path: Path, whole: Comparison
    ) -> Iterator[tuple[int, Comparison]]:
        """Finds the lines that make `whole` real, up to the first that were added or dropped."""
        olds, news = old.splitlines(keepends=True), new.splitlines(keepends=True)
        reported = 0
        for number, pair in enumerate(zip_longest(olds, news, fillvalue="")):
            if pair[0] == pair[1] and not self.comparer.tracking:
                self.accept(_NOTHING, pair[0])
                continue
            comparison = self.compare(*pair, path)
            if comparison.real and len(olds) != len(news):
                tail = words.shared_start(olds[number:][::-1], news[number:][::-1])
                blocks = ("".join(lines[number : len(lines) - tail]) for lines in (olds, news))
                yield number, Comparison([Difference(path, *blocks)])
                return
            yield number, self.accept(comparison, pair[0])
            reported += bool(comparison.real)
            if reported == MOST_REPORTED:
                return
        if not reported:
            yield 0, whole


class Ending(TextComparer):
    def __init__(self, recorded: Trace, replayed: Trace, comparer: Comparer) -> None:
        ends = (max((event.at for event in t.events), default=0) for t in (recorded, replayed))
        super().__init__(comparer, comparer.moment(*ends))
        self.last_step = max((event.step for event in recorded.events), default=1)
