"""Finds, for a text or a row that one run held, its like in the other run."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain

from replay_runner.verdict.ending import Ending
from replay_runner.verdict.held_parts import id_columns
from replay_runner.verdict.held_values import Held, Index

RECORDED, REPLAYED = 0, 1
"""The sides. A method's `side` is that of the value which it is given."""


class Likes:
    def __init__(self, path: str, values: tuple[list[Held], list[Held]], ending: Ending) -> None:
        self.values, self._path, self._ending = values, path, ending
        self._outlines: dict[Held, int] = {}
        self._same, self._in_place, self._in_table = (
            [Index(side, by) for side in values]
            for by in (lambda v: v.exactly, lambda v: v.place, lambda v: v.table)
        )
        self._taken: dict[tuple[int, int, Held], Held] = {}

    def near(self, side: int, held: Held, look: int) -> list[Held]:
        """Returns the other run's values in the same place, and then in the same table."""
        indexes = self._in_place[1 - side], self._in_table[1 - side]
        return list(dict.fromkeys(each for index in indexes for each in index.like(held, look)))

    def has_an_equal(self, side: int, held: Held) -> bool:
        return bool(self._same[1 - side].like(held, held.first))

    def of(self, side: int, held: Held, look: int, *, is_at_the_look: bool = False) -> Held | None:
        """Returns a value of the other run that differs only as tolerated."""
        for other in self._candidates(side, held, look):
            # Two equal rows at one request need two in the other run.
            is_free = other.spans(look) and self._taken.get((side, look, other), held) is held
            if (is_free or not is_at_the_look) and self._fit(side, held, other):
                if is_at_the_look:
                    self._taken[side, look, other] = held
                return other
        return None

    def was_held(self, side: int, held: Held, look: int) -> bool:
        """Whether the other run had it at any time, even under an id that its own run gave another row."""
        if self.of(side, held, look):
            return True
        bare = self._without_id(held)
        if bare.value == held.value:
            return False
        return any(
            self._fit(side, bare, self._without_id(other))
            and not self.of(1 - side, other, held.first)
            for other in self._alike_but_for_ids[1 - side].like(held, look)
        )

    def is_only_touched(self, side: int, held: Held) -> bool:
        """Whether a row only got a new time. The other run may have written the one that it had."""
        if not held.table or self._in_place[1 - side].like(held, held.first):
            return False
        later = (e for e in self._in_place[side].like(held, held.last + 1) if e is not held)
        return any(not e.is_lost and self._outline(e) == self._outline(held) for e in later)

    def has_a_new_cell(self, replayed: Held) -> bool:
        """Whether a row is more than a mix of what its columns held in the recording."""
        return not (replayed.table and self._recorded_cells.issuperset(self._cells(replayed)))

    @cached_property
    def _recorded_cells(self) -> set[Hashable]:
        return {cell for row in self.values[RECORDED] for cell in self._cells(row)}

    def _cells(self, row: Held) -> Iterator[Hashable]:
        outline, path = self._ending.comparer.outline, row.path_in(self._path)
        for name, cell in row.as_texts().items():
            yield row.table, name, outline(cell, path=(*path, name))

    def _candidates(self, side: int, held: Held, look: int) -> Iterator[Held]:
        same = self._same[1 - side].like(held, look)
        yield from (e for e in self._in_place[1 - side].like(held, look) if e in same)
        yield from same
        yield from self._alike[1 - side].like(held, look)
        yield from (each for each in self.near(side, held, look) if each.spans(look))

    def _fit(self, side: int, held: Held, other: Held) -> bool:
        old, new = (held, other) if side == RECORDED else (other, held)
        if old.exactly == new.exactly:
            return True
        if old.value == new.value:  # in another member of a text
            return False
        path = old.path_in(self._path)
        return not self._ending.compare(old.as_texts(), new.as_texts(), path).real

    @cached_property
    def _id_columns(self) -> set[tuple[str, str]]:
        return id_columns(chain(*self.values))

    def _without_id(self, held: Held) -> Held:
        if not held.table:
            return held
        cells = {n: v for n, v in held.value.items() if (held.table, n) not in self._id_columns}
        return replace(held, value=cells)

    @cached_property
    def _alike(self) -> list[Index]:
        return [Index(side, lambda v: (v.table, self._outline(v))) for side in self.values]

    @cached_property
    def _alike_but_for_ids(self) -> list[Index]:
        def outline(held: Held) -> Hashable:
            return held.table, self._outline(self._without_id(held))

        return [Index(side, outline) for side in self.values]

    def _outline(self, held: Held) -> int:
        if held not in self._outlines:
            path = held.path_in(self._path)
            self._outlines[held] = self._ending.comparer.outline(held.as_texts(), path=path)
        return self._outlines[held]
