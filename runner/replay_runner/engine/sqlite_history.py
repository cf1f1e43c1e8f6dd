"""Keeps the pages that a SQLite database has lost, and works out its earlier rows from them.

Invariant: a version costs the memory of the pages that it changed, however large the database is.
"""

import contextlib
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from replay_runner.trace import sqlite_pages
from replay_runner.trace.held_contents import AT_THE_END, ROW_COLUMNS
from replay_runner.verdict.sqlite_files import only_indexes_texts, quoted

_PAGES_AT_ONCE, _MOST_RANGES, _MOST_ROWS, _MOST_SCANNED = 64, 64, 100_000, 2 << 30
_FREE_PAGES_AND_SCHEMA = slice(32, 44)
_TABLE_LEAF, _TABLE_INTERIOR, _INDEX_PAGES = 13, 5, (2, 10)
_ROW_ID = "_rowid_"

type _Row = dict[str, Any]
type _Key = tuple[str, tuple[Any, ...]]


class _Commit(NamedTuple):
    look: int
    """The first that saw it."""
    size_before: int
    pages_before: dict[int, bytes]
    """By offset."""


class _Table(NamedTuple):
    columns: list[str]
    key: list[str]


class _Changed(NamedTuple):
    """Where two versions can differ."""

    row_ids: list[tuple[int, int]] | None
    """Ranges, in any table. None if the pages do not tell."""
    has_index_pages: bool = True


class SqliteHistory:
    def __init__(self, first_look: int) -> None:
        self.first_look, self.is_whole = first_look, True
        self._latest = b""
        self._commits: list[_Commit] = []

    def add(self, database: bytes, look: int) -> int | None:
        """Takes what a look found. Returns the bytes that it costs, or None if nothing has changed."""
        before, self._latest = self._latest, database
        if before == database:
            return None
        pages = dict(_pages_replaced(before, database))
        if look > self.first_look:
            self._commits.append(_Commit(look, len(before), pages))
        return sum(map(len, pages.values())) + len(database) - len(before)

    def lost_rows(self) -> bytes:
        """Returns a database of every value of each row that was changed or deleted, with its looks."""
        values: dict[_Key, list[list[Any]]] = defaultdict(list)
        kept = 0
        for look, lost, arrived in self._changes_backwards():
            if (kept := kept + len(lost)) > _MOST_ROWS:
                self._begin_at(look)
                break
            for key, row in arrived.items():
                if key in lost and key not in values:
                    values[key].append([look, AT_THE_END, row])
                elif key in values and values[key][-1][0] is None:
                    values[key][-1][0] = look
            for key, row in lost.items():
                values[key].append([None, look - 1, row])
        return _as_database(values, self.first_look) if values else b""

    def _begin_at(self, look: int) -> None:
        self.first_look, self.is_whole = look, False

    def _changes_backwards(self) -> Iterator[tuple[int, dict[_Key, _Row], dict[_Key, _Row]]]:
        """Yields each commit's look, with the rows that it changed as they were before and after."""
        if not any(commit.size_before for commit in self._commits):
            return
        image, scanned, is_after_a_torn_one = bytearray(self._latest), 0, False
        with contextlib.closing(_Versions(sqlite_pages.encoding(self._latest))) as versions:
            versions.go_back_to(image)
            for commit in reversed(self._commits):
                changed = _undo(commit, image)
                changed = _Changed(None) if is_after_a_torn_one else changed
                if (scanned := scanned + len(image) * (changed.row_ids is None)) > _MOST_SCANNED:
                    self._begin_at(commit.look)
                    return
                # A look takes no lock, so it can meet a commit that is half written.
                is_after_a_torn_one = not versions.go_back_to(image)
                if not is_after_a_torn_one:
                    yield commit.look, *versions.differing_rows(changed)


def _pages_replaced(before: bytes, after: bytes) -> Iterator[tuple[int, bytes]]:
    size, view = sqlite_pages.page_size(before), memoryview(before)
    for start in range(0, len(before), many := size * _PAGES_AT_ONCE):
        if not after.startswith(view[start : start + many], start):
            for at in range(start, min(start + many, len(before)), size):
                if not after.startswith(view[at : at + size], at):
                    yield at, before[at : at + size]


def _undo(commit: _Commit, image: bytearray) -> _Changed:
    """Takes a commit back, and says which rows it can have changed."""
    size, header = sqlite_pages.page_size(bytes(image[:100])), image[_FREE_PAGES_AND_SCHEMA]
    is_plain = 0 < commit.size_before <= len(image)
    replaced = [image[at : at + size] for at in commit.pages_before if at]
    added = [image[at : at + size] for at in range(commit.size_before, len(image), size)]
    image[commit.size_before :] = bytes(max(commit.size_before - len(image), 0))
    for at, page in commit.pages_before.items():
        image[at : at + len(page)] = page
    replaced += (bytearray(page) for at, page in commit.pages_before.items() if at)
    kinds = {page[0] if len(page) == size else 0 for page in replaced}
    # A freed page keeps its rows' bytes, and the rest of a long value does not name its row.
    is_plain &= header == image[_FREE_PAGES_AND_SCHEMA]
    if not (is_plain and kinds <= {_TABLE_LEAF, _TABLE_INTERIOR, *_INDEX_PAGES}):
        return _Changed(None)
    leaves = (page for page in (*replaced, *added) if page[0] == _TABLE_LEAF and any(page[3:5]))
    ranges: list[tuple[int, int]] = []
    for low, high in sorted(map(_row_ids_on, leaves)):
        if ranges and low <= ranges[-1][1] + 1:
            low, high = ranges[-1][0], max(high, ranges.pop()[1])
        ranges.append((low, high))
    return _Changed(
        None if len(ranges) > _MOST_RANGES else ranges, not kinds.isdisjoint(_INDEX_PAGES)
    )


def _row_ids_on(leaf: bytearray) -> tuple[int, int]:
    """Returns the first and the last. A cell begins with the size of its row, and then its id."""
    places = 8, 6 + 2 * int.from_bytes(leaf[3:5])
    cells = (int.from_bytes(leaf[at : at + 2]) for at in places)
    first, last = (_varint(leaf, _varint(leaf, cell)[1])[0] for cell in cells)
    return first, last


def _varint(page: bytearray, at: int) -> tuple[int, int]:
    """Returns a number in SQLite's form, and where it ends."""
    number = 0
    for count, byte in enumerate(page[at : at + 9], 1):
        number = number << 8 | byte if count == 9 else number << 7 | byte & 0x7F
        if byte < 0x80 or count == 9:
            return number - (number >> 63 << 64), at + count
    return 0, len(page)


class _Versions:
    """Two versions of a database in one connection, where SQLite itself can compare them."""

    def __init__(self, encoding: str) -> None:
        self._both = sqlite3.connect(":memory:")
        self._both.execute(f"PRAGMA encoding = '{encoding}'")  # that of all attached to it
        self._both.text_factory = lambda text: text.decode(errors="backslashreplace")
        self._both.executescript("ATTACH ':memory:' AS one; ATTACH ':memory:' AS other")
        self._older, self._newer = "one", "other"
        self._tables: dict[str, dict[str, _Table]] = {"one": {}, "other": {}}

    def close(self) -> None:
        self._both.close()

    def go_back_to(self, image: bytearray) -> bool:
        """Makes this the older of the two, and returns whether it can be read."""
        name, journal_mode = self._newer, image[18:20]
        self._tables[name] = {}
        if image:
            image[18:20] = b"\1\1"  # memory has no write-ahead log
            try:
                self._both.deserialize(image, name=name)
                self._tables[name] = dict(self._tables_in(name))
            except sqlite3.Error:
                return False
            finally:
                image[18:20] = journal_mode
        self._older, self._newer = name, self._older
        return True

    def _tables_in(self, schema: str) -> Iterator[tuple[str, _Table]]:
        ask = self._both.execute
        texts = dict(ask(f"SELECT type || ' ' || name, sql FROM {schema}.sqlite_schema"))
        stored = f"SELECT name FROM {schema}.sqlite_schema WHERE type = 'table' AND rootpage"
        for (name,) in ask(stored).fetchall():
            if name.startswith("sqlite_") or only_indexes_texts(name, texts):
                continue
            described = ask(f"PRAGMA {schema}.table_xinfo({quoted(name)})").fetchall()
            columns = [column for _, column, *_, hidden in described if not hidden]
            # Only a table with no row ids is an index itself.
            own_key = ask(f"PRAGMA {schema}.index_info({quoted(name)})").fetchall()
            yield name, _Table(columns, [quoted(column) for *_, column in own_key] or [_ROW_ID])

    def differing_rows(self, changed: _Changed) -> tuple[dict[_Key, _Row], dict[_Key, _Row]]:
        older = dict(self._only_in(self._older, self._newer, changed))
        return older, dict(self._only_in(self._newer, self._older, changed))

    def _only_in(self, own: str, other: str, changed: _Changed) -> Iterator[tuple[_Key, _Row]]:
        for name, (columns, key) in self._tables[own].items():
            query = (
                f"SELECT {_listed('a', [*key, *map(quoted, columns)])} FROM {own}.{quoted(name)} a"
            )
            conditions = ["1"]
            if (twin := self._tables[other].get(name)) and twin.key == key:
                shared = [quoted(column) for column in columns if column in twin.columns] or key
                conditions.append(
                    f"NOT EXISTS (SELECT 1 FROM {other}.{quoted(name)} b "
                    f"WHERE ({_listed('b', key)}) = ({_listed('a', key)}) "
                    f"AND ({_listed('b', shared, ' COLLATE BINARY')}) IS ({_listed('a', shared)}))"
                )
            if changed.row_ids is not None and key == [_ROW_ID]:
                places = [f"a._rowid_ BETWEEN {low} AND {high}" for low, high in changed.row_ids]
            else:
                places = ["1"] if changed.has_index_pages else []
            for place in places:
                with contextlib.suppress(sqlite3.Error):  # as for a page that was half written
                    where = " AND ".join((place, *conditions))
                    for row in self._both.execute(f"{query} WHERE {where}").fetchall():
                        values = dict(zip(columns, row[len(key) :], strict=True))
                        yield (
                            (name, row[: len(key)] if key == [_ROW_ID] else (row[: len(key)],)),
                            values,
                        )


def _listed(table: str, columns: list[str], after_each: str = "") -> str:
    return ", ".join(f"{table}.{column}{after_each}" for column in columns)


def _as_database(values: dict[_Key, list[list[Any]]], first_look: int) -> bytes:
    """A database, since its secrets are then redacted cell by cell as those of any other are."""
    tables: dict[str, list[_Row]] = defaultdict(list)
    for place, ((name, (key,)), spans) in enumerate(values.items(), 1):
        for first, last, row in reversed(spans):
            looks = key if isinstance(key, int) else -place, first or first_look, last
            tables[name].append(row | dict(zip(ROW_COLUMNS, looks, strict=True)))
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        for name, rows in tables.items():
            columns = list(dict.fromkeys(column for row in rows for column in row))
            with contextlib.suppress(sqlite3.Error):
                database.execute(f"CREATE TABLE {quoted(name)} ({', '.join(map(quoted, columns))})")
                insert = f"INSERT INTO {quoted(name)} VALUES ({', '.join('?' * len(columns))})"
                database.executemany(insert, ([*map(row.get, columns)] for row in rows))
        database.commit()
        return database.serialize()
