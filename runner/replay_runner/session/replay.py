"""A recorded run, run again with no way out."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal

from replay_mocks.exchange import Body
from replay_mocks.matching.judge import Judge
from replay_runner.compare.facts import facts_of
from replay_runner.config import Project
from replay_runner.sandbox.layout import Layout
from replay_runner.sandbox.spec import RunSpec, Start
from replay_runner.session import environment, mounts, streams
from replay_runner.session.code import Code, redactor_for
from replay_runner.session.console import Console
from replay_runner.session.log import RunLog
from replay_runner.session.replaying import tool_containers
from replay_runner.session.replaying.caller import Caller
from replay_runner.session.replaying.input import give_input
from replay_runner.session.replaying.replayer import Replayer
from replay_runner.session.replaying.variant import Variant
from replay_runner.session.rig import Rig, Snapshot, Spoiled
from replay_runner.session.setting import Setting
from replay_runner.session.tracing import runner_version, tracing
from replay_runner.trace.events import Exit, Run
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store
from replay_runner.trace.writer import TraceWriter
from replay_runner.workspace import quota

type WhichCode = Literal["recorded", "current"]

_LEAST_PATIENCE = 120
_PATIENCE_FACTOR = 3


def patience_for(recording: Trace) -> float:
    """The real seconds after which one replay of many is taken to hang."""
    return max(_LEAST_PATIENCE, _PATIENCE_FACTOR * (recording.exit.at if recording.exit else 0))


def replay(
    project: Project,
    store: Store,
    recording: Trace,
    console: Console,
    *,
    code: WhichCode = "recorded",
    backend_name: str | None = None,
    real_time: bool = False,
    command: Sequence[str] = (),
) -> Trace:
    """In a sandbox of its own. Returns the replay's trace."""
    with Rig(project, store, backend_name) as rig:
        return replay_on(rig, recording, console, code=code, real_time=real_time, command=command)


def replay_on(
    rig: Rig,
    recording: Trace,
    console: Console,
    *,
    code: WhichCode = "recorded",
    real_time: bool = False,
    command: Sequence[str] = (),
    may_fork: bool = False,
    patience: float = math.inf,
    variant: Callable[[], Variant] = Variant,
) -> Trace:
    """`patience` limits the run in real seconds, however little of its own time has passed."""
    rig.prepare()
    recording = rig.runnable(recording, console, command)
    recording.verify()
    code = "current" if recording.run.source or "code" in recording.run.lacks else code
    while True:
        try:
            return _Replay(rig, recording, console, code, real_time).run(
                may_fork, patience, variant()
            )
        except Spoiled:  # each makes the rig more careful, until it no longer forks
            rig.cool()
        except BaseException:
            rig.cool()
            raise


class _Replay:
    def __init__(
        self, rig: Rig, recording: Trace, console: Console, code: WhichCode, real_time: bool
    ) -> None:
        self._rig, self._recording, self._console = rig, recording, console
        self._code, self._real_time = code, real_time
        self._config = rig.project.config

    def run(self, may_fork: bool, patience: float, variant: Variant) -> Trace:
        rig, recording = self._rig, self._recording
        setting = rig.set_up(recording.run, is_current=self._code == "current")
        layout = setting.layout_on(rig.stage)
        current = rig.source(recording) if self._code == "current" else None
        redactor = current.redactor if current else redactor_for(recording)
        writer = rig.store.create()
        with tracing(rig.store, writer, redactor, rig.stage) as log:
            snapshot = self._snapshot(current, writer)
            run = variant.describe(self._describe(setting, snapshot, current), redactor)
            rig.fill_workspace(snapshot, run)
            spec = RunSpec(
                run.command, environment.in_sandbox(run.environment, bytecode=bool(setting.bytecode)),
                run.workspace, run.cwd, run.seed.read(), run.clock_start, run.umask,
                entropy_scheme=run.entropy_scheme, readings=run.readings.read(),
                streams=streams.numbers_for_init(run.streams),
                terminal_modes=streams.modes_for_init(run.streams),
            )  # fmt: skip
            spec = rig.forked(spec, layout, snapshot, run) if may_fork else rig.afresh(spec)
            log.assume_scrubbed()
            log.append(run.model_copy(update={"forked": spec.start == Start.FROM_TEMPLATE}))
            self._console.say(
                f"replaying {recording.id} on the {run.backend} backend, with the {run.code} code"
            )

            replayed = facts_of(recording, lambda: snapshot.objects.contents(snapshot.items))
            judge = Judge(run.rules, facts_of(recording), replayed)
            replayer = Replayer(
                log, self._console.output, lambda: rig.stage.stop_agent("end"), recording, judge,
                self._config.tools, variant, real_time=self._real_time,
            )  # fmt: skip
            caller = Caller(recording, replayer, judge)
            ended = rig.stage.complete(
                self._play(layout, spec, run.limits.timeout, patience, replayer, caller)
            )
            self._note_effects(log, setting, judge)
            log.exit(ended)
            is_as_recorded = log.stderr_tail in recording.stream_bytes("stderr")
            if not (layout.image or is_as_recorded) and (
                hint := mounts.hint(log.stderr_tail, layout)
            ):
                self._console.say(redactor.text(hint))
        if ended.stopped_by == "interrupt":
            raise KeyboardInterrupt
        return Trace(writer.folder)

    def _snapshot(self, current: Code | None, writer: TraceWriter) -> Snapshot:
        recording = self._recording
        if current:
            return self._rig.snapshot_of(current, recording, writer.objects)
        writer.objects.share(recording.objects, recording.snapshot)
        return Snapshot(recording.run.snapshot.read(), recording.snapshot, writer.objects)

    def _describe(self, setting: Setting, snapshot: Snapshot, current: Code | None) -> Run:
        recorded = self._recording.run
        fields = {
            "role": "replay", "parent": self._recording.id, "accepted_from": "", "code": self._code,
            "created": time.time(), "runner_version": runner_version(), "limits": setting.limits,
            "backend": setting.backend_name, "image_digest": setting.image_digest,
            "snapshot": Body(snapshot.manifest), "packages": setting.packages,
            "rules": self._config.match, "source": "", "lacks": (), "variation": None,
        }  # fmt: skip
        if current:
            image = self._config.sandbox.image or recorded.image
            fields |= {"git_commit": current.git_commit, "image": image}
        return recorded.model_copy(update=fields)

    async def _play(
        self,
        layout: Layout,
        spec: RunSpec,
        timeout: float,
        patience: float,
        replayer: Replayer,
        caller: Caller,
    ) -> Exit:
        rig, stage, pacer = self._rig, self._rig.stage, replayer.pacer
        declared = self._config.tools.containers
        containers = tool_containers.prepare(rig.backend, declared, rig.project.root)

        def on_deadlock() -> None:
            if not (caller.stop_waiting() or replayer.break_deadlock()):
                stage.stop_agent("deadlock")

        async def sync() -> None:
            await caller.look()
            await stage.peers["gateway"].sync()

        async def keep_time() -> None:
            await pacer.drive(sync, on_deadlock, timeout)
            stage.stop_agent("time")

        async def call() -> None:
            await caller.run(lambda: stage.stop_agent("replay"))

        async with stage.open(rig.backend, layout, replayer), contextlib.AsyncExitStack() as stack:
            started = tool_containers.running(containers, stage.sandbox, layout)
            await stage.unless_failed(stack.enter_async_context(started))
            replayer.variant.attach(replayer, stage)
            pacer.start(stage.sandbox)
            replayer.log.now = lambda: round(pacer.now(), 6)
            beside = (
                lambda: give_input(self._recording, replayer, pacer),
                keep_time,
                call,
                lambda: quota.watch(stage.private_workspace),
            )
            ended = await stage.run(spec, min(timeout, patience), beside)
            await stage.unless_failed(caller.finish())
            await rig.check_fork(spec)
            return ended

    def _note_effects(self, log: RunLog, setting: Setting, judge: Judge) -> None:
        for change in self._rig.workspace.changes(log.touched):
            log.file_changed(change, only_if_touched=False)
        _note_writes_to_mounts(log, setting.mount_points)
        declared = {*mounts.configured(self._rig.project), *map(Path, self._recording.run.mounts)}
        for value in mounts.holding(declared, judge.tolerated_values):
            log.fact("given", value)


def _note_writes_to_mounts(log: RunLog, mounted: Iterable[str]) -> None:
    """They failed, since mounts are read-only, so no changed file shows them."""
    touched = [Path(path) for path in log.touched if "__pycache__" not in path]
    for place in sorted(mounted):
        if any(path.is_relative_to(place) for path in touched):
            log.fact("unwatched", place)
