"""Reads a SQLite file as its rows, since the same rows can be laid out in many ways."""

import contextlib
import re
import sqlite3
import tempfile
from decimal import Decimal
from pathlib import Path
from typing import Any

from replay_mocks.matching import checkpoints
from replay_runner.trace.sqlite_pages import fits, is_intact, is_log, with_commits
from replay_runner.verdict.json_files import SpelledNumber

_SETTINGS = "user_version", "application_id"
_COMPUTED_ON_READING = 2
_FULL_TEXT = re.compile(r"(?is)\ACREATE VIRTUAL TABLE .*\bUSING\s+fts[345]\b(?!.*\bcontent\s*=)")
_PARTS_OF_AN_INDEX = "data", "idx", "docsize", "segments", "segdir", "stat"


def row_name(index: int) -> str:
    return f"row {index + 1}"


def is_numbered_in_turn(rows: dict[str, Any]) -> bool:
    """Whether these are a table's rows with no gap, so that one added row renumbers the rest."""
    return all(name == row_name(index) for index, name in enumerate(rows))


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _value(value: object) -> object:
    is_number = isinstance(value, int | float)
    return SpelledNumber(Decimal(repr(value)), repr(value)) if is_number else value


def _table(database: sqlite3.Connection, name: str, has_ids: bool) -> tuple[str, dict[str, Any]]:
    """Returns a table's name and its rows."""
    described = database.execute("SELECT name, hidden FROM pragma_table_xinfo(?)", (name,))
    columns = [column for column, hidden in described if hidden != _COMPUTED_ON_READING]
    number = "_rowid_" if has_ids and "_rowid_" not in columns else "row_number() OVER ()"
    if order := checkpoints.order_of_rows(name, columns):
        name = checkpoints.SqliteTable(name)
        number = f"row_number() OVER (ORDER BY {', '.join(order)})"
    query = f"SELECT {number}, {', '.join(map(quoted, columns))} FROM {quoted(name)} NOT INDEXED"
    return name, {
        row_name(row - 1): dict(zip(columns, map(_value, values), strict=True))
        for row, *values in database.execute(query)
    }


def only_indexes_texts(table: str, schema: dict[str, Any]) -> bool:
    """Whether SQLite works a table out from the texts that a full-text table keeps beside it."""
    owner, _, part = table.rpartition("_")
    is_full_text = bool(_FULL_TEXT.search(schema.get(f"table {owner}", "")))
    return is_full_text and part in _PARTS_OF_AN_INDEX


def _read(database: sqlite3.Connection) -> dict[str, Any] | None:
    # Only plain tables are read, so none of the agent's views or triggers runs here. The schema is
    # trusted, since SQLite before 3.41 would otherwise refuse its own JSON functions there.
    database.text_factory = lambda text: text.decode(errors="backslashreplace")
    database.execute("PRAGMA ignore_check_constraints = ON")
    if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
        return None
    schema = dict(database.execute("SELECT type || ' ' || name, sql FROM sqlite_schema ORDER BY 1"))
    schema |= {name: _value(database.execute(f"PRAGMA {name}").fetchone()[0]) for name in _SETTINGS}
    tables = database.execute(
        "SELECT name, wr FROM pragma_table_list "
        "WHERE schema = 'main' AND type IN ('table', 'shadow') AND name != 'sqlite_schema'"
    ).fetchall()
    rows = dict(
        _table(database, name, not keyed)
        for name, keyed in sorted(tables)
        if not only_indexes_texts(name, schema)
    )
    return {"sqlite_schema": schema} | rows


def contents(data: bytes, log: bytes = b"") -> dict[str, Any] | None:
    """Returns each table's rows, or None for a damaged file. `log` is its write-ahead log."""
    if not (is_intact(data) and fits(data, log)):
        return None
    with tempfile.TemporaryDirectory(prefix="replay-sqlite-") as folder:
        Path(folder, "copy").write_bytes(with_commits(data, log) if is_log(log) else data)
        try:
            with contextlib.closing(sqlite3.connect(Path(folder, "copy"))) as database:
                return _read(database)
        except sqlite3.Error:
            return None
