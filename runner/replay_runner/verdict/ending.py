"""Weighs values as they stand at the end of both runs."""

import os
from collections.abc import Iterator
from itertools import zip_longest

from replay_mocks.matching.comparer import Judge, Ruling
from replay_mocks.matching.differences import Difference
from replay_mocks.matching.fields import Path
from replay_runner.trace.reader import Trace
from replay_runner.verdict import words

MOST_REPORTED = 200
"""Of the differences in one text or file."""
_NOTHING = Ruling()


class Ending:
    def __init__(self, recorded: Trace, replayed: Trace, judge: Judge) -> None:
        self.judge = judge
        ends = (max((event.at for event in t.events), default=0) for t in (recorded, replayed))
        self.moment = judge.moment(*ends)
        self.last_step = max((event.step for event in recorded.events), default=1)

    def weigh(self, old: object, new: object, path: Path) -> Ruling:
        return self.judge.weigh(old, new, self.moment, path=path)

    def accept(self, ruling: Ruling, text: str | None = None) -> Ruling:
        ruling.moment = None
        self.judge.accept(ruling, text)
        return ruling

    def by_line(self, old: bytes, new: bytes, path: Path) -> Iterator[tuple[int, Ruling]]:
        """Stops after the first place at which lines were added or dropped."""
        whole = self.weigh(os.fsdecode(old), os.fsdecode(new), path)
        if not whole.real:
            yield 0, self.accept(whole, os.fsdecode(old))
            return
        olds, news = (os.fsdecode(data).splitlines(keepends=True) for data in (old, new))
        reported = 0
        for number, pair in enumerate(zip_longest(olds, news, fillvalue="")):
            if pair[0] == pair[1] and not self.judge.tracking:
                self.accept(_NOTHING, pair[0])
                continue
            ruling = self.weigh(*pair, path)
            if ruling.real and len(olds) != len(news):
                tail = words.shared_start(olds[number:][::-1], news[number:][::-1])
                blocks = ("".join(lines[number : len(lines) - tail]) for lines in (olds, news))
                yield number, Ruling([Difference(path, *blocks)])
                return
            yield number, self.accept(ruling, pair[0])
            reported += bool(ruling.real)
            if reported == MOST_REPORTED:
                return
        if not reported:
            yield 0, whole
