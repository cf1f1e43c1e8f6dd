"""Compares what two files hold: by row, member, field or line, as their kind allows.

Invariant: the work is linear in the size of the two, once unpacked.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from replay_mocks.codecs import byte_text
from replay_mocks.matching import checkpoints
from replay_mocks.matching.comparer import Comparison
from replay_mocks.matching.differences import ABSENT, Difference
from replay_mocks.matching.fields import Path, text_or_bytes
from replay_runner.base import limits
from replay_runner.trace import sqlite_pages
from replay_runner.verdict import archives, json_files, pickles, sqlite_files
from replay_runner.verdict.archives import Described
from replay_runner.verdict.ending import MOST_REPORTED, TextComparer
from replay_runner.verdict.sqlite_files import is_numbered_in_turn

OTHER_ORDER = "they come in another order"
_OTHER_LAYOUT = "the fields are the same, and are spaced or escaped differently"
_REPACKED = "the same members, packed at another time"
_TOO_LARGE = "it unpacks to more than the limit, so it was compared as bytes"
_DEEPEST_ARCHIVE = 4
_CONTAINERS = dict, list, bytes, Described

type _Filter = Callable[[Difference], bool]


def _bounded(comparisons: Iterator[Comparison], counts: _Filter = bool) -> list[Comparison]:
    kept, reported = [], 0
    for comparison in comparisons:
        if comparison.real or comparison.tolerated:
            kept.append(comparison)
        if (reported := reported + sum(map(counts, comparison.real))) >= MOST_REPORTED:
            break
    return kept


def _has_real(comparisons: list[Comparison]) -> bool:
    return any(comparison.real for comparison in comparisons)


class ContentComparer:
    """Compares the files of one pair of runs. What may differ is bound as it is met."""

    def __init__(self, texts: TextComparer) -> None:
        self._texts, self._comparer = texts, texts.comparer
        self._left_to_unpack = limits.WRITTEN_BYTES
        self._unpackers: list[archives.Unpacker] = []
        self._depth = 0

    def compare(self, old: Any, new: Any, path: Path, counts: _Filter = bool) -> list[Comparison]:
        """Compares two files' bytes, or two trees of values, until enough real differences count."""
        allowance = min(limits.UNPACKED_BYTES, self._left_to_unpack)
        self._unpackers = [archives.Unpacker(allowance), archives.Unpacker(allowance)]
        found = _bounded(self._values(old, new, path), counts)
        self._left_to_unpack -= allowance - max(0, min(each.left for each in self._unpackers))
        return found

    def _values(self, old: Any, new: Any, path: Path) -> Iterator[Comparison]:
        kind = type(old) if type(old) is type(new) else None
        if kind is bytes:
            yield from self._bytes(old, new, path)
        elif kind is Described:
            yield self._leaf(old.attributes, new.attributes, path)
            yield from self._values(old.content, new.content, path)
        elif kind is dict and len(old) != len(new) and all(map(is_numbered_in_turn, (old, new))):
            yield from self._items([*old.values()], [*new.values()], path, sqlite_files.row_name)
        elif kind is dict and not _is_one_record(old, new):
            yield from self._members(old, new, path)
        elif kind is list:
            yield from self._items(old, new, path)
        else:
            yield self._leaf(_shown(old), _shown(new), path)

    def _leaf(self, old: Any, new: Any, path: Path) -> Comparison:
        if self._comparer.tracking:
            return self._texts.accept(self._texts.compare(old, new, path))
        comparison = Comparison() if old == new else self._texts.compare(old, new, path)
        return self._texts.accept(comparison, str(old))

    def _members(
        self, old: dict[str, Any], new: dict[str, Any], path: Path
    ) -> Iterator[Comparison]:
        renamed = {}
        for was, now in zip(old, new, strict=False):
            if was not in new and now not in old:
                comparison = self._texts.compare(was, now, (*path, was))
                if not comparison.real:
                    renamed[now] = was
                    yield self._texts.accept(comparison)
        new = {renamed.get(name, name): value for name, value in new.items()}
        for name in old | new:
            yield from self._values(old.get(name, ABSENT), new.get(name, ABSENT), (*path, name))
        shared = zip((n for n in old if n in new), (n for n in new if n in old), strict=True)
        if moved := next((pair for pair in shared if pair[0] != pair[1]), None):
            # Of unlike types, so that only a rule for this whole place covers them.
            whole = self._texts.compare(moved[0], [moved[1]], path)
            yield replace(whole, real=[Difference(path, *moved, OTHER_ORDER) for _ in whole.real])

    def _items(
        self, old: list[Any], new: list[Any], path: Path, name: Callable[[int], str | int] = int
    ) -> Iterator[Comparison]:
        """Pairs items in place, but for those that follow the last one to be added or dropped."""
        tail = 0
        if len(old) != len(new):
            head = self._alike(old, new, path)
            tail = self._alike(old[head:][::-1], new[head:][::-1], path)
        pairs = zip_longest(old[: len(old) - tail], new[: len(new) - tail], fillvalue=ABSENT)
        for index, pair in enumerate(pairs):
            yield from self._values(*pair, (*path, name(index)))
        for back in range(-tail, 0):
            yield from self._values(old[back], new[back], (*path, name(len(old) + back)))

    def _alike(self, old: list[Any], new: list[Any], path: Path) -> int:
        """Counts the leading pairs that differ at most in what may be tolerated."""
        outline = self._comparer.outline
        for index, (was, now) in enumerate(zip(old, new, strict=False)):
            if was != now and outline(was, path=(*path, index)) != outline(
                now, path=(*path, index)
            ):
                return index
        return min(len(old), len(new))

    def _bytes(self, old: bytes, new: bytes, path: Path) -> Iterator[Comparison]:
        if old != new or self._comparer.tracking:
            try:
                unpacked = self._unpacked(old, new, path)
            except archives.TooLarge:
                whole = self._texts.compare(old, new, path)
                yield replace(whole, real=[replace(d, reason=_TOO_LARGE) for d in whole.real])
                return
            if unpacked is not None:
                yield from unpacked
                return
        was, now = text_or_bytes(old), text_or_bytes(new)
        if old != new and (first := pickles.as_text(old)) and (second := pickles.as_text(new)):
            was, now = first, second
        if isinstance(was, bytes) or isinstance(now, bytes):
            yield self._binary(old, new, path)
        else:
            yield from self._text(was, now, path)

    def _binary(self, old: bytes, new: bytes, path: Path) -> Comparison:
        """Compares bytes. LangGraph's are MessagePack, whose texts hold times and ids that bind."""
        if old != new and checkpoints.is_in_sqlite(path):
            as_text = self._texts.compare(byte_text.to_text(old), byte_text.to_text(new), path)
            if not as_text.real:
                return self._texts.accept(as_text)
        return self._texts.compare(old, new, path)

    def _unpacked(self, old: bytes, new: bytes, path: Path) -> list[Comparison] | None:
        """Compares two archives or two databases. None if they are not both of such a kind."""
        if self._depth == _DEEPEST_ARCHIVE:
            return None
        old, new = sqlite_pages.unpacked(old), sqlite_pages.unpacked(new)
        readers: list[Callable[[bytes], object]] = [each.unpack for each in self._unpackers]
        if is_database := sqlite_pages.is_database(old) and sqlite_pages.is_database(new):
            readers = [sqlite_files.contents] * 2
        if not ((was := readers[0](old)) and (now := readers[1](new))):
            return None
        self._depth += 1
        found = _bounded(self._values(was, now, path))
        self._depth -= 1
        if old != new and not (found or is_database):
            return [Comparison(tolerated=[Difference(path, old, new, _REPACKED)])]
        return found

    def _text(self, old: str, new: str, path: Path) -> Iterator[Comparison]:
        # As text first, since a rule's pattern may reach across fields.
        whole = self._texts.compare(old, new, path)
        if not whole.real:
            yield self._texts.accept(whole, old)
            return
        for read in (json_files.document, json_files.lines):
            if (was := read(old.encode())) is not None and (now := read(new.encode())) is not None:
                found = _bounded(self._values(was, now, path))
                yield from found
                if not _has_real(found) and (pieces := json_files.other_layout(old, new)):
                    yield Comparison([Difference(path, *pieces, _OTHER_LAYOUT)])
                return
        yield from (comparison for _, comparison in self._texts.lines(old, new, path, whole))


def parts(data: bytes, path: Path) -> Iterator[tuple[Path, Any]]:
    """Yields each text and each JSON or database value in a file, under the path that a report gives it."""
    unpacker = archives.Unpacker(limits.UNPACKED_BYTES)

    def within(value: Any, path: Path, depth: int) -> Iterator[tuple[Path, Any]]:
        if isinstance(value, Described):
            yield path, value.attributes
            yield from within(value.content, path, depth)
        elif isinstance(value, dict):
            for name, member in value.items():
                yield from within(member, (*path, name), depth)
        elif not isinstance(value, bytes):
            yield path, value
        elif depth < _DEEPEST_ARCHIVE and (inner := read(value)):
            yield from within(inner, path, depth + 1)
        else:
            yield path, text_or_bytes(value)
            yield path, json_files.document(value) or json_files.lines(value) or ""

    def read(data: bytes) -> object:
        with contextlib.suppress(archives.TooLarge):
            is_database = sqlite_pages.is_database(data)
            return sqlite_files.contents(data) if is_database else unpacker.unpack(data)
        return None

    return within(data, path, 0)


def _is_one_record(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Whether both have the same plain fields. Those are compared together, as one may explain another."""
    values = *old.values(), *new.values()
    return list(old) == list(new) and not any(isinstance(value, _CONTAINERS) for value in values)


def _shown(value: Any) -> Any:
    """Returns a value with no counterpart of its kind as a report can hold it."""
    if isinstance(value, dict):
        return {name: _shown(member) for name, member in value.items()}
    return value.attributes if isinstance(value, Described) else value
