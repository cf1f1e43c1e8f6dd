"""Reads the texts in a SQLite file. Its pages run them together, which hides where a value starts."""

import contextlib
import sqlite3


def texts_in(data: bytes) -> bytes:
    """Returns each text on a line of its own, or nothing if this is no readable database."""
    if not data.startswith(b"SQLite format 3\0"):
        return b""
    with (
        contextlib.suppress(sqlite3.Error),
        contextlib.closing(sqlite3.connect(":memory:")) as file,
    ):
        file.deserialize(data[:18] + b"\1\1" + data[20:])  # memory has no write-ahead log
        file.text_factory = bytes
        tables = file.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage")
        names = [name.decode(errors="replace").replace('"', '""') for (name,) in tables]
        rows = (row for name in names for row in file.execute(f'SELECT * FROM "{name}"'))
        return b"\n".join(cell for row in rows for cell in row if isinstance(cell, bytes))
    return b""
