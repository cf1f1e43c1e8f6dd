"""What replays run on. It keeps the sandbox, and all else that one replay can leave to the next."""

import contextlib
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from replay_runner.base.config import Project
from replay_runner.base.errors import InputError, MachineError
from replay_runner.engine import foreign
from replay_runner.engine import sandbox_spec as settings
from replay_runner.engine.code import Code, CodeSource, WorkingTree
from replay_runner.engine.console import Console
from replay_runner.engine.outputs import Outputs
from replay_runner.engine.private_files import PrivateFiles
from replay_runner.engine.replaying.files import StartingFiles
from replay_runner.engine.sandbox_session import SandboxSession
from replay_runner.engine.sandbox_spec import Found, Needs, SandboxSpec
from replay_runner.engine.templates import Templates
from replay_runner.sandbox import backends
from replay_runner.sandbox.git import restore as git
from replay_runner.sandbox.spec import RunSpec, Start
from replay_runner.sandbox.workspace import restore
from replay_runner.sandbox.workspace.seen import Seen, is_within
from replay_runner.trace.events import Run
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction.stand_ins import StandIns
from replay_runner.trace.snapshot import Content, Item, Objects, SnapshotError
from replay_runner.trace.store import Store


class WarmStartUnsafe(MachineError):
    """A warm replay cannot be trusted, and must be made again."""


@dataclass(frozen=True)
class Snapshot:
    manifest: bytes
    items: Sequence[Item]
    objects: Objects


class Runner:
    """Holds the sandbox, the code and the templates that replays share."""

    def __init__(
        self,
        project: Project,
        store: Store,
        backend_name: str | None = None,
        source: CodeSource | None = None,
        *,
        forwarding: bool = False,
        notes_inputs: bool = False,
    ) -> None:
        """`forwarding` starts a forwarder, which only a live fork or sweep has."""
        self._forwarding, self.notes_inputs, self.began_ns = (
            forwarding,
            notes_inputs,
            time.time_ns(),
        )
        self.project, self.store, self.backend_name = project, store, backend_name
        self.source = source or WorkingTree(project, store)
        self.templates, self._outputs = Templates(), Outputs(store)
        self._settings: dict[Hashable, Found] = {}
        self._saved: tuple[Sequence[Content], Hashable, Snapshot] | None = None
        self._session: SandboxSession | None = None
        self._sandbox_spec: SandboxSpec | None = None
        self._resets = 0
        self.needs_every_file = False
        """Whether an agent may have needed a folder that its recording never came near."""

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self.discard_sandbox()

    def discard_sandbox(self) -> None:
        """Closes the session, so that the next replay gets a new sandbox and proxy."""
        session, self._session, self._sandbox_spec = self._session, None, None
        self.templates.forget_loaded()
        if session:
            session.close()

    def prepare(self) -> SandboxSession:
        """Returns the session, made if need be. Call it early, so that the proxy loads meanwhile."""
        self._session = self._session or SandboxSession(forwarding=self._forwarding)
        return self._session

    @property
    def session(self) -> SandboxSession:
        return self.prepare()

    def runnable(self, recording: Trace, console: Console, command: Sequence[str] = ()) -> Trace:
        return foreign.as_runnable(self.project, self.store, recording, command, self.backend_name)

    @property
    def sandbox_spec(self) -> SandboxSpec | None:
        return self._sandbox_spec

    @property
    def is_used(self) -> bool:
        """Whether the last replay was not the first in its sandbox."""
        return self._resets > 0

    def set_up(self, recording: Trace, seen: Seen, *, is_current: bool) -> Found:
        """Leaves a session that fits the run, with nothing on it of an earlier one."""
        needs = Needs.of(recording, seen, self.project.root)
        if (key := (needs, is_current)) not in self._settings:
            self._settings[key] = settings.find(
                self.project, self.store.root, recording.run, needs, self.backend_name,
                is_current=is_current,
            )  # fmt: skip
        sandbox_spec = self._settings[key].sandbox_spec
        # The init cannot clean up after tool containers, which share its network.
        fits = sandbox_spec == self._sandbox_spec and not self.project.config.tools.containers
        if self._sandbox_spec and not (fits and self._reset()):
            self.discard_sandbox()
        if not self._sandbox_spec:
            self.backend = backends.choose(sandbox_spec.backend_name, needs_image=False)
            copy, exclude = self.session.private_workspace, self.project.config.sandbox.exclude
            self.layout = sandbox_spec.layout_on(self.session.run_folder, copy)
            self.files = PrivateFiles(
                copy,
                exclude,
                self.layout,
                sandbox_spec.workspace,
                sandbox_spec.private,
                sandbox_spec.copies,
            )
            self._sandbox_spec, self._resets = sandbox_spec, 0
        return self._settings[key]

    def _reset(self) -> bool:
        session, self._resets = self.session, self._resets + 1
        return bool(session.layout) and session.complete(session.reset()) and self.files.is_intact()

    def snapshot_of(self, code: Code, recording: Trace, objects: Objects) -> Snapshot:
        """Saves the code into `objects`, with what the recorded run changed or used beside it put back."""
        changed = self._outputs.not_edited(recording, code)
        present = {item.path for item, _ in code.contents}
        changed |= {i.path for i in recording.snapshot if i.on_use and i.path not in present}
        put_back = [item for item in recording.snapshot if item.path in changed]
        key = frozenset(put_back), frozenset(present & changed)
        if self._saved and self._saved[0] is code.contents and self._saved[1] == key:
            with contextlib.suppress(SnapshotError):  # the trace that held them may be gone
                objects.share(self._saved[2].objects, self._saved[2].items)
                return Snapshot(self._saved[2].manifest, self._saved[2].items, objects)
        earlier = recording.objects.contents(put_back)
        manifest = objects.save(restore.as_before_the_run(code.contents, earlier, changed))
        self._saved = code.contents, key, Snapshot(manifest, objects.items_of(manifest), objects)
        return self._saved[2]

    def fill_files(
        self, start: StartingFiles, objects: Objects, run: Run, stand_ins: StandIns
    ) -> list[str]:
        """Returns what a repository lacks, though the agent may not need it."""
        if not Path(run.cwd).is_relative_to(run.workspace):
            raise InputError(f"the trace's working folder {run.cwd} is outside its workspace.")
        # An editable install, or a script's first line, names this clone by its own path.
        here = str(self.project.root)
        is_apart = not (is_within(here, run.workspace) or is_within(run.workspace, here))
        links = {here: run.workspace} if is_apart else {}
        items = {stand_ins.text(path): item for path, item in start.items.items()}
        self.files.fill(items, objects, run.cwd, links, stand_ins.file)
        return [
            note
            for repository in run.repositories
            if self.files.holds(repository.common_folder)
            for note in git.restore(
                repository, self.files.on_host, self.project.root, start.as_recorded, stand_ins.data
            )
        ]

    def afresh(self, spec: RunSpec) -> RunSpec:
        self.templates.forget_loaded()  # the init ends it when it starts another process
        return spec

    def forked(self, spec: RunSpec, items: Sequence[Item], refill: Callable[[], object]) -> RunSpec:
        """Loads a template if one is due. Where none is safe, the spec stays as it is."""

        async def load() -> None:
            async with self.session.open(self.backend, self.layout):
                await self.templates.load(self.session, spec)

        self.templates.consider(spec, items, self.layout)
        while self.templates.must_load:
            self.session.complete(load())
            if not self._reset():
                self.templates.give_up("a library changes the sandbox as it is imported")
                raise WarmStartUnsafe(self.templates.obstacle)
            refill()
        return self.afresh(spec) if self.templates.obstacle else self.templates.fork_of(spec)

    async def check_fork(self, spec: RunSpec) -> None:
        """Raises WarmStartUnsafe if the forked run that has just ended was not faithful."""
        session = self.session
        if spec.start == Start.FROM_TEMPLATE and not await session.unless_failed(
            self.templates.was_faithful(session.sandbox)
        ):
            session.has_started = False  # so that its trace is not kept
            raise WarmStartUnsafe("the agent set a variable that its libraries had read already")
