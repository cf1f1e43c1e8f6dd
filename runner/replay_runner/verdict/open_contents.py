"""Compares what files and SQLite rows held as each request began, where the run later changed that.

What stays to the end is compared as a final content, and its place is a matter of the order. The
more can write beside a request's sender, the more a look finds by chance, and the less is asked:

- One thread writes and sends: the other run must hold each value at the same request.
- Requests come one at a time, and nothing changes while they wait: it must hold it at some request.
- Otherwise only a value counts that the recording held through a whole request, in a place where
  each value did so. It differs if the replay never held it, and held a new one at that request.
"""

import os
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from replay_mocks import hooks
from replay_mocks.matching.differences import Difference
from replay_mocks.matching.doubts import Doubt
from replay_mocks.matching.fields import Path
from replay_runner.trace.events import FileChange
from replay_runner.trace.held_contents import HeldContent
from replay_runner.trace.reader import Trace
from replay_runner.verdict.concurrency import unanswered_together
from replay_runner.verdict.contents import ContentComparer
from replay_runner.verdict.ending import Ending
from replay_runner.verdict.file_order import Pair
from replay_runner.verdict.findings import Findings
from replay_runner.verdict.held_values import Held, History, Index, histories_in
from replay_runner.verdict.lost_contents import HELD_AT_A_REQUEST, names_a_holder
from replay_runner.verdict.report import Place
from replay_runner.verdict.sqlite_files import row_name

_RECORDED, _REPLAYED = 0, 1


class _Request(NamedTuple):
    looks: tuple[int, int]
    """As it began, in each run."""
    answer: int
    """The look before its recorded answer, or 0."""
    pair: Pair


class _Case(NamedTuple):
    """What the two runs held in one place at a request."""

    request: _Request
    old: Held | None
    new: Held | None


def compare_open_contents(
    traces: tuple[Trace, Trace],
    requests: Sequence[Pair],
    counts: Callable[[str], bool],
    ending: Ending,
    findings: Findings,
) -> None:
    olds, news = map(histories_in, traces)
    by_tools = {change.path for change in traces[0].of_type(FileChange) if change.written_by}
    reported = {divergence.subject for divergence in findings.divergences}
    contents, heard = ContentComparer(ending), _heard_by_the_init(traces)
    for path in filter(counts, sorted((olds.keys() & news.keys()) - by_tools - reported)):
        sides = olds[path], news[path]
        if not all(side.file.is_whole for side in sides):
            findings.not_compared.append(
                f"what {path} held for a while, past the size that is read"
            )
        if not any(side.may_have_lost for side in sides):
            continue
        for case in _FileComparer(sides, requests, ending, heard[path]).cases():
            old, new = case.request.pair
            place = Place(step=old.step, replay_step=new.step, subject=path)
            if difference := _difference(path, case, contents, place, findings):
                findings.doubt(place, difference, Doubt.LOST_CONTENT, HELD_AT_A_REQUEST)
                break


def _heard_by_the_init(traces: tuple[Trace, Trace]) -> dict[str, list[Callable[[], bytes]]]:
    heard = defaultdict(list)
    for trace in traces:
        for fact in trace.facts("overwritten content", "removed content"):
            heard[HeldContent.of_fact(fact.value).path].append(fact.body.read)
    return heard


def _path_of(path: str, held: Held) -> Path:
    name = row_name(held.row - 1) if held.row >= 0 else "a row"
    return ("files", path, held.table, name) if held.table else ("files", path)


def _difference(
    path: str, case: _Case, contents: ContentComparer, place: Place, findings: Findings
) -> Difference | None:
    own = case.old or case.new
    assert own
    if own.table:
        *table, name = _path_of(path, own)
        was, now = ({name: each.value} if each else {} for each in (case.old, case.new))
        comparisons = contents.compare(was, now, tuple(table))
    else:
        texts = [each.value if each else b"" for each in (case.old, case.new)]
        if names_a_holder(path, *texts):
            return None
        comparisons = contents.compare(texts[0], texts[1], ("files", path))
    for comparison in comparisons:
        findings.tolerate(place, comparison.tolerated)
    return next((real for each in comparisons for real in each.real), None)


class _FileComparer:
    def __init__(
        self,
        sides: tuple[History, History],
        pairs: Sequence[Pair],
        ending: Ending,
        heard: list[Callable[[], bytes]],
    ) -> None:
        self._sides, self._ending, self._heard = sides, ending, heard
        self._path, self._writer = sides[0].file.path, sides[0].file.sole_writer
        old, new = sides
        requests = (
            _Request(looks, old.look_at(pair[0].step, is_answer=True), pair)
            for pair in pairs
            if all(looks := (old.look_at(pair[0].step), new.look_at(pair[1].step)))
        )
        self._requests = sorted(requests, key=lambda request: request.answer)
        self._alone = self._made_alone(pairs)
        self._outlines: dict[Held, int] = {}
        self._same, self._in_place, self._in_table = (
            [Index(side.values, by) for side in sides]
            for by in (lambda v: v.exactly, lambda v: v.place, lambda v: v.table)
        )
        self._taken: dict[tuple[int, int, Held], Held] = {}

    def _made_alone(self, pairs: Sequence[Pair]) -> list[_Request]:
        """Returns the requests at which nothing that a look finds is known to be there by chance."""
        sent = [old for old, _ in pairs if self._writer in (0, old.origin.process)]
        steps = {old.step for old in sent} - unanswered_together(sent)
        alone = [request for request in self._requests if request.pair[0].step in steps]
        may_race = not self._writer and len(alone) < len(self._requests)
        return [] if may_race or any(map(self._met_a_change, alone)) else alone

    @cached_property
    def _changes(self) -> list[int]:
        values = self._sides[_RECORDED].values
        return sorted({look for each in values for look in (each.first, each.last + 1)})

    def _met_a_change(self, request: _Request) -> bool:
        begin = request.looks[_RECORDED]
        return bisect_right(self._changes, begin) < bisect_right(self._changes, request.answer)

    def cases(self) -> Iterator[_Case]:
        """Yields what must be alike. A value that has its very like in the other run is left out."""
        asked = set()
        for side in _RECORDED, _REPLAYED:
            alone = sorted(self._alone, key=lambda request: request.looks[side])
            looks = [request.looks[side] for request in alone]
            for held in filter(self._counts, self._sides[side].values):
                first, end = bisect_left(looks, held.first), bisect_right(looks, held.last)
                for number in sorted({first, end - 1}) if first < end else ():
                    asked.add(held)
                    yield from self._when_alone(side, held, alone[number])
        lost = list(filter(self._counts, self._sides[_RECORDED].values))
        stood = {held: self._last_request_within(held) for held in lost}
        by_chance = {held.place for held, request in stood.items() if not request}
        for held, request in stood.items():
            if request and held not in asked and held.place not in by_chance:
                yield from self._beside_others(held, request, by_chance)

    @cached_property
    def _heard_texts(self) -> set[bytes]:
        return {read() for read in self._heard}

    def _counts(self, held: Held) -> bool:
        """A text that was lost as its file was opened anew has been compared, unless for its moment."""
        if not held.is_lost or held.table or self._writer:
            return held.is_lost
        known = self._heard_texts
        return held.value not in known and not any(text.startswith(held.value) for text in known)

    def _last_request_within(self, held: Held) -> _Request | None:
        number = bisect_right(self._requests, held.last, key=lambda request: request.answer)
        while number and self._requests[number - 1].answer > held.first:
            number -= 1
            if self._requests[number].looks[_RECORDED] >= held.first:
                return self._requests[number]
        return None

    def _when_alone(self, side: int, held: Held, request: _Request) -> Iterator[_Case]:
        look = request.looks[1 - side]
        other = self._its_like(side, held, look, is_at_the_look=bool(self._writer))
        if other and other.exactly == held.exactly:
            return
        if not (other or self._is_only_touched(side, held)):
            there = [each for each in self._near(side, held, look) if each.spans(look)]
            unlike = (e for e in there if not self._same[side].like(e, look) and e.is_lost)
            other = next((e for e in there if e.place == held.place), None) or next(unlike, None)
        elif not other:
            return
        yield _Case(request, held, other) if side == _RECORDED else _Case(request, other, held)

    def _beside_others(
        self, held: Held, request: _Request, by_chance: set[tuple[str, int]]
    ) -> Iterator[_Case]:
        look = request.looks[_REPLAYED]
        if self._its_like(_RECORDED, held, look) or self._is_only_touched(_RECORDED, held):
            return
        near = self._near(_RECORDED, held, look)
        if not any(each.is_lost for each in near) and not self._is_written_by_hooks:
            yield _Case(request, held, None)
        there = (e for e in near if e.spans(look) and e.is_lost and e.place not in by_chance)
        news = [e for e in there if not self._its_like(_REPLAYED, e, request.looks[_RECORDED])]
        if news:
            yield _Case(request, held, max(news, key=lambda each: _likeness(held, each)))

    @cached_property
    def _is_written_by_hooks(self) -> bool:
        """A replay does not run a hooked function, and so lacks what that wrote."""
        calls = (r for r in self._requests if r.pair[0].request.url.startswith(hooks.PREFIX))
        return any(map(self._met_a_change, calls))

    def _near(self, side: int, held: Held, look: int) -> list[Held]:
        """Returns the other run's values in the same place, and then in the same table."""
        indexes = self._in_place[1 - side], self._in_table[1 - side]
        return list(dict.fromkeys(each for index in indexes for each in index.like(held, look)))

    def _its_like(
        self, side: int, held: Held, look: int, *, is_at_the_look: bool = False
    ) -> Held | None:
        """Returns a value of the other run that differs only as tolerated."""

        def candidates() -> Iterator[Held]:
            same = self._same[1 - side].like(held, look)
            yield from (e for e in self._in_place[1 - side].like(held, look) if e in same)
            yield from same
            yield from self._alike[1 - side].like(held, look)
            yield from (each for each in self._near(side, held, look) if each.spans(look))

        for other in candidates():
            # Two equal rows at one request need two in the other run.
            is_free = other.spans(look) and self._taken.get((side, look, other), held) is held
            if (is_free or not is_at_the_look) and self._fit(side, held, other):
                if is_at_the_look:
                    self._taken[side, look, other] = held
                return other
        return None

    def _fit(self, side: int, held: Held, other: Held) -> bool:
        old, new = (held, other) if side == _RECORDED else (other, held)
        if old.exactly == new.exactly:
            return True
        return not self._ending.compare(_plain(old), _plain(new), _path_of(self._path, old)).real

    def _is_only_touched(self, side: int, held: Held) -> bool:
        """Whether a row only got a new time. The other run may have written the one that it had."""
        if not held.table or self._in_place[1 - side].like(held, held.first):
            return False
        later = (e for e in self._in_place[side].like(held, held.last + 1) if e is not held)
        return any(not e.is_lost and self._outline(e) == self._outline(held) for e in later)

    @cached_property
    def _alike(self) -> list[Index]:
        return [Index(side.values, lambda v: (v.table, self._outline(v))) for side in self._sides]

    def _outline(self, held: Held) -> int:
        if held not in self._outlines:
            path = _path_of(self._path, held)
            self._outlines[held] = self._ending.comparer.outline(_plain(held), path=path)
        return self._outlines[held]


def _plain(held: Held) -> Any:
    """Returns a value with its bytes as texts, in which times and ids are found."""
    if not held.table:
        return os.fsdecode(held.value)
    return {name: os.fsdecode(v) if isinstance(v, bytes) else v for name, v in held.value.items()}


def _likeness(old: Held, new: Held) -> int:
    return len(old.value.items() & new.value.items()) if old.table else 0
