"""Injects each fault at each step in turn."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from replay_mocks.exchange import Model
from replay_runner.base.config import Project
from replay_runner.base.errors import InputError, ReplayError
from replay_runner.calls.call import Calls
from replay_runner.calls.providers import responses_socket
from replay_runner.engine.console import Console
from replay_runner.engine.pool import Pool, RunnerJob
from replay_runner.engine.replay import WhichCode, patience_for, replay_on
from replay_runner.engine.runner import Runner
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store
from replay_runner.verdict.compare import compare
from replay_runner.verdict.report import Report
from replay_runner.workflows.fork import fault_outcome, faults, planning, socket_edits
from replay_runner.workflows.fork.fault_outcome import Conduct, Finding
from replay_runner.workflows.fork.faults import Fault
from replay_runner.workflows.fork.variants import Fork


class Survey(Model):
    trace_id: str
    baseline: Report
    """That of a replay with no fault."""
    counts: dict[Conduct, int]
    results: tuple[Finding, ...]


@dataclass(frozen=True)
class Options:
    steps: Collection[int]
    faults: Collection[Fault]
    reads: Sequence[str]
    code: WhichCode
    backend_name: str | None
    jobs: int | None


@dataclass(frozen=True)
class _Task:
    step: int
    subject: str
    fault: Fault
    call: int | None = None


def _tasks(calls: Calls, options: Options) -> Iterator[_Task]:
    chosen = [fault for fault in faults.FAULTS if fault in options.faults or not options.faults]
    for step, exchange in calls.exchanges.items():
        if step in options.steps or not options.steps:
            call = calls.of(exchange)
            for fault in chosen:
                if faults.applies(fault, exchange, call):
                    yield _Task(step, call.label, fault)
            for number, made in enumerate(responses_socket.calls_in(exchange), 1):
                fitting = (f for f in chosen if f in socket_edits.FAULTS and made.answer_places)
                yield from (_Task(step, call.label, fault, number) for fault in fitting)


def _failure(task: _Task, error: str) -> Finding:
    return Finding(**vars(task), outcome="error", detail=error)


def _inject(
    runner: Runner, task: _Task, *, trace_id: str, options: Options, is_warm: bool
) -> Finding:
    asked = planning.ForkOptions(at=task.step, call=task.call, fault=task.fault)
    try:
        recording = runner.store.open(trace_id)
        calls = Calls(recording, options.reads)
        plan = planning.of_fault(asked, recording, calls)
        if not is_warm:
            runner.discard_sandbox()
        forked = replay_on(
            runner, recording, Console(), code=options.code, may_fork=is_warm,
            patience=patience_for(recording), variant=lambda: Fork(plan),
        )  # fmt: skip
        return fault_outcome.outcome_of(
            calls, forked, compare(recording, forked), task.step, task.fault, task.call
        )
    except (ReplayError, OSError) as error:
        return _failure(task, str(error))


def _baseline(runner: Runner, recording: Trace, code: WhichCode) -> tuple[Report, bool]:
    """A replay with no fault, and whether a warm one agrees with it."""
    replay = partial(replay_on, runner, recording, code=code, patience=patience_for(recording))

    def places(report: Report) -> list[tuple[int, str, str]]:
        return [(d.step, d.kind, d.path) for d in report.divergences]

    cold, warm = (compare(recording, replay(Console(), may_fork=may)) for may in (False, True))
    return cold, places(cold) == places(warm)


def survey(
    project: Project,
    store: Store,
    recording: Trace,
    options: Options,
    say: Callable[[str], None],
) -> Survey:
    name, tasks = recording.id, list(_tasks(Calls(recording), options))
    unfit = set(options.steps) - {task.step for task in tasks}
    if unfit or not tasks:
        where = f"step {min(unfit)}" if unfit else "any step"
        raise InputError(
            f"no such fault can happen at {where} of {name}. `replay show {name}` lists its calls."
        )
    with Runner(project, store, options.backend_name) as runner:
        baseline, is_warm = _baseline(runner, recording, options.code)
    work = partial(_inject, trace_id=name, options=options, is_warm=is_warm)
    job = RunnerJob(project, store, options.backend_name, work)
    findings = []
    with contextlib.closing(Pool(job, _failure, options.jobs)) as pool:
        for found in pool.run(tasks):
            findings.append(found)
            say(f"[{len(findings)}/{len(tasks)}] {found.place}, {found.fault}: {found.outcome}")
    findings.sort(key=lambda found: (found.step, found.call or 0, faults.FAULTS.index(found.fault)))
    counts = Counter(found.outcome for found in findings)
    return Survey(trace_id=name, baseline=baseline, counts=counts, results=tuple(findings))
