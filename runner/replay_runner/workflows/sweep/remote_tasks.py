"""What travels to another machine for a replay, and what that machine does with it."""

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from replay_mocks.exchange import Body
from replay_runner.base.config import Project
from replay_runner.base.errors import MachineError
from replay_runner.engine import redactors, snapshots
from replay_runner.engine.callers_variables import CallersVariables
from replay_runner.engine.code import Code
from replay_runner.engine.console import Console
from replay_runner.engine.runner import Runner
from replay_runner.trace import trials
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction.stand_ins import shapes_in
from replay_runner.trace.seed_and_salt import salt_of, seed_of
from replay_runner.trace.snapshot import Content
from replay_runner.trace.store import Store
from replay_runner.workflows.sweep.trial import Outcome, Rules, Task, try_trace

type Files = dict[str, bytes]

_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


def _pack(folder: Path) -> Files:
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def unpack(store: Store, trace_id: str, files: Files) -> None:
    if not files:
        return
    if "/" in trace_id or not all(map(_NAME.fullmatch, (trace_id, *files))):
        raise MachineError("a trace arrived with a file name that no trace has.")
    with trials.beside(store) as staging:  # should we be killed, `gc` and `erase` know this place
        for name, data in files.items():
            path = staging.folder(trace_id) / name
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_bytes(data)
        store.adopt(staging.folder(trace_id), trace_id)


@dataclass(frozen=True, eq=False)
class ShippedCode:
    """The redacted working tree. The secrets that were taken out of it stay at home."""

    name: str
    contents: Sequence[Content]
    notes: dict[str, str]
    shapes: dict[bytes, str]
    git_commit: str

    @classmethod
    def of(cls, code: Code) -> "ShippedCode":
        name, vault = os.urandom(8).hex(), code.redactor.vault
        return cls(name, code.contents, vault.notes, shapes_in(vault), code.git_commit)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ShippedCode) and other.name == self.name


@dataclass(frozen=True)
class RemoteTask:
    task: Task
    files: Files
    launch: dict[str, Any]
    """How the agent is started, where the trace does not say so itself."""
    as_recorded: Sequence[str] = ()
    """The inputs that have changed at home, and that the replay gets as they were."""

    @classmethod
    def of(
        cls,
        task: Task,
        recording: Trace,
        runnable: Trace,
        variables: CallersVariables,
        as_recorded: Sequence[str] = (),
    ) -> "RemoteTask":
        launch = {name: v for name, v in runnable.run if v is not getattr(recording.run, name)}
        launch["environment"] = variables.over(runnable)  # the caller's other ones stay at home
        # The other machine need not have the key.
        opened = {"seed": seed_of(runnable).value, "secret_salt": salt_of(runnable).value}
        launch |= {name: Body(value) for name, value in opened.items() if value}
        return cls(task, _pack(recording.folder), launch, as_recorded)


class _RemoteRunner(Runner):
    launch: dict[str, Any]

    def runnable(self, recording: Trace, console: Console, command: Sequence[str] = ()) -> Trace:
        """Returns the recording with the launch that the sender decided on."""
        runnable = copy(recording)
        runnable.run = recording.run.model_copy(update=self.launch)
        return runnable


@dataclass
class RemoteJob:
    sweep: str
    version: str
    project: Project
    backend_name: str
    rules: Rules
    folder: str = ""
    """For its store. The Dask worker and its child both remove it, since either may be killed."""

    def __enter__(self) -> None:
        os.makedirs(self.folder, mode=0o700, exist_ok=True)  # an earlier child may have removed it
        self._store = Store(Path(tempfile.mkdtemp(dir=self.folder)))
        self._runner = _RemoteRunner(self.project, self._store, self.backend_name, self._code_for)

    def __exit__(self, *_: object) -> None:
        self._runner.discard_sandbox()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _code_for(self, recording: Trace) -> Code:
        redactor = redactors.for_replay(recording, self.project.config.redact)
        redactor.vault.notes |= self._code.notes
        redactor.vault.shapes |= self._code.shapes
        redactor.words = snapshots.words_of(self._code.contents, self.project.root)
        redactor.learn_variables(os.environ.items())
        return Code(self._code.contents, redactor, self._code.git_commit, self._as_recorded)

    def do(self, remote_task: RemoteTask, code: ShippedCode) -> tuple[Outcome, Files]:
        """Replays a shipped trace. Only a replay that diverged is sent back, as no other is looked at."""
        self._code, self._runner.launch = code, remote_task.launch
        self._as_recorded = remote_task.as_recorded
        unpack(self._store, remote_task.task.trace_id, remote_task.files)
        outcome = try_trace(self._runner, remote_task.task, self.rules)
        result, files = outcome.result, {}
        if result.divergences and result.replay_id:
            files = _pack(self._store.folder(result.replay_id))
        else:
            result = result.model_copy(update={"replay_id": None})
        shutil.rmtree(self._store.root / "traces")
        return replace(outcome, result=result), files
