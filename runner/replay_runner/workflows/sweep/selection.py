"""Chooses the traces of a sweep."""

import re
import time
import zlib
from collections.abc import Container, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from replay_runner.base.config import Project
from replay_runner.base.errors import InputError
from replay_runner.base.locations import SAVED_FOLDER
from replay_runner.engine.foreign import why_only_viewed
from replay_runner.formats.saved import names as saved
from replay_runner.trace.index import Summary
from replay_runner.trace.lineage import Lineage
from replay_runner.trace.store import Store
from replay_runner.views.text import count
from replay_runner.workflows.sweep import history

type Outcome = Literal["succeeded", "failed", "diverged"]

_SECONDS = {"h": 3600, "d": 86400, "w": 7 * 86400}


@dataclass(frozen=True)
class Selection:
    ids: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    agents: tuple[str, ...] = ()
    since: str = ""
    until: str = ""
    outcome: Outcome | None = None
    shard: str = ""


def parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text, re.ASCII)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"the shard {text!r} is not I/N with I from 1 to N. Write it like 2/4.")
    return int(found[1]), int(found[2])


def _moment(text: str, *, end_of_day: bool) -> float:
    if age := re.fullmatch(r"(\d{1,6})([hdw])", text):
        return time.time() - int(age[1]) * _SECONDS[age[2]]
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"{text!r} is not a date. Write it like 2026-03-31, 2026-03-31T18:00 or 7d."
        ) from None
    is_a_day = len(text) <= len("2026-03-31")
    rest = _SECONDS["d"] if is_a_day and end_of_day else 0
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() + rest


def _fitting(store: Store, found: list[Summary], selection: Selection) -> Iterator[Summary]:
    start = _moment(selection.since, end_of_day=False) if selection.since else float("-inf")
    end = _moment(selection.until, end_of_day=True) if selection.until else float("inf")
    failing: Container[str] = ()
    if selection.outcome == "diverged":
        last = history.last_statuses(store, {summary.id for summary in found})[1]
        failing = {name for name, status in last.items() if status != "reproduced"}
    for summary in found:
        has_failed = bool(summary.exit_status) or (not summary.command and "failed" in summary.tags)
        outcomes = {
            None: True,
            "succeeded": not has_failed,
            "failed": has_failed,
            "diverged": summary.id in failing,
        }
        # What a damaged trace was is unknown, so it must not drop out of a sweep unseen.
        if summary.problem or (
            outcomes[selection.outcome]
            and start <= summary.created < end
            and (not selection.tags or not set(selection.tags).isdisjoint(summary.tags))
            and (not selection.agents or summary.agent in selection.agents)
        ):
            yield summary


def _why_left_out(project: Project, store: Store, summary: Summary) -> str:
    if summary.problem:
        return "incomplete" if " is incomplete: " in summary.problem else ""
    if not summary.complete:
        return "incomplete"
    if not summary.command and why_only_viewed(store.open(summary.id)):
        return "only to be viewed"
    if not (summary.command or project.config.agent.command):
        return "without a command, which [agent] in replay.toml can give"
    return ""


def select(project: Project, store: Store, selection: Selection) -> tuple[list[Summary], list[str]]:
    """The traces, and notes on those that cannot be swept."""
    index, shards = parse_shard(selection.shard or "1/1")
    if not selection.ids and (problems := saved.load_all(project.root, store)):
        more = f" {count(len(problems) - 1, 'more baseline')} cannot be read." * (len(problems) > 1)
        raise InputError(f"{problems[0]}{more}")
    names = saved.Names(project.root, store)
    named = {store.resolve(names.id_of(name)) for name in selection.ids}
    known = Lineage.of(store)
    if named:
        found = [summary for summary in known.summaries if summary.id in named]
    else:
        found = [s for s in known.summaries if known.standing(s) in ("baseline", "no longer saved")]
    by_reason: dict[str, list[Summary]] = {}
    for summary in _fitting(store, found, selection):
        reason = "" if named else _why_left_out(project, store, summary)
        if not named and known.standing(summary) == "no longer saved":
            reason = f"no longer in {SAVED_FOLDER}/"
        by_reason.setdefault(reason, []).append(summary)
    chosen = by_reason.pop("", [])
    notes = [
        f"left out {count(len(left), 'trace')}, {reason}: {', '.join(s.id for s in left[:5])}"
        + ", …" * (len(left) > 5)
        for reason, left in by_reason.items()
    ]
    if not chosen:
        what = "fits the selection" if found else f"is in {store.root}"
        remedy = "`replay list` shows them all" if found else "Record one with `replay record`"
        raise InputError("; ".join([f"no baseline trace {what}", *notes]) + f". {remedy}.")
    # By name alone, so that every machine agrees whatever else its store holds.
    return [s for s in chosen if zlib.crc32(known.name_of(s).encode()) % shards == index - 1], notes
