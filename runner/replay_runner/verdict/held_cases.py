"""Decides which of the texts or rows that a file held for a while must be alike in two runs.

The more can write beside a request's sender, the more a look finds by chance, and the less is asked:

- One thread writes and sends: the other run must hold each value at the same request.
- Requests come one at a time, and nothing changes while they wait: it must hold it at some request.
- Otherwise only a value counts that the recording held through a whole request, in a place where
  each value did so. The replay must have held it, if it is plainly that request's own or if the
  replay has a new value instead. The recording must have held a row that is plainly a request's own.
"""

import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from replay_mocks import hooks
from replay_runner.verdict import held_parts
from replay_runner.verdict.concurrency import unanswered_together
from replay_runner.verdict.ending import Ending
from replay_runner.verdict.file_order import Pair
from replay_runner.verdict.held_likes import RECORDED, REPLAYED, Likes
from replay_runner.verdict.held_values import Held, History

_WORD = re.compile(r"[^\W_]+")
_NEIGHBOURS, _START_OF_A_BODY = 16, 1 << 16


class _Request(NamedTuple):
    looks: tuple[int, int]
    """As it began, in each run."""
    answer: int
    """The look before its recorded answer, or 0."""
    pair: Pair


class Case(NamedTuple):
    """What the two runs held in one place at a request."""

    pair: Pair
    old: Held | None
    new: Held | None


class FileComparer:
    def __init__(
        self,
        sides: tuple[History, History],
        pairs: Sequence[Pair],
        ending: Ending,
        heard: list[Callable[[], bytes]],
    ) -> None:
        """`heard` reads the texts that the init found as the file was opened anew or removed."""
        old, new = sides
        self._file, self._ending, self._heard = old.file, ending, heard
        self._likes = Likes(old.file.path, (old.values, new.values), ending)
        requests = (
            _Request(looks, old.look_at(pair[0].step, is_answer=True), pair)
            for pair in pairs
            if all(looks := (old.look_at(pair[0].step), new.look_at(pair[1].step)))
        )
        self._requests = sorted(requests, key=lambda request: request.answer)
        self._changes = sorted({look for e in old.values for look in (e.first, e.last + 1)})
        self._alone = self._made_alone(pairs)
        self._words: dict[int, set[str]] = {}

    def cases(self) -> Iterator[Case]:
        """Yields what must be alike. A value that has its very like in the other run is left out."""
        asked = set()
        for side in RECORDED, REPLAYED:
            alone = sorted(self._alone, key=lambda request: request.looks[side])
            looks = [request.looks[side] for request in alone]
            for held in filter(self._counts, self._likes.values[side]) if alone else ():
                first, end = bisect_left(looks, held.first), bisect_right(looks, held.last)
                for number in sorted({first, end - 1}) if first < end else ():
                    asked.add(held)
                    yield from self._when_alone(side, held, alone[number])
        passing = self._passing(self._likes.values[RECORDED])
        by_chance = {held.place for held in passing}
        yield from self._beside_others(self._likes, asked, by_chance)
        if not self._is_written_by_hooks:
            yield from self._only_in_the_replay(asked, by_chance)
        if parts := self._steady_parts(passing):
            by_chance = {held.place for held in self._passing(parts[RECORDED])}
            yield from self._beside_others(
                Likes(self._file.path, parts, self._ending), (), by_chance
            )

    def _made_alone(self, pairs: Sequence[Pair]) -> list[_Request]:
        """Returns the requests at which nothing that a look finds is known to be there by chance."""
        writer = self._file.sole_writer
        sent = [old for old, _ in pairs if writer in (0, old.origin.process)]
        steps = {old.step for old in sent} - unanswered_together(sent)
        alone = [request for request in self._requests if request.pair[0].step in steps]
        may_race = not writer and len(alone) < len(self._requests)
        return [] if may_race or any(map(self._met_a_change, alone)) else alone

    def _met_a_change(self, request: _Request) -> bool:
        begin = request.looks[RECORDED]
        return bisect_right(self._changes, begin) < bisect_right(self._changes, request.answer)

    @cached_property
    def _heard_texts(self) -> set[bytes]:
        return {read() for read in self._heard}

    def _counts(self, held: Held) -> bool:
        """A text that was lost as its file was opened anew has been compared, unless for its moment."""
        if not held.is_lost or held.table or held.member or self._file.sole_writer:
            return held.is_lost
        known = self._heard_texts
        return held.value not in known and not any(text.startswith(held.value) for text in known)

    def _when_alone(self, side: int, held: Held, request: _Request) -> Iterator[Case]:
        look, likes = request.looks[1 - side], self._likes
        other = likes.of(side, held, look, is_at_the_look=bool(self._file.sole_writer))
        if other.exactly == held.exactly if other else likes.is_only_touched(side, held):
            return
        there = [] if other else [e for e in likes.near(side, held, look) if e.spans(look)]
        in_place = (each for each in there if each.place == held.place)
        unlike = (e for e in there if e.is_lost and not likes.has_an_equal(1 - side, e))
        other = other or next(in_place, None) or next(unlike, None)
        yield Case(request.pair, *((held, other) if side == RECORDED else (other, held)))

    def _requests_within(self, held: Held) -> Iterator[int]:
        """Yields the places of those that the recording held a value through, the latest first."""
        number = bisect_right(self._requests, held.last, key=lambda request: request.answer)
        while number and self._requests[number - 1].answer > held.first:
            number -= 1
            if self._requests[number].looks[RECORDED] >= held.first:
                yield number

    def _passing(self, values: list[Held]) -> set[Held]:
        return {e for e in values if e.is_lost and next(self._requests_within(e), None) is None}

    def _steady_parts(self, passing: set[Held]) -> tuple[list[Held], list[Held]] | None:
        old, new = self._likes.values
        if not passing or len(self._alone) == len(self._requests):
            return None
        if not old[0].table:
            return held_parts.members_of(old), held_parts.members_of(new)
        columns = held_parts.restless_columns(old, passing)
        return (
            (held_parts.without(old, columns), held_parts.without(new, columns))
            if columns
            else None
        )

    def _beside_others(
        self, likes: Likes, asked: Container[Held], by_chance: Container[Hashable]
    ) -> Iterator[Case]:
        for held in likes.values[RECORDED]:
            if held not in asked and held.place not in by_chance and self._counts(held):
                yield from self._if_never_held(likes, held, by_chance)

    def _only_in_the_replay(
        self, asked: Container[Held], by_chance: Container[Hashable]
    ) -> Iterator[Case]:
        """Yields the new rows that were there as their own request began."""
        likes = self._likes
        begun = sorted((each.looks[REPLAYED], number) for number, each in enumerate(self._requests))
        for row in likes.values[REPLAYED]:
            if not (row.table and row.is_lost) or row in asked or row.place in by_chance:
                continue
            if likes.has_an_equal(REPLAYED, row):
                continue
            first = bisect_left(begun, (row.first, 0))
            during = (n for look, n in begun[first : first + _NEIGHBOURS] if look <= row.last)
            owner = self._owner_of(row, likes.near(RECORDED, row, row.first), during)
            if not owner or likes.was_held(REPLAYED, row, owner.looks[RECORDED]):
                continue
            if likes.has_a_new_cell(row) and not likes.is_only_touched(REPLAYED, row):
                yield Case(owner.pair, None, row)

    def _if_never_held(
        self, likes: Likes, held: Held, by_chance: Container[Hashable]
    ) -> Iterator[Case]:
        request = self._requests[next(self._requests_within(held))]
        look = request.looks[REPLAYED]
        if likes.was_held(RECORDED, held, look) or likes.is_only_touched(RECORDED, held):
            return
        beside = likes.near(REPLAYED, held, held.first)
        owner = self._owner_of(held, beside, self._requests_within(held))
        states = (each for each in beside if each.place == held.place and each.is_lost)
        if not owner and any(self._owner_of(e, beside, self._requests_within(e)) for e in states):
            return  # a job's state on its way to its own request, which another's request met
        request = owner or request
        near = [e for e in likes.near(RECORDED, held, request.looks[REPLAYED]) if e.is_lost]
        # What the first look found, the replay may have changed before its own first look.
        is_sure = bool(owner) or held.first > self._file.first
        news = [
            each
            for each in near
            if each.spans(request.looks[REPLAYED])
            and (each.place == held.place or (is_sure and each.place not in by_chance))
            and (owner or likes.has_a_new_cell(each))
            and not likes.was_held(REPLAYED, each, request.looks[RECORDED])
        ]
        if news:
            yield Case(request.pair, held, max(news, key=lambda each: _likeness(held, each)))
        elif (owner or not near) and not self._is_written_by_hooks:
            yield Case(request.pair, held, None)

    def _owner_of(self, held: Held, beside: list[Held], among: Iterator[int]) -> _Request | None:
        """Returns a request that alone shares a word with a value, such as the id of an order."""
        shared = (_words_by_column(other) for other in beside if other.place != held.place)
        words = {word for _, word in _words_by_column(held).difference(*shared)}
        for number, _ in zip(among, range(_NEIGHBOURS), strict=False):
            around = range(
                max(number - _NEIGHBOURS, 0), min(number + _NEIGHBOURS, len(self._requests))
            )
            others = (self._words_in(other) for other in around if other != number)
            if (words & self._words_in(number)).difference(*others):
                return self._requests[number]
        return None

    def _words_in(self, number: int) -> set[str]:
        if number not in self._words:
            request = self._requests[number].pair[0].request
            body = os.fsdecode(request.body.read()[:_START_OF_A_BODY])
            self._words[number] = set(_WORD.findall(f"{request.url.split('/', 3)[-1]} {body}"))
        return self._words[number]

    @cached_property
    def _is_written_by_hooks(self) -> bool:
        """A replay does not run a hooked function, and so lacks what that wrote."""
        calls = (r for r in self._requests if r.pair[0].request.url.startswith(hooks.PREFIX))
        return any(map(self._met_a_change, calls))


def _words_by_column(held: Held) -> set[tuple[str, str]]:
    cells = held.value if held.table else {"member": held.member, "text": held.value}
    return {(name, word) for name, cell in cells.items() for word in _WORD.findall(_as_text(cell))}


def _as_text(cell: object) -> str:
    return os.fsdecode(cell) if isinstance(cell, bytes) else str(getattr(cell, "text", cell))


def _likeness(old: Held, new: Held) -> tuple[int, bool]:
    return len(old.value.items() & new.value.items()) if old.table else 0, old.place == new.place
