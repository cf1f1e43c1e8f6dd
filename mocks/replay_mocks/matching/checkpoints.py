"""What is known of the statements by which LangGraph keeps its checkpoints in PostgreSQL.

It names each task by a hash of the checkpoint's id, which holds the time, and of the task's node,
which the same statement has in plain. It writes from threads of its own, beside the agent's work.
"""

import re

from replay_mocks.matching.fields import Path

_STATEMENT = re.compile(r"postgres://[^/]*/[^/]*/(INSERT|SELECT)/checkpoint(s|_writes|_blobs)")
_HASH = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_IN_A_NAMESPACE = rf"(?<=\w:){_HASH}(?=[|\"]|\Z)"
_OF_AN_INTERRUPT = "(?<=id\u28d9 )[0-9a-f]{32}"  # as MessagePack has it
# Graphs that run side by side draw these from one generator, in any order.
_AFTER_A_VERSION = r"(?<=0{20}\d{12}\.)\d+\.\d+(?:e-\d+)?"


def is_written_in_the_background(url: str) -> bool:
    found = _STATEMENT.fullmatch(url)
    return bool(found and found[1] == "INSERT")


def patterns_at(url: str, path: Path) -> tuple[tuple[str, str], ...]:
    """Returns the forms of the made-up values that a parameter may hold. The first is the user's thread."""
    if path[1:2] != ("parameters",) or path[2:] == ("$1",) or not _STATEMENT.fullmatch(url):
        return ()
    is_task_id = url.endswith("/INSERT/checkpoint_writes") and path[2:] == ("$4",)
    task = _HASH if is_task_id else f"{_IN_A_NAMESPACE}|{_OF_AN_INTERRUPT}"
    return ("task", task), ("version", _AFTER_A_VERSION)
