"""Finds the steady parts of texts and rows whose other parts change by chance."""

import json
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from replay_mocks.matching.fields import Path
from replay_runner.verdict.held_values import Held

_DEEPEST = 4


def members_of(texts: list[Held]) -> list[Held]:
    """Returns the records in each version of a JSON text, such as one for each of several jobs."""
    found, first = [], 0
    for text in texts:
        first = first or text.first
        try:
            document = json.loads(text.value)
        except (ValueError, RecursionError):  # half written, so the next version stands for it
            continue
        for path, member in _records(document, ()):
            found.append(Held("", 0, first, text.last, json.dumps(member).encode(), path))
        first = text.last + 1
    return _joined(found)


def _records(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    is_object = isinstance(value, dict)
    members = value.items() if is_object else enumerate(value) if isinstance(value, list) else ()
    for name, member in members:
        inner = member.values() if isinstance(member, dict) else member
        has_records = isinstance(member, dict | list) and all(isinstance(e, dict) for e in inner)
        if has_records and len(path) < _DEEPEST:
            yield from _records(member, (*path, name))
        else:
            yield (*path, name), member


def restless_columns(rows: list[Held], passing: Container[Held]) -> set[tuple[str, str]]:
    """Returns each table and column whose change ended a value that stood through no request."""
    found, latest = set(), dict[Hashable, Held]()
    for row in rows:
        before, latest[row.place] = latest.get(row.place), row
        if before in passing and before and before.last + 1 == row.first:
            changed = [name for name, cell in row.value.items() if before.value[name] != cell]
            if 2 * len(changed) <= len(row.value):
                found |= {(row.table, name) for name in changed}
    return found


def without(rows: list[Held], columns: Container[tuple[str, str]]) -> list[Held]:
    return _joined(
        replace(row, value={n: v for n, v in row.value.items() if (row.table, n) not in columns})
        for row in rows
    )


def _joined(values: Iterable[Held]) -> list[Held]:
    """Makes one of the equal values that follow each other in a place."""
    joined, latest = [], dict[Hashable, Held]()
    for each in values:
        before = latest.get(each.place)
        if before and before.value == each.value and before.last + 1 == each.first:
            before.last = each.last
        else:
            latest[each.place] = each
            joined.append(each)
    return joined


def id_columns(rows: Iterable[Held]) -> set[tuple[str, str]]:
    """Returns each table and column that only repeats the rows' ids, which go by who was faster."""
    is_an_id: dict[tuple[str, str], bool] = defaultdict(lambda: True)
    for row in rows:
        for name, cell in row.value.items() if row.table else ():
            is_an_id[row.table, name] &= getattr(cell, "text", "") == str(row.row)
    return {column for column, it_is in is_an_id.items() if it_is}
