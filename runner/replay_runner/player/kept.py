"""Keeps on disk what takes a whole reading of a trace to find out. It can be deleted at any time.

Flags quote the run, so the file is named as a part of the store's index, which an erasure and
`replay gc` delete.
"""

import contextlib
import functools
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator, Set
from importlib import metadata

from replay_runner.trace import chain
from replay_runner.trace.store import Store
from replay_runner.views import Document

_FILE = "index.sqlite.findings"
_FOUND_BY = "replay-runner", "genai-prices"


def stamp(store: Store, trace_id: str) -> object:
    """Changes when a trace grows, is closed or has something erased."""
    names = chain.CHAIN_FILE, chain.PACK_FILE, chain.SEAL_FILE
    folder = store.folder(trace_id)
    try:
        statuses = [os.stat(f"{folder}/{name}") for name in names]
    except OSError:
        return ""
    return [(status.st_size, status.st_ctime_ns) for status in statuses]


@functools.cache
def _versions() -> list[str]:
    return list(map(metadata.version, _FOUND_BY))


@contextlib.contextmanager
def _database(store: Store) -> Iterator[sqlite3.Connection]:
    path = store.root / _FILE
    with contextlib.suppress(OSError):  # SQLite would let everybody read it
        path.touch(mode=0o600, exist_ok=False)
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=0.2)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute("PRAGMA secure_delete = ON")
            database.execute(
                "CREATE TABLE IF NOT EXISTS findings (id, name, proof, value, PRIMARY KEY (id, name))"
            )
            yield database
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", 0) != sqlite3.SQLITE_BUSY:
            with contextlib.suppress(OSError):
                path.unlink()
        raise


def forget_all_but(store: Store, ids: Set[str]) -> None:
    """Drops what was kept of traces whose folders have been deleted."""
    if (store.root / _FILE).exists():
        with contextlib.suppress(sqlite3.Error), _database(store) as database:
            gone = [row for row in database.execute("SELECT id FROM findings") if row[0] not in ids]
            database.executemany("DELETE FROM findings WHERE id = ?", gone)


class Kept:
    """One finding about a trace. It holds while that trace and `others` are as they are now."""

    def __init__(self, store: Store, name: str, trace_id: str, *others: str) -> None:
        self._store, self._row, self._ids = store, (trace_id, name), (trace_id, *others)
        self._state = self._state_now()

    def _state_now(self) -> str:
        return json.dumps([_versions(), [stamp(self._store, each) for each in self._ids]])

    def _proof(self, text: str) -> str:
        return f"{self._state} {zlib.crc32(text.encode())}"

    def read(self) -> Document | None:
        with contextlib.suppress(sqlite3.Error, UnicodeError), _database(self._store) as database:
            query = "SELECT proof, value FROM findings WHERE id = ? AND name = ?"
            for proof, text in database.execute(query, self._row).fetchall():
                if isinstance(text, str) and proof == self._proof(text):
                    return dict(json.loads(text))
        return None

    def write(self, document: Document) -> None:
        text = json.dumps(document)
        with contextlib.suppress(sqlite3.Error, UnicodeError), _database(self._store) as database:
            # With the file open, an erasure has either changed the trace, or will delete this file.
            if self._state_now() == self._state:
                database.execute(
                    "INSERT OR REPLACE INTO findings VALUES (?, ?, ?, ?)",
                    (*self._row, self._proof(text), text),
                )
