"""Joins the changes to a SQLite database's three files: its own, its log and the log's index.

The last program to close a database moves the log into the file. So which of the three a run
changes depends on whether another program, such as a development server, had it open.
"""

from collections.abc import Iterator
from typing import Any

from replay_runner.trace.events import FileChange
from replay_runner.trace.reader import Trace
from replay_runner.trace.sqlite_pages import INDEX_SUFFIX, LOG_SUFFIX, is_database
from replay_runner.verdict import sqlite_files

_JOURNAL_SUFFIX, _JOURNAL_MAGIC = "-journal", 8

type Changes = dict[str, FileChange]
type Rows = dict[str, Any]


def take_rows(
    traces: tuple[Trace, Trace], olds: Changes, news: Changes
) -> Iterator[tuple[str, tuple[Rows, Rows]]]:
    """Yields each database that both runs changed, with its rows in the end.

    In `olds` and `news` it leaves one change for each, under the database's own path.
    """
    for path in sorted(_stems(olds) & _stems(news)):
        if not ((old := _rows(traces[0], olds, path)) and (new := _rows(traces[1], news, path))):
            continue
        for trace, changes in zip(traces, (olds, news), strict=True):
            beside = [changes.pop(path + s, None) for s in (LOG_SUFFIX, INDEX_SUFFIX)]
            journal = changes.get(path + _JOURNAL_SUFFIX)
            if journal and not any(journal.body.read()[:_JOURNAL_MAGIC]):  # its commit has ended
                del changes[journal.path]
            if path not in changes and (first := next(filter(None, beside), None)):
                mode = next(item.mode for item in trace.snapshot if item.path == path)
                same = {"path": path, "change": "changed", "type": "file", "mode": mode}
                changes[path] = first.model_copy(update=same)
        yield path, (old, new)


def _stems(changes: Changes) -> set[str]:
    return {path.removesuffix(LOG_SUFFIX).removesuffix(INDEX_SUFFIX) for path in changes}


def _rows(trace: Trace, changes: Changes, path: str) -> Rows | None:
    def final(path: str) -> bytes:
        if path in changes:
            return changes[path].body.read()
        items = [item for item in trace.snapshot if item.path == path and item.type == "file"]
        return b"".join(data for _, data in trace.objects.contents(items))

    data, log = final(path), path + LOG_SUFFIX
    if not is_database(data):
        return None
    # The file changes by taking in the log that was there.
    return sqlite_files.contents(data, final(log) if log in changes or path not in changes else b"")
