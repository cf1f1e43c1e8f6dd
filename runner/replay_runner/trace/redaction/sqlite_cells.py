"""Reads and redacts a SQLite file by its cells. Its pages run them together, or cut one in two."""

import contextlib
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator

_MAGIC, _FULL_TEXT = b"SQLite format 3\0", b"CREATE VIRTUAL TABLE"
_LONG_WORD = re.compile(rb"[A-Za-z0-9]{4}([A-Za-z0-9]{12,})")
"""An index leaves out the start that a word shares with the one before it."""


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[sqlite3.Connection]:
    with contextlib.closing(sqlite3.connect(":memory:")) as file:
        file.deserialize(data[:18] + b"\1\1" + data[20:])  # memory has no write-ahead log
        file.execute("PRAGMA trusted_schema = OFF")
        yield file


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def texts_in(data: bytes) -> bytes:
    """Returns each text on a line of its own, or nothing if this is no readable database."""
    if not data.startswith(_MAGIC):
        return b""
    with contextlib.suppress(sqlite3.Error), _opened(data) as file:
        file.text_factory = bytes
        tables = file.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage")
        names = [_quoted(name.decode(errors="replace")) for (name,) in tables]
        rows = (row for name in names for row in file.execute(f"SELECT * FROM {name}"))
        return b"\n".join(cell for row in rows for cell in row if isinstance(cell, bytes))
    return b""


def indexed_parts(data: bytes, secrets: Iterable[bytes]) -> Iterator[bytes]:
    """Yields the parts of these secrets that a full-text index holds as words, in lower case."""
    for secret in secrets if _FULL_TEXT in data else ():
        for word in _LONG_WORD.findall(secret.lower()):
            if word in data and word in data.replace(secret, b""):
                yield word


def with_clean_rows(data: bytes, clean: Callable[[bytes], bytes]) -> bytes:
    """Returns a database of the rows alone, each cell cleaned, if this one holds what it should not.

    A placeholder of another length would make the file unreadable. A full-text index is left out,
    since it holds each word in lower case, also a secret.
    """
    if not data.startswith(_MAGIC):
        return data
    texts = texts_in(data)
    if _FULL_TEXT not in data and clean(data) == data and clean(texts) == texts:
        return data

    def cleaned(cell: object) -> object:
        if isinstance(cell, str):
            return clean(cell.encode()).decode(errors="replace")
        return clean(cell) if isinstance(cell, bytes) else cell

    with (
        contextlib.suppress(sqlite3.Error),
        _opened(data) as file,
        contextlib.closing(sqlite3.connect(":memory:")) as copy,
    ):
        copy.execute("PRAGMA user_version = 0")  # a database with no page cannot be saved
        for name, has_no_ids in file.execute(
            "SELECT name, wr FROM pragma_table_list WHERE name NOT GLOB 'sqlite_*' "
            "AND (type = 'table' OR type = 'shadow' AND name GLOB '*_content')"
        ):
            number, table = "NULL" if has_no_ids else "_rowid_", _quoted(name)
            rows = file.execute(f"SELECT {number}, * FROM {table} NOT INDEXED")
            columns = ", ".join(_quoted(column[0]) for column in rows.description[1:])
            places = ", ".join("?" * len(rows.description))
            copy.execute(f"CREATE TABLE {table} ({columns})")
            insert = f"INSERT INTO {table} (_rowid_, {columns}) VALUES ({places})"
            copy.executemany(insert, (list(map(cleaned, row)) for row in rows))
        copy.commit()
        return copy.serialize()
    return data
