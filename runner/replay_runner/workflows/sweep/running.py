"""A sweep from its start to its report."""

import contextlib
import os
import shlex
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from replay_runner.base.config import Project
from replay_runner.base.errors import InputError, ReplayError
from replay_runner.calls.cost import Cost
from replay_runner.engine import foreign, sandbox_spec, snapshots
from replay_runner.engine.live.budget import Caps
from replay_runner.engine.pool import Pool, RunnerJob
from replay_runner.engine.runner import Runner
from replay_runner.engine.templates import program_of
from replay_runner.engine.tracing import runner_version
from replay_runner.sandbox import backends
from replay_runner.sandbox.workspace.seen import Seen
from replay_runner.trace.index import Summary
from replay_runner.trace.store import Store
from replay_runner.views.text import count
from replay_runner.workflows.sweep import estimate, grouping, history, journal, passes
from replay_runner.workflows.sweep.cluster import ClusterPool
from replay_runner.workflows.sweep.live_calls import LiveOptions, ledger_of
from replay_runner.workflows.sweep.passes import Pass
from replay_runner.workflows.sweep.report import Changes, Result, Sweep
from replay_runner.workflows.sweep.selection import Selection, select
from replay_runner.workflows.sweep.tally import Tally
from replay_runner.workflows.sweep.trial import Outcome, Rules, Task, failure, keys_for, try_trace

type _AnyPool = Pool[Task, Outcome] | ClusterPool


class Progress(Protocol):
    def say(self, text: str) -> None: ...
    def begin(self, total: int, *, is_check: bool) -> None: ...
    def advance(self, result: Result) -> None: ...
    def end(self) -> None: ...


@dataclass(frozen=True)
class Options:
    selection: Selection
    rules: Rules
    backend_name: str | None = None
    jobs: int | None = None
    scheduler: str = ""
    warm: bool = True
    restart: bool = False
    only_changed: bool = False
    outputs: Collection[Path] = ()


def report_of(
    results: Sequence[Result], changes: Changes, code: str, notes: Sequence[str], **more: object
) -> Sweep:
    now = datetime.now(UTC)
    fields = {
        "id": f"{now:%Y%m%d-%H%M%S-%f}"[:-3] + f"-{os.urandom(2).hex()}",
        "created": now.isoformat(timespec="milliseconds"),
        "code": code,
        "counts": dict(Counter(result.status for result in results)),
        "behaviours": dict(Counter(result.behaviour for result in results if result.behaviour)),
        "stale": sum(bool(result.stale_answers) for result in results),
        "groups": [grouping.describe(group, code) for group in grouping.by_cause(results)],
        "changes": changes,
        "notes": notes,
        "results": results,
    }
    return Sweep.model_validate(fields | more)


def _open_pool(project: Project, store: Store, options: Options) -> _AnyPool:
    name = options.backend_name or project.config.sandbox.backend
    if options.scheduler and options.rules.live:
        raise InputError(
            "a live sweep keeps its keys and its budget on one machine, so it takes no --scheduler. "
            "Share it between machines with --shard."
        )
    if options.scheduler:
        return ClusterPool(project, store, name, options.rules, options.scheduler)
    backends.choose(name, needs_image=False).stop()  # one clear error, and not one for each trace
    work = partial(try_trace, rules=options.rules)
    is_live = bool(options.rules.live)
    notes_inputs = not (is_live or options.rules.coverage)
    job = RunnerJob(project, store, name, work, forwarding=is_live, notes_inputs=notes_inputs)
    return Pool(job, failure, options.jobs)


def _libraries(
    project: Project, store: Store, traces: Sequence[Summary], options: Options
) -> Iterator[sandbox_spec.Found]:
    """What the agents run on, so that a sweep does not resume after an upgrade."""
    for summary in {s.command[:1]: s for s in traces}.values():
        with contextlib.suppress(ReplayError):
            recording = store.open(summary.id)
            trace = foreign.as_runnable(project, store, recording, (), options.backend_name)
            needs = sandbox_spec.Needs.of(trace, Seen.load(trace.run.seen.read()), project.root)
            yield sandbox_spec.find(
                project, store.root, trace.run, needs, options.backend_name, is_current=True
            )


def _work_off(
    tally: Tally, pool: _AnyPool, keep: Callable[[Outcome], None], progress: Progress
) -> list[str]:
    """Returns notes on the agents that could not be forked."""
    obstacles: dict[str, str] = {}
    while tasks := tally.owed():
        progress.begin(len(tasks), is_check=tasks[0].trace_id in tally.results)
        try:
            for outcome in pool.run(tasks):
                keep(outcome)
                tally.add(outcome.result)
                progress.advance(outcome.result)
                if outcome.obstacle:
                    obstacles[outcome.result.program] = outcome.obstacle
        finally:
            progress.end()
    return [
        f"`{program}` was started afresh for each trace: {why}"
        for program, why in obstacles.items()
    ]


def _resume(
    project: Project, store: Store, traces: Sequence[Summary], options: Options, tally: Tally
) -> journal.Journal:
    """Gives the tally what an interrupted run of the same sweep has found."""
    settings = list(_libraries(project, store, traces, options))
    rules = options.rules
    if rules.live:  # with more money or more leave, the same sweep goes on
        rules = replace(rules, live=LiveOptions(rules.live.model, times=rules.live.times))
    name = journal.name_for(
        project, store, options.outputs, [package for s in settings for package in s.packages],
        options.selection, rules, options.backend_name, options.warm, runner_version(),
        [(s.packages, s.sandbox_spec.image_digest) for s in settings],
    )  # fmt: skip
    kept = journal.Journal(store, name, restart=options.restart)
    began = kept.begin(
        {mount.source for s in settings for mount in s.sandbox_spec.shown if mount.source}
    )
    unchanged = {s.id for s in traces if max(s.created, s.imported) < began and not s.problem}
    for result in kept.earlier():
        # An id can be erased and given to another trace, and a live call may go through now.
        if result.trace_id in unchanged and not (result.live and result.behaviour == "undecided"):
            tally.add(result)
    return kept


def estimated(project: Project, store: Store, options: Options) -> tuple[Cost, Caps]:
    """Returns what a live sweep would spend, and its caps."""
    assert options.rules.live
    return _estimated(store, select(project, store, options.selection)[0], options.rules.live)


def _estimated(store: Store, traces: Sequence[Summary], live: LiveOptions) -> tuple[Cost, Caps]:
    found = estimate.of(store, traces, live.times) if live.model else Cost()
    return found, estimate.caps_for(found, live.caps)


def _made_live(
    store: Store, traces: Sequence[Summary], options: Options, ledger: Path, progress: Progress
) -> Options:
    """Returns the options with their caps and their ledger, having shown the estimate."""
    if not (live := options.rules.live):
        return options
    found, caps = _estimated(store, traces, live)
    if live.model:
        progress.say(estimate.in_words(found, caps))
    live = replace(live, caps=caps, ledger=ledger)
    if paid := ledger_of(live).spent.calls:
        calls = count(paid, "live call")
        progress.say(f"an earlier try paid for {calls}, which are not made again (--restart does)")
    return replace(options, rules=replace(options.rules, live=live))


def _live_fields(live: LiveOptions | None) -> dict[str, Any]:
    if not live:
        return {}
    kinds = [kind for kind, is_live in (("model", live.model), ("reads", live.reads)) if is_live]
    return {"live": kinds, "spent": ledger_of(live).spent}


def _unchanged(
    project: Project, store: Store, traces: Sequence[Summary], options: Options
) -> Iterator[Result]:
    """Yields a result for each trace whose last pass used nothing that has changed since."""
    name = options.backend_name or project.config.sandbox.backend
    keys, last = keys_for(Runner(project, store, name), options.rules), passes.read(store)
    for summary in traces:
        used = last.get(summary.id)
        if used and (options.warm or not used.is_warm) and keys.still_holds(summary.id, used):
            yield Result(
                verdict=used.verdict, trace_id=summary.id, status="skipped", attempts=0,
                stale_answers=used.stale_answers,
            )  # fmt: skip


def _keep_passes(store: Store, results: Sequence[Result], used: Mapping[str, Pass | None]) -> None:
    passed = {
        r.trace_id: each.model_copy(
            update={"verdict": r.verdict, "stale_answers": r.stale_answers, "is_warm": r.warm}
        )
        for r in results
        if r.status == "reproduced" and (each := used.get(r.trace_id))
    }
    passes.update(store, [r.trace_id for r in results if r.status != "reproduced"], passed)


def _replayed(
    project: Project, store: Store, traces: Sequence[Summary], options: Options, progress: Progress
) -> tuple[list[Result], list[str], dict[str, Any]]:
    """Returns the traces' results, notes for the report, and its fields for a live sweep."""
    given, notes, used = project.config.agent.command, [], {}
    programs = {s.id: shlex.join(program_of(s.command or given)) for s in traces}
    tally = Tally(programs, warm=options.warm)
    with contextlib.closing(_resume(project, store, traces, options, tally)) as kept:
        options = _made_live(store, traces, options, kept.ledger, progress)
        if done := len(tally.results):
            notes.append(f"resumed an interrupted sweep, with {done} of {len(traces)} done")
            progress.say(f"{notes[-1]} (--restart begins again)")

        def keep(outcome: Outcome) -> None:
            kept.add(outcome.result)
            used[outcome.result.trace_id] = outcome.used

        with contextlib.closing(_open_pool(project, store, options)) as pool:
            notes += _work_off(tally, pool, keep, progress)
        notes += [
            f"`{program}` was replayed cold, since {name} behaved differently in a warm sandbox"
            for program, name in tally.contradicted.items()
        ]
        results, live = list(tally.results.values()), _live_fields(options.rules.live)
        if not live:
            _keep_passes(store, results, used)
        kept.finish(keeps_answers=any(r.behaviour in (None, "undecided") for r in results))
    return results, notes, live


def sweep(project: Project, store: Store, options: Options, progress: Progress) -> Sweep:
    started = time.monotonic()
    traces, notes = select(project, store, options.selection)
    results = list(_unchanged(project, store, traces, options)) if options.only_changed else []
    skipped, live = {result.trace_id for result in results}, dict[str, Any]()
    if (due := [summary for summary in traces if summary.id not in skipped]) or not skipped:
        found, more_notes, live = _replayed(project, store, due, options, progress)
        results, notes = results + found, notes + more_notes
    results.sort(key=lambda result: result.trace_id)
    report = report_of(
        results, history.changes_in(store, results), options.rules.code, notes,
        seconds=round(time.monotonic() - started, 3), shard=options.selection.shard,
        git_commit=snapshots.git_commit(project.root), **live,
    )  # fmt: skip
    history.save(store, report)
    return report
