"""Joins the reports of a sweep's shards."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from replay_runner.base.errors import InputError
from replay_runner.calls.cost import total
from replay_runner.trace.store import Store
from replay_runner.workflows.sweep import history
from replay_runner.workflows.sweep.report import Changes, Sweep
from replay_runner.workflows.sweep.running import report_of
from replay_runner.workflows.sweep.selection import parse_shard


def _check(parts: Sequence[Sweep]) -> None:
    """Refuses reports that are not one whole sweep. A missing shard would pass unseen."""
    shards = Counter(parse_shard(part.shard) for part in parts if part.shard)
    if len({total for _, total in shards}) > 1:
        listed = ", ".join(sorted({part.shard for part in parts if part.shard}))
        raise InputError(f"the shards {listed} are of different sweeps. Merge those of one.")
    total = max((total for _, total in shards), default=0)
    if missing := [f"{n}/{total}" for n in range(1, total + 1) if (n, total) not in shards]:
        raise InputError(
            f"there is no report of shard {', '.join(missing[:10])}. Run it, and give every report."
        )
    times = Counter(result.trace_id for part in parts for result in part.results)
    if repeated := [name for name, number in times.items() if number > 1]:
        raise InputError(f"trace {repeated[0]} is in two of the reports. Give each report once.")
    if len({(part.git_commit, part.code) for part in parts}) > 1:
        raise InputError("the reports are of different code. Run every shard on one commit.")
    if len({part.live for part in parts}) > 1:
        raise InputError("the reports differ in --live. Run every shard with the same flags.")
    if not times:
        raise InputError("the reports hold no trace. Check that each shard had the store.")


def merge(store: Store, paths: Sequence[Path]) -> Sweep:
    parts = [history.read(path) for path in paths]
    _check(parts)
    results = sorted((r for part in parts for r in part.results), key=lambda r: r.trace_id)
    if since := max(part.changes.since for part in parts):
        lists = {
            name: sorted(trace for part in parts for trace in getattr(part.changes, name))
            for name in ("new", "fixed", "still_failing")
        }
        changes = Changes.model_validate(lists | {"since": since})
    else:  # the shards ran where no earlier sweep was kept
        changes = history.changes_in(store, results, ignoring={part.id for part in parts})
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    merged = report_of(
        results, changes, parts[0].code, notes,
        seconds=max(part.seconds for part in parts), git_commit=parts[0].git_commit,
        live=parts[0].live, spent=parts[0].spent and total(p.spent for p in parts if p.spent),
    )  # fmt: skip
    history.save(store, merged)
    return merged
