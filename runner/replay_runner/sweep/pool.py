"""Runs a sweep's tasks on this machine."""

import queue
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from replay_runner.config import Project
from replay_runner.session.rig import Rig
from replay_runner.session.worker import Worker, WorkerDied
from replay_runner.sweep.trial import Outcome, Rules, Task, failure, try_trace
from replay_runner.trace.store import Store


class Pool(Protocol):
    def run(self, tasks: Sequence[Task]) -> Iterator[Outcome]:
        """One outcome for each task, in any order."""

    def close(self) -> None: ...


@dataclass
class _LocalJob:
    project: Project
    store: Path
    backend_name: str
    rules: Rules

    def __enter__(self) -> None:
        self._rig = Rig(self.project, Store(self.store), self.backend_name)

    def __exit__(self, *_: object) -> None:
        self._rig.cool()

    def do(self, task: Task, _: None) -> Outcome:
        return try_trace(self._rig, task, self.rules)


def crashed(task: Task, death: WorkerDied) -> Outcome:
    return failure(
        task, f"the process that replayed it {death}, twice. Check the machine's free memory."
    )


class LocalPool:
    def __init__(
        self, project: Project, store: Store, backend_name: str, rules: Rules, jobs: int
    ) -> None:
        job = _LocalJob(project, store.root, backend_name, rules)
        self._workers = [Worker(job) for _ in range(jobs)]
        self._free: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in self._workers:
            self._free.put(worker)
        self._threads = ThreadPoolExecutor(jobs)

    def _try(self, task: Task) -> Outcome:
        worker = self._free.get()
        try:
            outcome: Outcome = worker.do(task)
            return outcome
        except WorkerDied as death:
            return crashed(task, death)
        finally:
            self._free.put(worker)

    def run(self, tasks: Sequence[Task]) -> Iterator[Outcome]:
        for done in as_completed([self._threads.submit(self._try, task) for task in tasks]):
            yield done.result()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        with ThreadPoolExecutor(len(self._workers)) as closers:
            list(closers.map(Worker.close, self._workers))
