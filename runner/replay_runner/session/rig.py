"""What replays run on. It keeps the sandbox, and all else that one replay can leave to the next."""

import contextlib
import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from replay_runner.config import Project
from replay_runner.errors import InputError, MachineError
from replay_runner.sandbox import backend as backends
from replay_runner.sandbox.layout import Layout
from replay_runner.sandbox.spec import RunSpec, Start
from replay_runner.session import foreign
from replay_runner.session.code import Code, CodeSource, WorkingTree
from replay_runner.session.console import Console
from replay_runner.session.setting import Setting, kind_of
from replay_runner.session.stage import Stage
from replay_runner.session.templates import Templates
from replay_runner.trace.events import FileChange, Run
from replay_runner.trace.reader import Trace
from replay_runner.trace.snapshot import Content, Item, Objects, SnapshotError, parse_manifest
from replay_runner.trace.store import Store
from replay_runner.workspace import restore
from replay_runner.workspace.private import PrivateWorkspace


class Spoiled(MachineError):
    """A warm replay cannot be trusted, and must be made again."""


@dataclass(frozen=True)
class Snapshot:
    manifest: bytes
    items: Sequence[Item]
    objects: Objects


class Rig:
    def __init__(
        self,
        project: Project,
        store: Store,
        backend_name: str | None = None,
        source: CodeSource | None = None,
        *,
        forwarding: bool = False,
    ) -> None:
        """Only a live fork has a forwarder."""
        self._forwarding = forwarding
        self.project, self.store, self.backend_name = project, store, backend_name
        self.source = source or WorkingTree(project, store)
        self.templates = Templates()
        self._settings: dict[Hashable, Setting] = {}
        self._saved: tuple[Sequence[Content], Hashable, Snapshot] | None = None
        self._stage: Stage | None = None
        self._setting: Setting | None = None
        self._resets = 0

    def __enter__(self) -> "Rig":
        return self

    def __exit__(self, *_: object) -> None:
        self.cool()

    def cool(self) -> None:
        """The next replay gets a new sandbox and gateway."""
        stage, self._stage, self._setting = self._stage, None, None
        self.templates.forget_loaded()
        if stage:
            stage.close()

    def prepare(self) -> Stage:
        """Call it early: the gateway then loads while the caller does other work."""
        self._stage = self._stage or Stage(forwarding=self._forwarding)
        return self._stage

    @property
    def stage(self) -> Stage:
        return self.prepare()

    def runnable(self, recording: Trace, console: Console, command: Sequence[str] = ()) -> Trace:
        return foreign.as_runnable(self.project, self.store, recording, command, self.backend_name)

    @property
    def is_used(self) -> bool:
        """Whether the last replay was not the first in its sandbox."""
        return self._resets > 0

    def set_up(self, run: Run, *, is_current: bool) -> Setting:
        """Leaves a stage that fits the run, with nothing on it of an earlier one."""
        key = kind_of(run), is_current
        if key not in self._settings:
            self._settings[key] = Setting.find(
                self.project, self.store.root, run, self.backend_name, is_current=is_current
            )
        setting = self._settings[key]
        # The init cannot clean up after tool containers, which share its network.
        fits = setting == self._setting and not self.project.config.tools.containers
        if self._setting and not (fits and self._reset()):
            self.cool()
        if not self._setting:
            self.backend = backends.choose(setting.backend_name, needs_image=False)
            exclude = self.project.config.sandbox.exclude
            self.workspace = PrivateWorkspace(
                self.stage.private_workspace, exclude, setting.mount_points
            )
            self._setting, self._resets = setting, 0
        return setting

    def _reset(self) -> bool:
        stage, self._resets = self.stage, self._resets + 1
        return bool(stage.layout) and stage.complete(stage.reset()) and self.workspace.is_intact()

    def snapshot_of(self, code: Code, recording: Trace, objects: Objects) -> Snapshot:
        """The code, with the files that the recorded run changed put back, saved into `objects`."""
        changed = {change.path for change in recording.of_type(FileChange)}
        put_back = [item for item in recording.snapshot if item.path in changed]
        present = {item.path for item, _ in code.contents if item.path in changed}
        key = frozenset(put_back), frozenset(present)
        if self._saved and self._saved[0] is code.contents and self._saved[1] == key:
            with contextlib.suppress(SnapshotError):  # the trace that held them may be gone
                objects.share(self._saved[2].objects, self._saved[2].items)
                return Snapshot(self._saved[2].manifest, self._saved[2].items, objects)
        earlier = recording.files() if put_back else ()
        manifest = objects.save(restore.as_before_the_run(code.contents, earlier, changed))
        self._saved = code.contents, key, Snapshot(manifest, parse_manifest(manifest), objects)
        return self._saved[2]

    def fill_workspace(self, snapshot: Snapshot, run: Run) -> None:
        if not Path(run.cwd).is_relative_to(run.workspace):
            raise InputError(f"the trace's working folder {run.cwd} is outside its workspace.")
        cwd = os.path.relpath(run.cwd, run.workspace)
        self.workspace.fill(snapshot.items, snapshot.objects.contents, cwd)

    def afresh(self, spec: RunSpec) -> RunSpec:
        self.templates.forget_loaded()  # the init ends it when it starts another process
        return spec

    def forked(self, spec: RunSpec, layout: Layout, snapshot: Snapshot, run: Run) -> RunSpec:
        """Loads a template if one is due. Where none is safe, the spec stays as it is."""

        async def load() -> None:
            async with self.stage.open(self.backend, layout):
                await self.templates.load(self.stage, spec)

        self.templates.consider(spec, snapshot.items, layout)
        while self.templates.must_load:
            self.stage.complete(load())
            if not self._reset():
                self.templates.give_up("a library changes the sandbox as it is imported")
                raise Spoiled(self.templates.obstacle)
            self.fill_workspace(snapshot, run)
        return self.afresh(spec) if self.templates.obstacle else self.templates.fork_of(spec)

    async def check_fork(self, spec: RunSpec) -> None:
        """After its run."""
        stage = self.stage
        if spec.start == Start.FROM_TEMPLATE and not await stage.unless_failed(
            self.templates.was_faithful(stage.sandbox)
        ):
            stage.has_started = False  # so that its trace is not kept
            raise Spoiled("the agent set a variable that its libraries had read already")
