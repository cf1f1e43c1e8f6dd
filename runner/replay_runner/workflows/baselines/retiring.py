"""Takes baselines out of sweeps, and puts them back."""

from collections.abc import Sequence
from pathlib import Path

from replay_runner.base.errors import InputError
from replay_runner.trace import lineage
from replay_runner.trace.index import Summary
from replay_runner.trace.lineage import Lineage, Standing
from replay_runner.trace.store import Store
from replay_runner.workflows.baselines import loading


def _standing_as(known: Lineage, trace_ids: Sequence[str], standing: Standing) -> list[Summary]:
    """Returns for each trace the one of its name that has this standing."""
    found = []
    for summary in map(known.find, trace_ids):
        if (now := known.standing(summary)) == "replay":
            raise InputError(f"{summary.id} is a replay. Name its baseline, {summary.parent}.")
        if not (latest := summary if now == standing else known.latest(summary, standing)):
            state = "a baseline" if now == "baseline" else now
            raise InputError(f"{summary.id} is {state} already. `replay list` shows them all.")
        found.append(latest)
    return list(dict.fromkeys(found))


def retire(root: Path, store: Store, trace_ids: Sequence[str]) -> dict[str, bool]:
    """Returns each retired baseline's id, and whether it had files, which are removed."""
    retired = {}
    with loading.changing(root, store) as (marks, folder, known):
        for summary in _standing_as(known, trace_ids, "baseline"):
            retired[summary.id] = known.is_saved(summary)
            marks.retired.append(lineage.key_of(summary.id, summary.created))
            if retired[summary.id]:
                folder.remove(known.name_of(summary))
        return retired


def restore(root: Path, store: Store, trace_ids: Sequence[str]) -> dict[str, bool]:
    """Returns each restored baseline's id, and whether it had files, which are written again."""
    restored = {}
    with loading.changing(root, store) as (marks, folder, known):
        for summary in _standing_as(known, trace_ids, "retired"):
            key = lineage.key_of(summary.id, summary.created)
            restored[summary.id] = key in marks.names and marks.names[key] not in marks.saved
            if restored[summary.id]:
                folder.save(store.open(summary.id), marks.names[key])
            for keys in (marks.retired, marks.undone):
                keys[:] = [other for other in keys if other != key]
        return restored
