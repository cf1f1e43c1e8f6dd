"""The traces of a store, as `replay list` shows them."""

import functools
import shlex
import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from replay_runner.trace.index import Summary
from replay_runner.trace.lineage import Lineage
from replay_runner.views import Document
from replay_runner.views.text import one_line, table

_KINDS = {"replay": "replay of ", "accepted": "succeeds ", "minimized": "minimized from "}
_HEAD = ("ID", "CREATED (UTC)", "KIND", "STEPS", "EXIT", "TAGS", "COMMAND")


def document(summary: Summary, known: Lineage) -> Document:
    created = datetime.fromtimestamp(summary.created, UTC).isoformat(timespec="milliseconds")
    standing = known.standing(summary)
    return summary._asdict() | {
        "created": created,
        "baseline": standing == "baseline" and not summary.problem,
        "name": "" if standing == "replay" else known.name_of(summary),
        "standing": standing,
        "saved": known.is_saved(summary),
    }


@functools.cache
def _cell(value: str) -> str:
    return one_line(value, 130)


@functools.cache
def _command(words: tuple[str, ...]) -> str:
    return one_line(shlex.join(words), 60)


def _row(trace: Summary, known: Lineage, indent: str = "", more: str = "") -> tuple[str, ...]:
    kind = _KINDS.get(trace.role, "recording") + trace.parent
    if trace.fork_at and trace.role == "replay":
        kind = f"fork of {trace.parent} at {trace.fork_at}"
    if (standing := known.standing(trace)) not in ("baseline", "replay"):
        kind += f" ({standing})"
    elif standing == "baseline" and known.is_saved(trace):
        kind += " (saved)"
    status = "" if trace.exit_status is None else str(trace.exit_status)
    return (
        indent + one_line(trace.id, 130),
        time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(trace.created)),
        "unreadable" if trace.problem else _cell(kind) + more,
        str(trace.steps),
        status if trace.complete else "incomplete",
        _cell(",".join(trace.tags)),
        one_line(trace.problem, 60) if trace.problem else _command(trace.command),
    )


def text(summaries: Sequence[Summary], known: Lineage) -> str:
    return "\n".join(table([_HEAD, *(_row(trace, known) for trace in summaries)]))


def folded(summaries: Sequence[Summary], known: Lineage) -> str:
    """Lists the baselines and then what has no successor, each with its newest replay under it."""
    replays = defaultdict(list)
    for trace in summaries:
        replays[trace.parent if trace.role == "replay" else ""].append(trace)
    others, present = replays.pop("", []), {trace.id for trace in summaries}
    shown = [
        trace
        for standing in ("baseline", "retired", "no longer saved")
        for trace in others
        if known.standing(trace) == standing
    ]
    rows: list[tuple[str, ...]] = [_HEAD]
    for trace in shown:
        rows.append(_row(trace, known))
        if own := replays.get(trace.id):
            rows.append(_row(own[-1], known, "  ", f", and {len(own) - 1} before" * (len(own) > 1)))
    rows += (_row(own[-1], known) for parent, own in replays.items() if parent not in present)
    lines = table(rows)
    if hidden := len(summaries) - len(rows) + 1:
        lines.append(f"and {hidden} more, superseded or replayed earlier (--all lists them)")
    return "\n".join(lines)
