"""Injects each fault at each step in turn."""

import contextlib
import os
import queue
from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from replay_mocks.exchange import Model
from replay_runner.compare.report import Report
from replay_runner.compare.verdict import compare
from replay_runner.config import Project
from replay_runner.errors import InputError, ReplayError
from replay_runner.fork import conduct, faults
from replay_runner.fork.conduct import Conduct, Finding
from replay_runner.fork.faults import Fault
from replay_runner.fork.planning import fault_edit
from replay_runner.fork.steps import Calls
from replay_runner.fork.variants import Fork, Plan
from replay_runner.session.console import Console
from replay_runner.session.replay import WhichCode, patience_for, replay_on
from replay_runner.session.rig import Rig
from replay_runner.session.worker import Worker, WorkerDied
from replay_runner.trace.events import Variation
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store

type _Task = tuple[int, Fault]


class Survey(Model):
    trace_id: str
    baseline: Report
    """That of a replay with no fault."""
    counts: dict[Conduct, int]
    results: tuple[Finding, ...]


@dataclass
class _Job:
    project: Project
    store: Path
    trace_id: str
    backend_name: str | None
    code: WhichCode
    is_warm: bool = True

    def __enter__(self) -> None:
        self._rig = Rig(self.project, Store(self.store), self.backend_name)
        self._recording = self._rig.store.open(self.trace_id)
        self._calls = Calls(self._recording)

    def __exit__(self, *_: object) -> None:
        self._rig.cool()

    def do(self, task: _Task, _: None) -> Finding:
        try:
            return self._inject(*task)
        except (ReplayError, OSError) as error:
            return _failure(self._calls, task, str(error))

    def _inject(self, at: int, fault: Fault) -> Finding:
        calls, recording = self._calls, self._recording
        variation = Variation(at=at, factor="fault", description=faults.WORDS[fault])
        plan = Plan(calls, variation, fault_edit(fault, calls), repeats_writes=True)
        if not self.is_warm:
            self._rig.cool()
        forked = replay_on(
            self._rig, recording, Console(), code=self.code, may_fork=self.is_warm,
            patience=patience_for(recording), variant=lambda: Fork(plan),
        )  # fmt: skip
        return conduct.judge(calls, forked, compare(recording, forked), at, fault)


def _failure(calls: Calls, task: _Task, error: str) -> Finding:
    subject = calls.of(calls.exchanges[task[0]]).label
    return Finding(step=task[0], subject=subject, fault=task[1], outcome="error", detail=error)


def _ways(report: Report) -> list[tuple[int, str, str]]:
    return [(d.step, d.kind, d.path) for d in report.divergences]


def _baseline(job: _Job, recording: Trace) -> tuple[Report, bool]:
    """A replay with no fault, and whether a warm one agrees with it."""
    with Rig(job.project, Store(job.store), job.backend_name) as rig:
        cold, warm = (
            compare(
                recording, replay_on(rig, recording, Console(), code=job.code, may_fork=may_fork)
            )
            for may_fork in (False, True)
        )
    return cold, _ways(cold) == _ways(warm)


def survey(
    project: Project, store: Store, recording: Trace, *, steps: Collection[int],
    chosen: Collection[Fault], code: WhichCode, backend_name: str | None, jobs: int | None,
    on_finding: Callable[[Finding, int], None],
) -> Survey:  # fmt: skip
    calls = Calls(recording)
    tasks = [
        (step, fault)
        for step, exchange in calls.exchanges.items()
        if not steps or step in steps
        for call in [calls.of(exchange)]
        for fault in faults.FAULTS
        if (not chosen or fault in chosen) and faults.applies(fault, exchange, call)
    ]
    if not tasks or (unfit := set(steps) - {step for step, _ in tasks}):
        where = (
            f"step {min(unfit)} of {recording.id}"
            if tasks
            else f"what was chosen of {recording.id}"
        )
        raise InputError(
            f"no such fault can happen at {where}. `replay show {recording.id}` lists its calls."
        )
    job = _Job(project, store.root, recording.id, backend_name, code)
    baseline, is_warm = _baseline(job, recording)
    free: queue.SimpleQueue[Worker] = queue.SimpleQueue()

    def run(task: _Task) -> Finding:
        worker = free.get()
        try:
            finding: Finding = worker.do(task)
        except WorkerDied as death:
            finding = _failure(calls, task, f"the process that replayed it {death}")
        free.put(worker)
        return finding

    number = min(jobs or os.process_cpu_count() or 1, len(tasks))
    findings = []
    with ThreadPoolExecutor(number) as threads, contextlib.ExitStack() as workers:
        for _ in range(number):
            free.put(
                workers.enter_context(contextlib.closing(Worker(replace(job, is_warm=is_warm))))
            )
        for finding in threads.map(run, tasks):
            findings.append(finding)
            on_finding(finding, len(tasks))
    counts = Counter(finding.outcome for finding in findings)
    return Survey(trace_id=recording.id, baseline=baseline, counts=counts, results=tuple(findings))
