"""The traces of a store, as `replay list` shows them."""

import functools
import shlex
import time
from collections.abc import Container, Sequence
from datetime import UTC, datetime

from replay_runner.trace.index import Summary
from replay_runner.views import Document
from replay_runner.views.text import one_line, table

_BASELINES = ("recording", "accepted", "minimized")
_KINDS = {"replay": "replay of ", "accepted": "succeeds ", "minimized": "minimized from "}


def document(summary: Summary, superseded: Container[str]) -> Document:
    created = datetime.fromtimestamp(summary.created, UTC).isoformat(timespec="milliseconds")
    is_baseline = summary.role in _BASELINES and summary.id not in superseded
    return summary._asdict() | {"created": created, "baseline": is_baseline}


def text(summaries: Sequence[Summary], superseded: Container[str]) -> str:
    cell = functools.cache(lambda value: one_line(value, 130))
    command = functools.cache(lambda words: one_line(shlex.join(words), 60))
    rows: list[tuple[str, ...]] = [
        ("ID", "CREATED (UTC)", "KIND", "STEPS", "EXIT", "TAGS", "COMMAND")
    ]
    for trace in summaries:
        kind = _KINDS.get(trace.role, "recording") + trace.parent
        if trace.fork_at and trace.role == "replay":
            kind = f"fork of {trace.parent} at {trace.fork_at}"
        kind += " (superseded)" if trace.id in superseded else ""
        rows.append(
            (
                one_line(trace.id, 130),
                time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(trace.created)),
                "unreadable" if trace.problem else cell(kind),
                str(trace.steps),
                _exit(trace.exit_status) if trace.complete else "incomplete",
                cell(",".join(trace.tags)),
                one_line(trace.problem, 60) if trace.problem else command(trace.command),
            )
        )
    return "\n".join(table(rows))


def _exit(status: int | None) -> str:
    return "" if status is None else str(status)
