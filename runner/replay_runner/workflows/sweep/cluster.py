"""Runs a sweep's tasks on the workers of a Dask scheduler, which share no disk with us."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from replay_runner.base.config import Project
from replay_runner.base.errors import InputError, MachineError, ReplayError
from replay_runner.engine import pool
from replay_runner.engine.code import Code, WorkingTree
from replay_runner.engine.console import Console
from replay_runner.engine.runner import Runner
from replay_runner.engine.tracing import runner_version
from replay_runner.engine.worker import Worker, WorkerDied
from replay_runner.trace.store import Store
from replay_runner.workflows.sweep import remote_tasks
from replay_runner.workflows.sweep.remote_tasks import RemoteJob, RemoteTask, ShippedCode
from replay_runner.workflows.sweep.trial import Outcome, Rules, Task, failure

_CONNECT_TIMEOUT = 15
_WORKER_TIMEOUT = 300
_IDLE_LIFE = 120
_CODES_KEPT = 8
_QUEUED_PER_THREAD = 3


class _Kept:
    """The warm process that one thread of a Dask worker uses for one sweep."""

    def __init__(self, job: RemoteJob) -> None:
        self.folder = tempfile.TemporaryDirectory(
            prefix="replay-store-", ignore_cleanup_errors=True
        )
        self.worker = Worker(replace(job, folder=self.folder.name))
        self.timer: threading.Timer | None = None


_kept: dict[tuple[str, int], _Kept] = {}


def _try_remotely(
    job: RemoteJob, code: ShippedCode, remote_task: RemoteTask
) -> tuple[Outcome, remote_tasks.Files]:
    if runner_version() != job.version:
        versions = f"replay-runner {runner_version()}, and this machine {job.version}"
        return failure(remote_task.task, f"a Dask worker has {versions}. Install the same."), {}
    key = job.sweep, threading.get_ident()
    kept = _kept.pop(key, None) or _Kept(job)
    if kept.timer:
        kept.timer.cancel()
    try:
        answer: tuple[Outcome, remote_tasks.Files] = kept.worker.do(remote_task, code)
    except WorkerDied as death:
        answer = failure(remote_task.task, pool.explain(death)), {}
    # The client may go without a word.
    kept.timer = threading.Timer(_IDLE_LIFE, _release, [key])
    kept.timer.daemon = True
    _kept[key] = kept
    kept.timer.start()
    return answer


def _release(key: tuple[str, int]) -> None:
    if kept := _kept.pop(key, None):
        kept.worker.close()
        kept.folder.cleanup()  # with what a killed process has left in it


def _release_all(sweep: str) -> None:
    for key in [key for key in _kept if key[0] == sweep]:
        _release(key)


def _same[T](value: T) -> T:
    return value


class ClusterPool:
    def __init__(
        self, project: Project, store: Store, backend_name: str, rules: Rules, address: str
    ) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError(
                "--scheduler needs Dask. Install replay-runner with its `dask` extra."
            ) from None
        self._dask: Any = distributed
        self._store, self._address = store, address
        self._runner, self._tree = Runner(project, store, backend_name), WorkingTree(project, store)
        self._job = RemoteJob(os.urandom(8).hex(), runner_version(), project, backend_name, rules)
        self._read: dict[Hashable, Code] = {}
        self._codes: dict[Hashable, Any] = {}
        self._changed = threading.Event()
        try:
            self._dask.comm.resolve_address(address)  # the client would try a wrong one for long
            self._client = self._dask.Client(
                address, timeout=_CONNECT_TIMEOUT, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise MachineError(
                f"no Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`."
            ) from None

    def _submit(self, task: Task) -> Any:
        recording = self._store.open(task.trace_id)
        runnable = self._runner.runnable(recording, Console())
        if (key := self._tree.key_of(recording)) not in self._codes:
            for old in list(self._codes)[:-_CODES_KEPT]:  # the scheduler holds each one whole
                del self._codes[old], self._read[old]
            # As a task, and not scattered, so that it outlives the worker that held it.
            code = self._read[key] = self._tree(recording)
            self._codes[key] = self._client.submit(_same, ShippedCode.of(code), pure=False)
        code = self._read[key]
        stale = self._tree.as_recorded(recording, code)
        remote_task = RemoteTask.of(task, recording, runnable, code.variables, stale)
        future = self._client.submit(
            _try_remotely, self._job, self._codes[key], remote_task, pure=False
        )
        future.add_done_callback(lambda _: self._changed.set())
        return future

    def _threads(self) -> int:
        try:
            self._client.wait_for_workers(1, timeout=_WORKER_TIMEOUT)
            return int(sum(self._client.nthreads().values()))
        except (OSError, RuntimeError):
            raise MachineError(
                f"the Dask scheduler at {self._address} has no worker, or has gone. "
                "Start them, and the same command resumes this sweep."
            ) from None

    def run(self, tasks: Sequence[Task]) -> Iterator[Outcome]:
        waiting, under_way = list(reversed(tasks)), dict[Any, Task]()
        while waiting or under_way:
            # Traces are sent only a little ahead, so that the scheduler never holds them all.
            room = _QUEUED_PER_THREAD * self._threads()
            while waiting and len(under_way) < room:
                task = waiting.pop()
                try:
                    under_way[self._submit(task)] = task
                except ReplayError as error:
                    yield failure(task, str(error))
            if under_way:
                self._changed.wait(_CONNECT_TIMEOUT)
                self._changed.clear()
            for future in [future for future in under_way if future.done()]:
                yield self._outcome(under_way.pop(future), future)

    def _outcome(self, task: Task, future: Any) -> Outcome:
        try:
            outcome, files = future.result()
        except self._dask.KilledWorker:
            return failure(task, "each Dask worker that tried it died. Check their logs.")
        except Exception as error:
            self._threads()  # raises if it is the scheduler that has gone
            return failure(
                task, f"a Dask worker failed: {error!r}. Check that it has replay-runner."
            )
        remote_tasks.unpack(self._store, outcome.result.replay_id or "", files)
        assert isinstance(outcome, Outcome)
        return outcome

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self._client.run(_release_all, self._job.sweep, on_error="ignore")
        with contextlib.suppress(Exception):
            self._client.close(timeout=_CONNECT_TIMEOUT)
