"""A recorded run, run again with no way out."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal

from replay_mocks.exchange import Body
from replay_mocks.matching.judge import Judge
from replay_runner.compare.facts import facts_of
from replay_runner.config import Project
from replay_runner.sandbox.layout import SYSTEM_FOLDERS
from replay_runner.sandbox.spec import RunSpec, Start
from replay_runner.session import environment, key_prefixes, mounts, ref_changes, streams
from replay_runner.session.code import Code, redactor_for
from replay_runner.session.commands import CommandLog
from replay_runner.session.console import Console
from replay_runner.session.log import RunLog
from replay_runner.session.private_files import PrivateFiles
from replay_runner.session.replaying import tool_containers
from replay_runner.session.replaying.caller import Caller
from replay_runner.session.replaying.files import StartingFiles, starting_files
from replay_runner.session.replaying.input import give_input
from replay_runner.session.replaying.replayer import Replayer
from replay_runner.session.replaying.variant import Variant
from replay_runner.session.rig import Rig, Snapshot, Spoiled
from replay_runner.session.setting import Found, Setting
from replay_runner.session.tracing import runner_version, tracing
from replay_runner.trace.events import Exit, Inputs, Run, Used
from replay_runner.trace.reader import Trace
from replay_runner.trace.snapshot import manifest_of
from replay_runner.trace.store import Store
from replay_runner.trace.streams import Signal
from replay_runner.trace.writer import TraceWriter
from replay_runner.workspace import quota
from replay_runner.workspace.seen import Seen, as_stored, is_within, parents
from replay_runner.workspace.tree import is_in_left_out_folder

type WhichCode = Literal["recorded", "current"]

_LEAST_PATIENCE = 120
_PATIENCE_FACTOR = 3
_MOST_NAMED = 20


def patience_for(recording: Trace) -> float:
    """The real seconds after which one replay of many is taken to hang."""
    return max(_LEAST_PATIENCE, _PATIENCE_FACTOR * (recording.exit.at if recording.exit else 0))


def _unlimited_time(recording: Trace) -> float:
    """Returns the time to allow for a run that no limit stopped, however long it took."""
    ended = recording.exit
    return _PATIENCE_FACTOR * ended.at if ended and not ended.stopped_by else 0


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
        seen = Seen.load(recording.run.seen.read())
        found = rig.set_up(recording, seen, is_current=self._code == "current")
        current = rig.source(recording) if self._code == "current" else None
        redactor = current.redactor if current else redactor_for(recording)
        writer = rig.store.create()
        with tracing(rig.store, writer, redactor, rig.stage) as log:
            snapshot = self._snapshot(current, writer)
            run = variant.describe(self._describe(found, snapshot, current), redactor)
            start = starting_files(recording, seen, snapshot.items)
            fill = partial(rig.fill_files, start, snapshot.objects, run)
            remarks = [*fill(), *_remarks(recording, run)]
            prefixes = recording.facts("key prefix")
            variables = key_prefixes.put_back(run.environment, prefixes, redactor)
            spec = _spec(
                recording, run.model_copy(update={"environment": variables}), start, found.setting
            )
            # A template has neither a terminal nor spare descriptors to hand on.
            is_plain = "terminal" not in run.streams.kinds and not run.descriptors
            may_fork = may_fork and is_plain and not recording.of_type(Signal)
            spec = rig.forked(spec, snapshot.items, fill) if may_fork else rig.afresh(spec)
            log.assume_scrubbed()
            log.append(run.model_copy(update={"forked": spec.start == Start.FROM_TEMPLATE}))
            for fact in (*prefixes, *recording.facts("lock refused", "own sandbox")):
                log.fact(fact.name, fact.value)  # an accepted replay needs them too
            self._console.say(
                f"replaying {recording.id} on the {run.backend} backend, with the {run.code} code"
            )
            for remark in remarks:
                self._console.say(redactor.text(remark))

            replayed = facts_of(recording, lambda: snapshot.objects.contents(snapshot.items))
            judge = Judge(run.rules, facts_of(recording), replayed)
            replayer = Replayer(
                log, self._console.output, lambda: rig.stage.stop_agent("end"), recording, judge,
                self._config.tools, variant, real_time=self._real_time,
            )  # fmt: skip
            caller = Caller(recording, replayer, judge)
            commands = CommandLog(log)
            if run.watched and spec.start == Start.FROM_TEMPLATE:
                commands.add_earlier(rig.templates.commands)
            ended = rig.stage.complete(self._play(spec, run, patience, replayer, caller, commands))
            self._note_effects(log, run, judge)
            if run.watched:
                commands.finish()
            if (readings := Body(rig.stage.sandbox.readings)) != run.readings:
                # An accepted replay needs the readings that fit its own output.
                used = {name: getattr(run, name) for name in Used.model_fields}
                log.scrub()  # first, since a late secret replaces the snapshot's items
                used |= {"readings": readings, "snapshot": Body(manifest_of(writer.snapshot()))}
                log.append(Inputs(**used))
            log.exit(ended)
        if ended.stopped_by == "interrupt":
            raise KeyboardInterrupt
        return Trace(writer.folder)

    def _snapshot(self, current: Code | None, writer: TraceWriter) -> Snapshot:
        recording = self._recording
        if current:
            return self._rig.snapshot_of(current, recording, writer.objects)
        writer.objects.share(recording.objects, recording.snapshot)
        return Snapshot(recording.run.snapshot.read(), recording.snapshot, writer.objects)

    def _describe(self, found: Found, snapshot: Snapshot, current: Code | None) -> Run:
        recorded, setting = self._recording.run, found.setting
        fields = {
            "role": "replay", "parent": self._recording.id, "accepted_from": "", "code": self._code,
            "created": time.time(), "runner_version": runner_version(), "limits": setting.limits,
            "backend": setting.backend_name, "image_digest": setting.image_digest,
            "snapshot": Body(snapshot.manifest), "packages": found.packages, "pins": found.pins,
            "rules": self._config.match, "source": "", "lacks": (), "variation": None,
        }  # fmt: skip
        if current:
            image = self._config.sandbox.image or recorded.image
            fields |= {"git_commit": current.git_commit, "image": image}
        return recorded.model_copy(update=fields)

    async def _play(
        self,
        spec: RunSpec,
        run: Run,
        patience: float,
        replayer: Replayer,
        caller: Caller,
        commands: CommandLog,
    ) -> Exit:
        rig, stage, pacer = self._rig, self._rig.stage, replayer.pacer
        layout, timeout = rig.layout, run.limits.timeout
        if "timeout" not in self._config.sandbox.model_fields_set:
            timeout = max(timeout, _unlimited_time(self._recording))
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
            if run.watched:
                commands.attach(stage.sandbox)
            stage.sandbox.handlers["not-held"] = lambda _, path: replayer.log.not_held(
                as_stored(os.path.normpath(os.fsdecode(path)), run.workspace)
            )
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

    def _note_effects(self, log: RunLog, run: Run, judge: Judge) -> None:
        rig, files = self._rig, self._rig.files
        repositories = [each for each in run.repositories if files.holds(each.common_folder)]
        for change in files.changes(log.touched):
            is_gits = any(is_within(change.item.path, each.common_folder) for each in repositories)
            if not is_gits and (run.watched or not change.item.is_outside):
                log.file_changed(change, only_if_touched=False)
        ref_changes.log_all(log, repositories, files.on_host, rig.project.root, run.workspace)
        for place in islice(_uncompared_writes(log.touched, run, files), _MOST_NAMED):
            log.fact("unwatched", place)
        inputs = (pin.path for pin in run.pins if not (pin.called or ".so" in pin.path))
        declared = {*mounts.configured(rig.project), *map(Path, (*run.mounts, *inputs))}
        for value in mounts.holding(declared, judge.tolerated_values):
            log.fact("given", value)


def _spec(recording: Trace, run: Run, start: StartingFiles, setting: Setting) -> RunSpec:
    locks = (fact.value.partition(" ") for fact in recording.facts("lock refused"))
    mounted = (mount.target for mount in setting.shown if mount.source)
    return RunSpec(
        command=run.command, environment=environment.in_sandbox(run.environment, bytecode=False),
        workspace=run.workspace, cwd=run.cwd, seed=run.seed.read(), clock_start=run.clock_start,
        umask=run.umask, entropy_scheme=run.entropy_scheme, readings=run.readings.read(),
        streams=streams.numbers_for_init(run.streams), descriptors=run.descriptors,
        terminal_modes=streams.modes_for_init(run.streams), quiet=(*SYSTEM_FOLDERS, *mounted),
        statuses=start.statuses, listings=start.listings,
        refused_locks=[(int(number), path) for number, _, path in locks if number.isdecimal()],
    )  # fmt: skip


def _remarks(recording: Trace, run: Run) -> Iterator[str]:
    """Yields what this machine cannot give the agent as it had it."""
    for old, new in zip(recording.run.pins, run.pins, strict=True):
        if old.digest != new.digest:
            change = "has changed since the recording" if new.digest else "is missing"
            alias = f", which ran as {old.called}," if old.called not in ("", old.path) else ""
            yield f"{old.path}{alias} {change}"
    if run.backend == "docker" and recording.facts("own sandbox"):
        yield "the agent starts a sandbox of its own, which Docker forbids. Use `--backend local`"


def _uncompared_writes(touched: Iterable[str], run: Run, files: PrivateFiles) -> Iterator[str]:
    """Yields the places that the agent wrote to, or tried to, and that no changed file shows."""
    places = set()
    git_folders = [repository.common_folder for repository in run.repositories]
    for stored in (path for path in touched if "__pycache__" not in path):
        path = os.path.join(run.workspace, stored)
        mount = next((p for p in (path, *parents(path)) if p in files.mount_points), "")
        if any(is_within(path, folder) for folder in git_folders):
            continue
        if stored.startswith(".git/"):
            places.add(".git")
        elif mount:
            places.add(as_stored(mount, run.workspace))
        elif stored == path and run.watched and is_in_left_out_folder(path):
            places.add(min(filter(is_in_left_out_folder, (path, *parents(path))), key=len))
        elif stored == path and not (run.watched and files.holds(path)):
            is_scratch = is_within(path, "/tmp") or is_within(path, "/var/tmp")
            if not is_scratch or is_within(path, run.environment.get("HOME", "/home")):
                places.add(path)
    yield from sorted(places)
