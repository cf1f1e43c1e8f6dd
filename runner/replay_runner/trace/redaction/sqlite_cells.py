"""Reads and edits a SQLite file by its cells. Its pages run them together, or cut one in two."""

import contextlib
import re
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import batched
from pathlib import Path

from replay_runner.trace import sqlite_pages

type Edit = Callable[[bytes], bytes]

_FULL_TEXT = b"CREATE VIRTUAL TABLE"
_LONG_WORD = re.compile(rb"[A-Za-z0-9]{4}([A-Za-z0-9]{12,})")
"""An index leaves out the start that a word shares with the one before it."""
_BETWEEN, _CELLS_AT_ONCE = b"\n\0\n", 64
_KEPT_OF_THE_HEADER = slice(18, 20), slice(24, 28), slice(40, 44), slice(92, 96)
"""The journal mode, and the counters by which a second rewriting would differ from the first."""


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[sqlite3.Connection]:
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as file:
        file.deserialize(data[:18] + b"\1\1" + data[20:])  # memory has no write-ahead log
        file.text_factory = bytes
        yield file


def _quoted(name: bytes) -> str:
    return '"' + name.decode(errors="replace").replace('"', '""') + '"'


def _columns(file: sqlite3.Connection) -> list[tuple[str, str]]:
    """Returns each column that can be written, after its table. The schema comes last."""
    found = file.execute(
        "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
        "WHERE t.type = 'table' AND t.rootpage"
    )
    return [
        *((_quoted(table), _quoted(column)) for table, column in found),
        ("sqlite_master", "sql"),
    ]


def _cells(file: sqlite3.Connection) -> Iterator[bytes]:
    for table, column in _columns(file):
        has_text = f"typeof({column}) IN ('text', 'blob')"
        for (cell,) in file.execute(f"SELECT {column} FROM {table} NOT INDEXED WHERE {has_text}"):
            yield cell


def texts_in(data: bytes) -> bytes:
    """Returns the texts and blobs, each apart, or nothing if this is no readable database."""
    if sqlite_pages.is_database(data):
        with contextlib.suppress(sqlite3.Error), _opened(data) as file:
            return _BETWEEN.join(_cells(file))
    return b""


def may_have_an_index_of_words(data: bytes) -> bool:
    return _FULL_TEXT in data


def indexed_parts(data: bytes, secrets: Iterable[bytes]) -> Iterator[bytes]:
    """Yields the parts of these secrets that a full-text index holds as words, in lower case."""
    for secret in secrets if may_have_an_index_of_words(data) else ():
        for word in _LONG_WORD.findall(secret.lower()):
            if word in data and word in data.replace(secret, b""):
                yield word


def edited(data: bytes, edit: Edit, *, has_leftovers: bool = False) -> bytes | None:
    """Returns a database with each cell edited, or None if this is none that can be rewritten.

    It is rewritten if a cell changes, or if it `has_leftovers`: bytes outside the cells that must go.
    """
    if not sqlite_pages.is_intact(data):
        return None
    with contextlib.suppress(sqlite3.Error), _opened(data) as file:
        changes = {
            cell: new
            for cells in batched(_cells(file), _CELLS_AT_ONCE, strict=False)
            if edit(joined := _BETWEEN.join(cells)) != joined
            for cell in cells
            if (new := edit(cell)) != cell
        }
        if not (changes or has_leftovers):
            return data
        _update(file, changes)
        return _compacted(file, data)
    return None


def _update(file: sqlite3.Connection, changes: Mapping[bytes, bytes]) -> None:
    encoding = file.execute("PRAGMA encoding").fetchone()[0].decode()

    def changed(cell: bytes | None, kind: str) -> str | bytes | None:
        if cell is None or kind != "text":
            return changes.get(cell) if cell and kind == "blob" else None
        new = changes.get(
            cell if encoding == "UTF-8" else cell.decode(encoding, "replace").encode()
        )
        return None if new is None else new.decode(errors="replace")

    indexes = list(_indexes_that_are_up_to_date(file))
    file.setconfig(sqlite3.SQLITE_DBCONFIG_ENABLE_TRIGGER, False)
    file.executescript("PRAGMA ignore_check_constraints = ON; PRAGMA writable_schema = ON")
    file.create_function("replay_changed", 2, changed)
    for table, column in _columns(file) if changes else ():
        new = f"replay_changed(CAST({column} AS BLOB), typeof({column}))"
        file.execute(f"UPDATE {table} SET {column} = {new} WHERE {new} IS NOT NULL")
    file.execute("PRAGMA writable_schema = RESET")
    for name in indexes:
        with contextlib.suppress(sqlite3.Error):  # it keeps no texts
            file.execute(f"INSERT INTO {name} ({name}) VALUES ('rebuild')")


def _indexes_that_are_up_to_date(file: sqlite3.Connection) -> Iterator[str]:
    """Yields the full-text tables that agree with their texts. To rebuild another would hide its fault."""
    found = file.execute(
        "SELECT name, sql LIKE '%USING fts5%' FROM sqlite_master "
        "WHERE sql LIKE 'CREATE VIRTUAL TABLE%USING fts%'"
    )
    for name, is_fts5 in [(_quoted(name), is_fts5) for name, is_fts5 in found]:
        column, value = (", rank", ", 1") if is_fts5 else ("", "")
        with contextlib.suppress(sqlite3.Error):
            file.execute(f"INSERT INTO {name} ({name}{column}) VALUES ('integrity-check'{value})")
            yield name


def _compacted(file: sqlite3.Connection, original: bytes) -> bytes:
    """Returns the database with no free space. A plain VACUUM would number rows anew."""
    with tempfile.TemporaryDirectory(prefix="replay-sqlite-") as folder:
        file.execute("PRAGMA synchronous = OFF")
        file.execute("VACUUM INTO ?", [f"{folder}/copy"])
        data = bytearray(Path(folder, "copy").read_bytes())
    for field in _KEPT_OF_THE_HEADER:
        data[field] = original[field]
    return sqlite_pages.marked(bytes(data), is_rewritten=True)


def edit_file(data: bytes, edit: Edit) -> bytes:
    """Edits a file for an agent: a database or a full log by its cells, and any other as a whole."""
    database = sqlite_pages.unpacked(data)
    if (new := edited(database, edit)) is None:
        return edit(data)
    new = sqlite_pages.marked(new, is_rewritten=False)
    return new if database is data else sqlite_pages.full_log_of(new)
