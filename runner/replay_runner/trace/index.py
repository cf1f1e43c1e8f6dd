"""A SQLite cache of each trace's summary. It can be deleted at any time."""

import contextlib
import json
import os
import sqlite3
import zlib
from dataclasses import dataclass
from pathlib import Path

from replay_runner.errors import InputError
from replay_runner.trace import arrival, chain
from replay_runner.trace.reader import Trace


@dataclass(frozen=True)
class Summary:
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


def _summarise(folder: Path) -> Summary:
    try:
        trace = Trace(folder)
        run, status = trace.run, trace.exit.status if trace.exit else None
        has_failed = run.source and trace.facts("failure")
    except InputError as error:
        return Summary(folder.name, folder.stat().st_mtime, problem=str(error))
    agent = run.meta.get("agent_name", "")
    tags = (*run.tags, "failed") if has_failed else run.tags
    imported = arrived.at if (arrived := arrival.of(folder)) else 0
    return Summary(trace.id, run.created, run.role, run.parent, agent, run.command, tags,
                   trace.step_count, trace.complete, status, imported=imported)  # fmt: skip


def _stamp(folder: str) -> str:
    names = chain.HEADER_FILE, chain.CHAIN_FILE, chain.PACK_FILE, chain.SEAL_FILE
    try:
        statuses = [os.stat(f"{folder}/{name}") for name in names]
    except OSError:
        return ""
    return " ".join(f"{status.st_size} {status.st_ctime_ns}" for status in statuses)


def _proof(name: str, stamp: str, text: object) -> int:
    """Ties a row to the files that it was made from, and shows damage that SQLite does not."""
    return zlib.crc32(ascii((name, stamp, text, Summary.__match_args__)).encode())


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


def _rows(index: Path) -> dict[str, tuple[int, str]]:
    try:
        with contextlib.closing(_connect(index)) as database:
            rows = database.execute("SELECT id, proof, summary FROM summaries")
            return {row[0]: row[1:] for row in rows}
    except (sqlite3.Error, UnicodeError) as error:
        if getattr(error, "sqlite_errorcode", 0) != sqlite3.SQLITE_BUSY:
            with contextlib.suppress(OSError):
                index.unlink()
        return {}


def summaries(index: Path, folders: list[str]) -> list[Summary]:
    """Oldest first. Only traces that changed since the last call are opened."""
    known = _rows(index)
    found, fresh = [], []
    for folder in folders:
        name, stamp = os.path.basename(folder), _stamp(folder)
        proof, text = known.get(name, (None, ""))
        if proof == _proof(name, stamp, text):
            del known[name]
            fields = json.loads(text)
            found.append(Summary(**fields | {k: tuple(fields[k]) for k in ("command", "tags")}))
            continue
        try:
            found.append(_summarise(Path(folder)))
        except FileNotFoundError:  # `replay gc` has just removed it
            continue
        # Until a trace is closed, its command may hold a secret that is not yet recognised.
        if found[-1].complete:
            text = json.dumps(vars(found[-1]))
            fresh.append((name, _proof(name, stamp, text), text))
    if fresh or known:
        with (
            contextlib.suppress(sqlite3.Error, UnicodeError),
            contextlib.closing(_connect(index)) as database,
        ):
            database.executemany("DELETE FROM summaries WHERE id = ?", [(name,) for name in known])
            database.executemany("INSERT OR REPLACE INTO summaries VALUES (?, ?, ?)", fresh)
            database.commit()
    return sorted(found, key=lambda summary: (summary.imported or summary.created, summary.id))
