"""What is known of how LangGraph keeps its checkpoints in PostgreSQL and in SQLite.

It names each task by a hash of the checkpoint's id, which holds the time, and of the task's node,
which the same row has in plain. It writes from threads of its own, beside the agent's work.
"""

import re
from collections.abc import Sequence

from replay_mocks.matching.fields import Path

_STATEMENT = re.compile(r"postgres://[^/]*/[^/]*/(INSERT|SELECT)/checkpoint(s|_writes|_blobs)")
_HASH = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_IN_A_NAMESPACE = rf"(?<=\w:){_HASH}(?=[|\"]|\Z)"
_OF_AN_INTERRUPT = "(?<=id\u28d9 )[0-9a-f]{32}"  # as MessagePack has it
# Graphs that run side by side draw these from one generator, in any order.
_AFTER_A_VERSION = r"(?<=0{20}\d{12}\.)\d+\.\d+(?:e-\d+)?"
_SQLITE_KEY = "thread_id", "checkpoint_ns", "checkpoint_id"


class SqliteTable(str):
    """The name of a table whose columns show that it is LangGraph's."""


def order_of_rows(table: str, columns: Sequence[str]) -> list[str]:
    """Returns the columns that put a SQLite table's rows in a steady order, if it is LangGraph's."""
    is_langgraphs = table in ("checkpoints", "writes") and tuple(columns[:3]) == _SQLITE_KEY
    order = *_SQLITE_KEY, "task_path", "idx", "channel", "value"
    return [column for column in order if column in columns] if is_langgraphs else []


def is_in_sqlite(path: Path) -> bool:
    """Whether a path ends in such a table, a row and a column."""
    return len(path) > 3 and isinstance(path[-3], SqliteTable)


def is_written_in_the_background(url: str) -> bool:
    found = _STATEMENT.fullmatch(url)
    return bool(found and found[1] == "INSERT")


def patterns_at(url: str, path: Path) -> tuple[tuple[str, str], ...]:
    """Returns the forms of the made-up values that a parameter or a cell may hold."""
    if is_in_sqlite(path):
        is_users, is_task_id = path[-1] == "thread_id", path[-1] == "task_id"
    elif path[1:2] == ("parameters",) and _STATEMENT.fullmatch(url):
        is_users = path[2:] == ("$1",)
        is_task_id = url.endswith("/INSERT/checkpoint_writes") and path[2:] == ("$4",)
    else:
        return ()
    task = _HASH if is_task_id else f"{_IN_A_NAMESPACE}|{_OF_AN_INTERRUPT}"
    return () if is_users else (("task", task), ("version", _AFTER_A_VERSION))
