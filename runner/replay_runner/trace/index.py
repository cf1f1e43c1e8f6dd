"""A SQLite cache of each trace's summary. It can be deleted at any time."""

import contextlib
import json
import os
import sqlite3
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from replay_runner.base.errors import InputError
from replay_runner.trace import chain

_FILES = chain.HEADER_FILE, chain.CHAIN_FILE, chain.PACK_FILE, chain.SEAL_FILE


class Summary(NamedTuple):
    id: str
    created: float
    role: str = ""
    parent: str = ""
    agent: str = ""
    command: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    steps: int = 0
    complete: bool = False
    exit_status: int | None = None
    problem: str = ""
    """Why the trace cannot be opened."""
    imported: float = 0
    """When it came into the store, if it was not made there."""
    fork_at: int = 0
    variation: str = ""
    """For a fork, what it changed."""
    name: str = ""


def _summarise(folder: Path) -> Summary:
    from replay_runner.trace import arrival
    from replay_runner.trace.reader import Trace

    try:
        trace = Trace(folder)
        run, status = trace.run, trace.exit.status if trace.exit else None
        tags = trace.listed_tags
    except InputError as error:
        return Summary(folder.name, folder.stat().st_mtime, problem=str(error))
    agent = run.meta.get("agent_name", "")
    fork = run.variation
    imported = arrived.at if (arrived := arrival.of(folder)) else 0
    return Summary(trace.id, run.created, run.role, run.parent, agent, run.command, tags,
                   trace.step_count, trace.complete, status, imported=imported, name=run.name,
                   fork_at=fork.at if fork else 0, variation=fork.description if fork else "")  # fmt: skip


def _stamp(traces: int, name: str, files: Sequence[str]) -> list[int]:
    try:
        statuses = [os.stat(f"{name}/{file}", dir_fd=traces) for file in files]
    except OSError:
        return [0]
    return [status.st_ctime_ns ^ status.st_size for status in statuses]


_LAYOUT = zlib.crc32(" ".join(Summary._fields).encode())


def _proof(text: str) -> int:
    """Shows damage that SQLite does not, and rows that another version wrote."""
    return zlib.crc32(text.encode(), _LAYOUT)


def _connect(path: Path) -> sqlite3.Connection:
    with contextlib.suppress(OSError):  # SQLite would let everybody read it
        path.touch(mode=0o600, exist_ok=False)
    database = sqlite3.connect(path, timeout=2)
    try:
        database.execute("PRAGMA synchronous = OFF")
        database.execute("PRAGMA secure_delete = ON")
        database.execute(
            "CREATE TABLE IF NOT EXISTS summaries (id TEXT PRIMARY KEY, proof, summary)"
        )
    except BaseException:
        database.close()
        raise
    return database


def _rows(index: Path) -> list[tuple[str, int, object]]:
    try:
        with contextlib.closing(_connect(index)) as database:
            return database.execute("SELECT id, proof, summary FROM summaries").fetchall()
    except (sqlite3.Error, UnicodeError) as error:
        if getattr(error, "sqlite_errorcode", 0) != sqlite3.SQLITE_BUSY:
            with contextlib.suppress(OSError):
                index.unlink()
        return []


def summaries(store: Path, ids: Sequence[str], *, may_miss_damage: bool = False) -> list[Summary]:
    """Returns the summaries, oldest first. Only traces that changed since the last call are opened."""
    if not ids:
        return []
    traces = os.open(store / "traces", os.O_RDONLY | os.O_DIRECTORY)
    try:
        files = _FILES[:1] if may_miss_damage else _FILES
        return _summaries(store, {name: _stamp(traces, name, files) for name in ids}, traces)
    finally:
        os.close(traces)


def _summaries(store: Path, stamps: dict[str, list[int]], traces: int) -> list[Summary]:
    index = store / "index.sqlite"
    rows = _rows(index)
    sound = (text for _, proof, text in rows if isinstance(text, str) and proof == _proof(text))
    found, fresh = [], []
    for stamp, fields in json.loads(f"[{','.join(sound)}]"):
        if (now := stamps.get(fields[0])) and now == stamp[: len(now)]:
            del stamps[fields[0]]
            fields[5:7] = map(tuple, fields[5:7])
            found.append(Summary._make(fields))
    known = {row[0] for row in rows} - {summary.id for summary in found}
    for name in stamps:
        stamp = _stamp(traces, name, _FILES)
        try:
            found.append(_summarise(store / "traces" / name))
        except FileNotFoundError:  # `replay gc` has just removed it
            continue
        # Until a trace is closed, its command may hold a secret that is not yet recognised.
        if found[-1].complete:
            text = json.dumps([stamp, found[-1]])
            fresh.append((name, _proof(text), text))
    if fresh or known:
        with (
            contextlib.suppress(sqlite3.Error, UnicodeError),
            contextlib.closing(_connect(index)) as database,
        ):
            database.executemany("DELETE FROM summaries WHERE id = ?", [(name,) for name in known])
            database.executemany("INSERT OR REPLACE INTO summaries VALUES (?, ?, ?)", fresh)
            database.commit()
    return sorted(found, key=lambda summary: (summary.imported or summary.created, summary.id))
