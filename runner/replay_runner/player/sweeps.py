"""A stored sweep for its page, and accepting its replays from there."""

from dataclasses import asdict
from pathlib import Path

from replay_runner.base.errors import InputError
from replay_runner.base.loose_json import mapping, parse
from replay_runner.player.web import NotFound
from replay_runner.trace.lineage import Lineage
from replay_runner.trace.store import Store
from replay_runner.views import Document
from replay_runner.workflows.baselines.accepting import accept_those_that_can_be
from replay_runner.workflows.sweep import history
from replay_runner.workflows.sweep.report import Result, Sweep


def find(store: Store, sweep_id: str) -> Sweep:
    for sweep in history.newest_first(store):
        if sweep.id == sweep_id:
            return sweep
    raise NotFound(f"there is no sweep {sweep_id!r}. Run one with `replay sweep`.")


def _obstacle(result: Result | None) -> str:
    if not result:
        return "it is not in this sweep"
    if result.status != "diverged":
        return f"its status is {result.status}, and only a replay that diverged is accepted"
    if result.behaviour == "undecided":
        return result.undecided or "its behaviour is undecided"
    return "" if result.replay_id else "its replay stayed on a worker"


def document(store: Store, sweep: Sweep) -> Document:
    """Returns the sweep, with how its traces stand today, and those whose replays may be offered."""
    lineage, swept = Lineage.of(store), {result.trace_id for result in sweep.results}
    standings = {s.id: lineage.standing(s) for s in lineage.summaries if s.id in swept}
    offered = (result.trace_id for result in sweep.results if not _obstacle(result))
    acceptable = [name for name in offered if standings.get(name) == "baseline"]
    return sweep.model_dump() | {"standings": standings, "acceptable": acceptable}


def accept(root: Path, store: Store, sweep: Sweep, body: bytes) -> Document:
    """Accepts this sweep's replays of the baselines in a request's body. Nothing is forced."""
    fields = mapping(parse(body))
    names = fields.get("traces")
    is_list = isinstance(names, list) and all(isinstance(name, str) for name in names)
    if not (names and is_list and len(fields) == 1):
        raise InputError('the body must be {"traces": [ID, ...]}, with baselines of this sweep.')
    results = {result.trace_id: result for result in sweep.results}
    left = {name: why for name in names if (why := _obstacle(results.get(name)))}
    replays = {name: results[name].replay_id or "" for name in names if name not in left}
    done = accept_those_that_can_be(root, store, replays)
    return {
        "accepted": [asdict(each) for each in done.made],
        "left": [{"id": name, "reason": why} for name, why in (left | done.left).items()],
    }
