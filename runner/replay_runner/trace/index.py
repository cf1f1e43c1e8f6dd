"""A SQLite cache of each trace's summary. It can be deleted at any time."""

import contextlib
import json
import os
import sqlite3
from dataclasses import dataclass
from pathlib import Path

from replay_runner.errors import InputError
from replay_runner.trace import chain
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


def _summarise(folder: Path) -> Summary:
    try:
        trace = Trace(folder)
        run, status = trace.run, trace.exit.status if trace.exit else None
    except InputError as error:
        return Summary(folder.name, folder.stat().st_mtime, problem=str(error))
    agent = run.meta.get("agent_name", "")
    return Summary(trace.id, run.created, run.role, run.parent, agent, run.command, run.tags,
                   trace.step_count, trace.complete, status)  # fmt: skip


def _stamp(folder: str) -> str:
    try:
        status = os.stat(f"{folder}/{chain.CHAIN_FILE}")
    except OSError:
        return ""
    return f"{status.st_size} {status.st_ctime_ns}"


def _connect(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=2)
    database.execute("PRAGMA synchronous = OFF")
    database.execute("CREATE TABLE IF NOT EXISTS summaries (id TEXT PRIMARY KEY, stamp, summary)")
    return database


def summaries(index: Path, folders: list[str]) -> list[Summary]:
    """Oldest first. Only traces that changed since the last call are opened."""
    known: dict[str, tuple[str, str]] = {}
    try:
        with contextlib.closing(_connect(index)) as database:
            known = {row[0]: row[1:] for row in database.execute("SELECT * FROM summaries")}
    except sqlite3.OperationalError:
        pass  # busy or read-only: the traces themselves have the answer
    except sqlite3.DatabaseError:
        index.unlink(missing_ok=True)
    found, fresh = [], []
    for folder in folders:
        name, stamp = os.path.basename(folder), _stamp(folder)
        old_stamp, text = known.pop(name, (None, ""))
        if old_stamp == stamp:
            fields = json.loads(text)
            found.append(Summary(**fields | {k: tuple(fields[k]) for k in ("command", "tags")}))
            continue
        found.append(_summarise(Path(folder)))
        if not found[-1].problem:
            fresh.append((name, stamp, json.dumps(vars(found[-1]))))
    if fresh or known:
        with contextlib.suppress(sqlite3.Error), contextlib.closing(_connect(index)) as database:
            database.executemany("INSERT OR REPLACE INTO summaries VALUES (?, ?, ?)", fresh)
            database.executemany("DELETE FROM summaries WHERE id = ?", [(name,) for name in known])
            database.commit()
    return sorted(found, key=lambda summary: (summary.created, summary.id))
