"""Replays and forks that the page or an assistant asked for. Each is our own command in a child process."""

import asyncio
import contextlib
import json
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Sequence
from dataclasses import dataclass, field

from replay_runner.base.errors import InputError
from replay_runner.base.locations import SAVED_FOLDER, find_root
from replay_runner.formats.saved.names import Names
from replay_runner.player.web import NotFound
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store
from replay_runner.views import Document

_MOST_AT_ONCE = 4
_LOG_KEPT = 4000
_GRACE = 10


@dataclass
class _Job:
    command: str
    trace_id: str
    steps: int
    earlier_ids: set[str]
    process: Process
    log: bytes = b""
    replay_id: str | None = None
    report: Document | None = None
    is_cancelled: bool = False
    task: asyncio.Task[None] = field(init=False)

    async def follow(self) -> None:
        assert self.process.stdout and self.process.stderr
        output = asyncio.create_task(self.process.stdout.read())
        while data := await self.process.stderr.read(_LOG_KEPT):
            self.log = (self.log + data)[-_LOG_KEPT:]
        printed, status = await output, await self.process.wait()
        try:
            self.report = json.loads(printed)
        except ValueError:
            problem = (
                f"`replay {self.command}` ended with status {status} and no report. "
                "Run it in a terminal."
            )
            self.report = {"verdict": "error", "error": problem}

    def interrupt(self) -> None:
        if self.report is None and not self.is_cancelled:
            self.is_cancelled = True
            with contextlib.suppress(ProcessLookupError):
                self.process.send_signal(signal.SIGINT)


class Jobs:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._jobs: list[_Job] = []

    async def start(self, command: str, trace: Trace, flags: Sequence[str]) -> Document:
        if sum(job.report is None for job in self._jobs) >= _MOST_AT_ONCE:
            raise InputError(f"{_MOST_AT_ONCE} replays are running already. Wait for one to end.")
        earlier_ids = set(self._store.ids())
        # To a command, a name means the baseline that has it now, which may be a successor.
        is_saved = (find_root() / SAVED_FOLDER / f"{trace.id}.yaml").is_file()
        is_a_name = is_saved or Names(find_root(), self._store).successor_of(trace.id)
        name = f"{trace.id}.1" if is_a_name else trace.id
        # -P keeps the project's own modules from standing in for ours.
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-m", "replay_runner", command, "--json", *flags, "--", name,
            stdin=DEVNULL, stdout=PIPE, stderr=PIPE, start_new_session=True,
            env=os.environ | {"REPLAY_STORE": str(self._store.root.absolute())},
        )  # fmt: skip
        job = _Job(command, trace.id, trace.step_count, earlier_ids, process)
        job.task = asyncio.create_task(job.follow())
        self._jobs.append(job)
        return self.document(len(self._jobs))

    def _job(self, number: int) -> _Job:
        if not 1 <= number <= len(self._jobs):
            raise NotFound(f"there is no job {number}. Jobs end with `replay ui`; start it again.")
        return self._jobs[number - 1]

    def _steps_done(self, job: _Job) -> int:
        """Counts the steps in the trace that the child writes, since it says nothing until it ends."""
        taken = job.earlier_ids | {other.replay_id for other in self._jobs}
        candidates = [job.replay_id] if job.replay_id else sorted(set(self._store.ids()) - taken)
        for trace_id in candidates:
            with contextlib.suppress(InputError):
                trace = self._store.open(trace_id)
                if trace.run.parent == job.trace_id:
                    job.replay_id = trace_id
                    return trace.step_count
        return 0

    def document(self, number: int) -> Document:
        job = self._job(number)
        state = "running" if job.report is None else "cancelled" if job.is_cancelled else "done"
        return {
            "id": number,
            "trace_id": job.trace_id,
            "state": state,
            "steps": job.steps,
            "steps_done": self._steps_done(job),
            "log": job.log.decode(errors="replace"),
            "report": job.report,
        }

    async def report(self, number: int) -> Document:
        """Waits for a job's report. The job is stopped if the caller gives up."""
        job = self._job(number)
        try:
            await asyncio.shield(job.task)
        finally:
            job.interrupt()
        assert job.report is not None
        return job.report

    def cancel(self, number: int) -> None:
        self._job(number).interrupt()

    async def close(self) -> None:
        for job in self._jobs:
            job.interrupt()
        for job in self._jobs:
            if (await asyncio.wait([job.task], timeout=_GRACE))[1]:
                job.process.kill()
