"""Shares tasks among worker processes on this machine, each with a runner of its own."""

import os
import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass

from replay_runner.base.config import Project
from replay_runner.engine.runner import Runner
from replay_runner.engine.worker import Worker, WorkerDied
from replay_runner.trace.store import Store


@dataclass
class RunnerJob[T, R]:
    """A job with its own runner. It is pickled, so `work` is a module's function or a partial of one."""

    project: Project
    store: Store
    backend_name: str | None
    work: Callable[[Runner, T], R]
    forwarding: bool = False
    notes_inputs: bool = False

    def __enter__(self) -> None:
        self._runner = Runner(
            self.project,
            self.store,
            self.backend_name,
            forwarding=self.forwarding,
            notes_inputs=self.notes_inputs,
        )

    def __exit__(self, *_: object) -> None:
        self._runner.discard_sandbox()

    def do(self, task: T, _: None) -> R:
        return self.work(self._runner, task)


class Pool[T, R]:
    def __init__(
        self, job: RunnerJob[T, R], failure: Callable[[T, str], R], size: int | None
    ) -> None:
        """`failure` makes the result of a task that ended its worker. A worker starts when needed."""
        self._failure = failure
        self._workers = [Worker(job) for _ in range(size or os.process_cpu_count() or 1)]
        self._threads = ThreadPoolExecutor(len(self._workers))
        self._free: queue.LifoQueue[Worker] = queue.LifoQueue()  # a running one before a new one
        for worker in self._workers:
            self._free.put(worker)

    def _try(self, task: T) -> R:
        worker = self._free.get()
        try:
            result: R = worker.do(task)
            return result
        except WorkerDied as death:
            return self._failure(task, explain(death))
        finally:
            self._free.put(worker)

    def run(self, tasks: Iterable[T]) -> Iterator[R]:
        """Yields one result for each task, in any order."""
        for done in as_completed([self._threads.submit(self._try, task) for task in tasks]):
            yield done.result()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        with ThreadPoolExecutor(len(self._workers)) as closers:
            list(closers.map(Worker.close, self._workers))


def explain(death: WorkerDied) -> str:
    return f"the process that replayed it {death}, twice. Check the machine's free memory."
