"""Makes a reviewed replay the new baseline."""

import time

from replay_runner.engine import trust
from replay_runner.trace.events import EXHAUSTED, Connection, Http
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store
from replay_runner.verdict.report import Report


def obstacle(replayed: Trace, report: Report) -> str:
    """Returns why a replay can be no baseline, or "" if it can."""
    if trust.is_from_bundle(replayed):
        return "it came in a bundle, and did not run here"
    if not replayed.complete or (replayed.exit and replayed.exit.stopped_by == "deadlock"):
        return "it did not run to its end"
    if any(divergence.cause == "request not received" for divergence in report.divergences):
        return "its agent did not listen for a recorded request"
    if (variation := replayed.run.variation) and variation.factor in (
        "prompt",
        "model",
        "parameter",
    ):
        return f"its {variation.factor} was changed outside the agent"
    if variation and variation.factor == "debug":
        return "it ran under a debugger"
    for event in replayed.events:
        if (
            isinstance(event, Http)
            and not event.answered_by
            and (
                event.error == EXHAUSTED
                or not (event.answered_from or replayed.run.rules.reason_to_skip(event.request))
            )
        ):
            what = f"{event.request.method} {event.request.url}"
            return f"the recording has no answer for its step {event.step}, {what}"
        if isinstance(event, Connection) and any(
            d.kind == "blocked" and d.replay_step == event.step for d in report.divergences
        ):
            return f"its connection to {event.address} was blocked"
    return ""


def new_failure(replayed: Trace, report: Report) -> str:
    """Returns the way in which a replay fails and its baseline did not, or ""."""
    ended = replayed.exit
    has_failed = (
        ended and ended.stopped_by not in ("replay", "end") and (ended.status or ended.stopped_by)
    )
    for divergence in report.divergences:
        paths = {place.path for place in (divergence, *divergence.echoes)}
        if has_failed and "exit" in paths:
            return f"it ends with {report.outcome}"
    errors = (d for d in report.divergences if d.path == "stderr" and d.replayed)
    return next((f"it reports an error: {d.replayed}" for d in errors), "")


def accept(
    store: Store, original: Trace, replayed: Trace, report: Report, trace_id: str, name: str
) -> Trace:
    """Writes a new trace. The original and the replay stay as they are."""
    changed = {
        place.replay_step
        for divergence in report.divergences
        for place in (divergence, *divergence.echoes)
        if divergence.kind == "changed"
    }
    inherited = {exchange.step for exchange in original.of_type(Http) if exchange.borrowed}
    writer = store.create(trace_id)
    writer.objects.share(replayed.objects, replayed.snapshot)
    lineage = {
        "role": "accepted",
        "parent": original.id,
        "accepted_from": replayed.id,
        "name": name,
    }
    writer.append(replayed.run.model_copy(update=lineage | {"created": time.time()}))
    for fact in replayed.facts():
        writer.append(fact)
    for event in replayed.events:
        if isinstance(event, Http):
            borrowed = event.step in changed or event.answered_from in inherited
            is_real = event.answered_by in ("model", "server")
            event = event.model_copy(update={"borrowed": borrowed and not is_real})
        writer.append(event)
    writer.close()
    return Trace(writer.folder)
