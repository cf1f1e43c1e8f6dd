"""Removes the traces that have outlived the retention policy. What is in doubt is kept.

A held trace is neither removed nor erased. Who held it, and why, is in the journal.
"""

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from replay_runner.audit import custody, journal
from replay_runner.base.config import RetentionSettings
from replay_runner.base.errors import InputError
from replay_runner.trace import arrival, trials
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store
from replay_runner.views.tools import audit_fields

_HOLD_FILE = "hold"
_DAY = 86400


def is_held(store: Store, trace_id: str) -> bool:
    return os.path.lexists(store.folder(trace_id) / _HOLD_FILE)


def set_hold(store: Store, names: list[str], actor: str, reason: str, *, held: bool) -> list[str]:
    with custody.exclusive(store):
        ids = list(dict.fromkeys(map(store.resolve, names)))
        if not held and (free := [name for name in ids if not is_held(store, name)]):
            raise InputError(f"trace {free[0]} is not held. `replay hold` lists those that are.")
        journal.note(store, "hold" if held else "release", actor, reason, traces=ids)
        for trace_id in ids:
            if held:
                custody.replace_file(store.folder(trace_id) / _HOLD_FILE, b"")
            else:
                (store.folder(trace_id) / _HOLD_FILE).unlink()
    return ids


@dataclass
class Outcome:
    removed: dict[str, str] = field(default_factory=dict)
    kept: dict[str, str] = field(default_factory=dict)
    """Both give the reason for each trace. Those that are simply young enough are not listed."""
    sweeps: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Standing:
    replay_of: str = ""
    expired: str = ""
    protected: str = ""
    is_in_doubt: bool = False


def _replay_days(policy: RetentionSettings) -> float | None:
    return policy.days if policy.replay_days is None else policy.replay_days


def _standing(store: Store, trace_id: str, policy: RetentionSettings, now: float) -> _Standing:
    folder = store.folder(trace_id)
    is_live = custody.is_being_written(folder)
    try:
        trace = Trace(folder)
        run, name = trace.run, (trace.run.meta | audit_fields(trace)).get("retention_policy")
    except InputError:
        why = "it is being written" if is_live else "it cannot be read; see `replay verify`"
        return _Standing(protected=why, is_in_doubt=True)
    replay_of = run.parent if run.role == "replay" else ""
    days = _replay_days(policy) if replay_of else policy.days
    is_unknown = bool(name) and str(name) not in policy.policies
    if name and not is_unknown and not (replay_of and policy.replay_days is not None):
        days = policy.policies[str(name)]
    began = run.created
    if "clock" in run.lacks:
        arrived = arrival.of(folder)
        began = (arrived and arrived.at) or now
    expired = f"older than {days:g} days" if days is not None and now - began > days * _DAY else ""
    listed_tags = set(trace.listed_tags)
    protected = ""
    if is_live:
        protected = "it is being written"
    elif is_held(store, trace_id):
        protected = "it is held"
    elif not replay_of and (tags := listed_tags & set(policy.keep_tags)):
        protected = f"it has the tag {min(tags)}"
    elif not replay_of and is_unknown:
        protected = f"its retention_policy {name} is not under [retention.policies]"
    return _Standing(replay_of, expired, protected)


def _searched(store: Store) -> Iterator[str]:
    """The traces that a running bisect or minimize replays."""
    for folder in (path for search in trials.searches(store) for path in search.glob("traces/*")):
        with contextlib.suppress(InputError):  # trials come and go
            yield Trace(folder).run.parent


def _plan(store: Store, policy: RetentionSettings, now: float) -> Outcome:
    found = {name: _standing(store, name, policy, now) for name in store.ids()}
    protected = {name: standing.protected for name, standing in found.items() if standing.protected}
    searched = found.keys() & set(_searched(store))
    protected = dict.fromkeys(searched, "a bisect or minimize of it is running") | protected
    for name in list(protected):
        while (parent := found[name].replay_of) in found and parent not in protected:
            protected[name := parent] = "a replay of it is held or is being written"

    def reason_to_go(name: str, seen: tuple[str, ...] = ()) -> str:
        """Returns why a trace is to go, or "". A replay holds its recording's data, so goes with it."""
        parent = found[name].replay_of
        if (
            parent in found
            and parent not in (*protected, *seen)
            and reason_to_go(parent, (*seen, name))
        ):
            return found[name].expired or f"a replay of {parent}"
        return found[name].expired

    outcome = Outcome()
    # Replays first, so that a kill leaves none without its recording.
    for name in sorted(found, key=lambda name: not found[name].replay_of):
        reason = reason_to_go(name)
        if name in protected and (reason or found[name].is_in_doubt):
            outcome.kept[name] = protected[name]
        elif reason:
            outcome.removed[name] = reason
    return outcome


def _has_expired(store: Store, sweep: Path, days: float | None, now: float) -> bool:
    with contextlib.suppress(ValueError, KeyError, TypeError, FileNotFoundError):
        if sweep.suffix == ".journal":
            return days is not None and now - sweep.stat().st_mtime > max(days, 1) * _DAY
        report = json.loads(sweep.read_bytes())
        age = now - datetime.fromisoformat(report["created"]).timestamp()
        named = {r.get(key) for r in report["results"] for key in ("trace_id", "replay_id")}
        has_hold = any(is_held(store, name) for name in named if name)
        return days is not None and age > days * _DAY and not has_hold
    return False


def collect(store: Store, policy: RetentionSettings, now: float, *, dry_run: bool) -> Outcome:
    with custody.exclusive(store):
        outcome = _plan(store, policy, now)
        reports = sorted([*store.root.glob("sweeps/*.json"), *store.root.glob("sweeps/*.journal")])
        reports = [path for path in reports if _has_expired(store, path, _replay_days(policy), now)]
        outcome.sweeps = [path.stem for path in reports]
        if dry_run:
            return outcome
        gone = []
        try:
            for name in outcome.removed:
                custody.remove(store, name)
                gone.append(name)
            for path in reports:
                path.unlink(missing_ok=True)
        finally:  # logged afterwards, because the disk may have been full
            custody.drop_unused_objects(store)
            if gone or reports:
                custody.drop_caches(store)
                journal.note(store, "gc", journal.user(), "retention", traces=gone, sweeps=outcome.sweeps,
                             policy=policy.model_dump(exclude_defaults=True))  # fmt: skip
    return outcome
