"""Reads from a trace which texts and SQLite rows its open files held, and at which requests."""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from replay_mocks.matching.fields import Path
from replay_runner.trace.events import Fact
from replay_runner.trace.held_contents import AT_THE_END, ROW_COLUMNS, Look, OpenContent, OpenFile
from replay_runner.trace.reader import Trace
from replay_runner.verdict import sqlite_files

_NEAR = 16


@dataclass(eq=False)
class Held:
    """A row's values, or a whole text, from one look to another. A text has no table."""

    table: str
    row: int
    first: int
    last: int
    value: Any
    member: Path = ()
    """Where in a JSON text it stands, if it is only a part of one."""

    @property
    def is_lost(self) -> bool:
        return self.last != AT_THE_END and bool(self.value)

    @property
    def place(self) -> Hashable:
        return self.table, self.row, self.member

    @cached_property
    def exactly(self) -> Hashable:
        if self.table:
            return self.table, frozenset(self.value.items())
        # An item's place in a list goes by who was faster.
        return tuple(name for name in self.member if isinstance(name, str)), self.value

    def spans(self, look: int) -> bool:
        return self.first <= look <= self.last

    def path_in(self, file: str) -> Path:
        name = sqlite_files.row_name(self.row - 1) if self.row >= 0 else "a row"
        return ("files", file, self.table, name) if self.table else ("files", file, *self.member)

    def as_texts(self) -> Any:
        """Returns the value with its bytes as texts, in which times and ids are found."""
        if not self.table:
            return os.fsdecode(self.value)
        cells = self.value.items()
        return {name: os.fsdecode(v) if isinstance(v, bytes) else v for name, v in cells}


class Index:
    """Finds the values that have something in common."""

    def __init__(self, values: list[Held], by: Callable[[Held], Hashable]) -> None:
        self._by = by
        self._groups: dict[Hashable, list[Held]] = defaultdict(list)
        for each in values:
            self._groups[by(each)].append(each)

    def like(self, value: Held, look: int) -> list[Held]:
        """Returns those that came about this look, with the latest before it first."""
        group = self._groups.get(self._by(value), [])
        later = bisect_right(group, look, key=lambda each: each.first)
        return group[max(later - _NEAR, 0) : later][::-1] + group[later : later + _NEAR]


class History:
    """One run's values of a file."""

    def __init__(self, fact: Fact, texts: list[Fact], looks: dict[Look, int]) -> None:
        self.file, self._looks = OpenFile.of_fact(fact.value), looks
        self._rows, self._texts = fact.body, texts

    @property
    def may_have_lost(self) -> bool:
        return bool(self._rows.size) or len(self._texts) > 1

    def look_at(self, step: int, *, is_answer: bool = False) -> int:
        """Returns 0 if the file was not read then."""
        look = self._looks.get(Look(step, is_answer), 0)
        return look if self.file.first <= look <= self.file.last else 0

    @cached_property
    def values(self) -> list[Held]:
        return sorted(self._read(), key=lambda each: each.first)

    def _read(self) -> Iterator[Held]:
        for fact in self._texts:
            first, last, _ = OpenContent.of_fact(fact.value)
            yield Held("", 0, first, last, fact.body.read())
        for table, rows in (sqlite_files.contents(self._rows.read()) or {}).items():
            for row in rows.values() if table != "sqlite_schema" else ():
                number, first, last = (int(row.pop(column).value) for column in ROW_COLUMNS)
                yield Held(table, number, first, last, row)


def histories_in(trace: Trace) -> dict[str, History]:
    words = (word for fact in trace.facts("looks") for word in fact.value.split())
    looks = {Look.of_word(word): number for number, word in enumerate(words, 1)}
    texts = defaultdict(list)
    for fact in trace.facts("open content"):
        texts[OpenContent.of_fact(fact.value).path].append(fact)
    files = {OpenFile.of_fact(fact.value).path: fact for fact in trace.facts("open file")}
    return {path: History(fact, texts[path], looks) for path, fact in files.items()}
