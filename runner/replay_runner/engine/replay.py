"""A recorded run, run again with no way out."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

from replay_mocks.exchange import Body
from replay_mocks.matching.comparer import Comparer
from replay_mocks.matching.doubts import Doubt
from replay_runner.base.config import Project
from replay_runner.engine import redactors, specs
from replay_runner.engine.code import Code
from replay_runner.engine.commands import CommandLog
from replay_runner.engine.console import Console
from replay_runner.engine.log import RunLog
from replay_runner.engine.other_writes import OtherWrites
from replay_runner.engine.recording.variables import RecordedVariables
from replay_runner.engine.replaying import caller_order, effects, tool_containers
from replay_runner.engine.replaying.files import starting_files
from replay_runner.engine.replaying.inbound_driver import InboundDriver
from replay_runner.engine.replaying.input import give_input
from replay_runner.engine.replaying.process_ids import ProcessIds
from replay_runner.engine.replaying.replayer import Replayer
from replay_runner.engine.replaying.unused_folders import UnusedFolders, used_by
from replay_runner.engine.replaying.variant import Variant
from replay_runner.engine.runner import Runner, Snapshot, WarmStartUnsafe
from replay_runner.engine.sandbox_spec import Found
from replay_runner.engine.tracing import runner_version, tracing
from replay_runner.sandbox.spec import RunSpec, Start
from replay_runner.sandbox.workspace import quota
from replay_runner.sandbox.workspace.seen import Seen
from replay_runner.sandbox.workspace.tree import Tree
from replay_runner.trace import seed_and_salt
from replay_runner.trace.events import Exit, Inputs, Run, Used
from replay_runner.trace.reader import Trace
from replay_runner.trace.snapshot import Item
from replay_runner.trace.store import Store
from replay_runner.trace.streams import Signal
from replay_runner.trace.writer import TraceWriter
from replay_runner.verdict import replies
from replay_runner.verdict.compare import find
from replay_runner.verdict.facts import facts_of, may_bind_secrets

type WhichCode = Literal["recorded", "current"]

_LEAST_PATIENCE = 120
_PATIENCE_FACTOR = 3


class _FilesWereLeftOut(Exception):
    """The agent may have needed a folder whose content it was not given."""


def patience_for(recording: Trace) -> float:
    """The real seconds after which one replay of many is taken to hang."""
    return max(_LEAST_PATIENCE, _PATIENCE_FACTOR * (recording.exit.at if recording.exit else 0))


def code_for(recording: Trace, wanted: WhichCode) -> WhichCode:
    """The code that a replay runs. A trace that holds none gets the working tree."""
    return "current" if recording.run.source or "code" in recording.run.lacks else wanted


def _unlimited_time(recording: Trace) -> float:
    """Returns the time to allow for a run that no limit stopped, however long it took."""
    ended = recording.exit
    return _PATIENCE_FACTOR * ended.at if ended and not ended.stopped_by else 0


def _files(items: Iterable[Item]) -> set[tuple[str, str]]:
    return {(item.path, item.digest) for item in items}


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
    """Replays a recording in a sandbox of its own, and returns the replay's trace."""
    with Runner(project, store, backend_name) as runner:
        return replay_on(
            runner, recording, console, code=code, real_time=real_time, command=command
        )


def replay_on(
    runner: Runner,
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
    """Replays a recording on a runner. `patience` limits the run in real seconds, not in its own."""
    runner.prepare()
    recording = runner.runnable(recording, console, command)
    recording.verify()
    code = code_for(recording, code)

    def attempt(*, as_accepted: bool) -> _Attempt:
        while True:
            try:
                one = _Replay(runner, recording, console, code, real_time, as_accepted=as_accepted)
                return one.run(may_fork, patience, variant())
            except WarmStartUnsafe:  # each makes the runner more careful, until it no longer forks
                runner.discard_sandbox()
            except _FilesWereLeftOut:
                runner.needs_every_file = True
                runner.discard_sandbox()
            except BaseException:
                runner.discard_sandbox()
                raise

    def divergences(made: _Attempt) -> int:
        return len(find(recording, made.trace, made.trace.run.rules).divergences)

    first = attempt(as_accepted=False)
    may_differ = first.is_plain and caller_order.has_another_order(replies.inbound(recording))
    if not (may_differ and (found := divergences(first))):
        return first.trace
    console.say("callers' requests came together, so the agent may have read them in another order")
    runner.discard_sandbox()
    second = attempt(as_accepted=True)
    kept, other = (second, first) if divergences(second) < found else (first, second)
    runner.store.discard(other.writer)
    return kept.trace


class _Attempt(NamedTuple):
    trace: Trace
    writer: TraceWriter
    is_plain: bool
    """It had no variant, so making it again calls nothing live and stops no debugger."""


class _Replay:
    def __init__(
        self,
        runner: Runner,
        recording: Trace,
        console: Console,
        code: WhichCode,
        real_time: bool,
        *,
        as_accepted: bool,
    ) -> None:
        self._as_accepted = as_accepted
        self._runner, self._recording, self._console = runner, recording, console
        self._code, self._real_time = code, real_time
        self._config = runner.project.config
        self._seed, self._salt = seed_and_salt.seed_of(recording), seed_and_salt.salt_of(recording)

    def run(self, may_fork: bool, patience: float, variant: Variant) -> _Attempt:
        runner, recording = self._runner, self._recording
        seen = Seen.load(recording.run.seen.read())
        found = runner.set_up(recording, seen, is_current=self._code == "current")
        current = runner.source(recording) if self._code == "current" else None
        redactor = current.redactor if current else redactors.for_recorded_code(recording)
        rotated = () if self._salt.why_not else sorted(redactor.vault.rotated())
        writer = runner.store.create()
        with tracing(runner.store, writer, redactor, runner.session) as log:
            snapshot = self._snapshot(current, writer)
            run = variant.describe(self._describe(found, snapshot, current), redactor)
            stand_ins = redactors.stand_ins_for(recording, redactor)
            log.shapes = stand_ins.shapes
            unused = self._unused_folders(seen, snapshot, variant)
            start = starting_files(recording, seen, unused.items)
            fill = partial(runner.fill_files, start, snapshot.objects, run, stand_ins)
            remarks = [*fill(), *_remarks(recording, run)]
            spec = specs.for_replay(
                recording, run, self._seed.value, stand_ins, start, found.sandbox_spec
            )
            spec = replace(
                spec,
                has_other_code=bool(current)
                and _files(snapshot.items) != _files(recording.snapshot),
                notes_inputs=runner.notes_inputs or bool(unused),
            )
            spec = variant.adapt(spec, runner.session.run_folder)
            # A template has neither a terminal nor spare descriptors to hand on.
            is_plain = "terminal" not in run.streams.kinds and not run.descriptors
            may_fork = may_fork and is_plain and not recording.of_type(Signal)
            spec = runner.forked(spec, snapshot.items, fill) if may_fork else runner.afresh(spec)
            log.assume_scrubbed()
            log.on_host = lambda path: runner.files.on_host(os.path.join(run.workspace, path))
            if not runner.backend.bridge:
                log.follow_open_files(log.on_host, is_recording=False, is_confined=True)
            variables = self._begin(log, run, snapshot, spec.start == Start.FROM_TEMPLATE)
            for fact in recording.facts("lock refused", "own sandbox"):
                log.fact(fact.name, fact.value)  # an accepted replay needs them too
            for kind, opened in ("seed", self._seed), ("salt", self._salt):
                if opened.why_not:
                    log.fact("no key", f"{kind} {opened.why_not}")
            for placeholder in rotated:
                log.fact("rotated", placeholder)
            for path in current.as_recorded if current else ():
                log.fact("as recorded", path)
            self._console.say(
                f"replaying {recording.id} on the {run.backend} backend, with the {run.code} code"
            )
            for remark in remarks:
                self._console.say(redactor.text(remark))

            replayed = facts_of(recording, lambda: snapshot.objects.contents(snapshot.items))
            recorded, commands = facts_of(recording), CommandLog(log)
            replayed.has_other_salt = bool(self._salt.why_not) and may_bind_secrets(run)
            comparer = Comparer(run.rules, recorded, replayed, allowed=set(Doubt))
            replayer = Replayer(
                log, self._console.output, lambda: runner.session.stop_agent("end"), recording, comparer,
                self._config.tools, variant, ProcessIds(recorded.processes, commands.processes),
                stand_ins, real_time=self._real_time,
            )  # fmt: skip
            if spec.has_other_code:
                replayer.watch_for_early_writes()
            caller = InboundDriver(recording, replayer, comparer, as_accepted=self._as_accepted)
            if run.watched and spec.start == Start.FROM_TEMPLATE:
                commands.add_earlier(*runner.templates.commands)
            project = Tree(runner.project.root, self._config.sandbox.exclude)
            self._other_writes = OtherWrites(log, run, commands, project)
            ended = runner.session.complete(
                self._play(spec, run, patience, replayer, caller, commands)
            )
            is_cut_short = ended.stopped_by == "interrupt"
            notes, read = runner.session.sandbox.inputs, snapshot.objects.contents
            if not is_cut_short and unused.were_needed(notes, log.touched, read):
                runner.session.has_started = False  # so that its trace is not kept
                raise _FilesWereLeftOut
            in_caches = self._other_writes.finish(runner.files.on_host)
            effects.log_changes(log, run, runner.files, runner.project.root, in_caches)
            effects.log_given_values(log, run, runner.project, comparer.tolerated_values)
            if run.watched:
                commands.end_with_agent(ended)
                commands.finish()
            if (readings := Body(runner.session.sandbox.readings)) != run.readings or variables:
                # An accepted replay needs the readings that fit its own output.
                used = {name: getattr(run, name) for name in Used.model_fields}
                log.scrub()  # first, since a late secret replaces the snapshot's items
                used |= {"readings": readings, "snapshot": writer.manifest()}
                software = (*run.packages, *commands.programs)
                log.append(Inputs(**used, variables=variables.used(software) if variables else {}))
            log.exit(ended)
        if ended.stopped_by == "interrupt":
            raise KeyboardInterrupt
        trace = Trace(writer.folder)
        # The init cannot note every way to ask about a folder, so none may be blamed unproved.
        if unused and find(recording, trace, run.rules).divergences:
            runner.store.discard(writer)
            raise _FilesWereLeftOut
        return _Attempt(trace, writer, type(variant) is Variant)

    def _unused_folders(self, seen: Seen, snapshot: Snapshot, variant: Variant) -> UnusedFolders:
        """Returns those to leave out, which is none unless the replay can be made again unnoticed."""
        runner = self._runner
        can_repeat = type(variant) is Variant and not self._console.shows_output
        is_seen = not (self._config.tools.containers or runner.needs_every_file)
        may_leave_out = self._code == "recorded" and can_repeat and is_seen and not self._real_time
        used = used_by(self._recording, seen) if may_leave_out else None
        return UnusedFolders(self._recording.run.workspace, snapshot.items, used)

    def _begin(
        self, log: RunLog, run: Run, snapshot: Snapshot, is_forked: bool
    ) -> RecordedVariables | None:
        """Logs the first entry. An outside trace runs with today's variables, which are sifted."""
        run = run.model_copy(update={"forked": is_forked})
        if not self._recording.run.source:
            log.append(run)
            return None
        variables = RecordedVariables(run.environment, log.redactor)
        for _, data in snapshot.objects.contents(snapshot.items):
            variables.look_into(data)
        with variables.not_looking():
            log.append(run.model_copy(update={"environment": variables.at_start}))
        return variables

    def _snapshot(self, current: Code | None, writer: TraceWriter) -> Snapshot:
        recording = self._recording
        if current:
            return self._runner.snapshot_of(current, recording, writer.objects)
        writer.objects.share(recording.objects, recording.snapshot)
        return Snapshot(recording.run.snapshot.read(), recording.snapshot, writer.objects)

    def _describe(self, found: Found, snapshot: Snapshot, current: Code | None) -> Run:
        recorded, sandbox_spec = self._recording.run, found.sandbox_spec
        fields = {
            "role": "replay", "parent": self._recording.id, "accepted_from": "", "code": self._code,
            "created": time.time(), "runner_version": runner_version(), "limits": sandbox_spec.limits,
            "backend": sandbox_spec.backend_name, "image_digest": sandbox_spec.image_digest,
            "snapshot": Body(snapshot.manifest), "packages": found.packages, "pins": found.pins,
            "rules": self._config.match, "name": "", "source": "", "lacks": (), "variation": None,
            "seed": seed_and_salt.sealed(self._seed.value, "seed"),
            "secret_salt": redactors.sealed_salt_for(self._recording),
        }  # fmt: skip
        if current:
            image = self._config.sandbox.image or recorded.image
            variables = current.variables.over(self._recording)
            fields |= {"git_commit": current.git_commit, "image": image, "environment": variables}
        return recorded.model_copy(update=fields)

    async def _play(
        self,
        spec: RunSpec,
        run: Run,
        patience: float,
        replayer: Replayer,
        caller: InboundDriver,
        commands: CommandLog,
    ) -> Exit:
        runner, session, clock = self._runner, self._runner.session, replayer.clock
        layout, timeout = runner.layout, run.limits.timeout
        if "timeout" not in self._config.sandbox.model_fields_set:
            timeout = max(timeout, _unlimited_time(self._recording))
        declared = self._config.tools.containers
        containers = tool_containers.prepare(runner.backend, declared, runner.project.root)

        def on_deadlock() -> None:
            if not (caller.ports.stop_waiting() or replayer.break_deadlock()):
                session.stop_agent("deadlock")

        async def sync() -> None:
            await caller.ports.look()
            await session.peers["proxy"].sync()

        async def keep_time() -> None:
            await clock.drive(sync, on_deadlock, timeout)
            session.stop_agent("time")

        async def call() -> None:
            await caller.run(lambda: session.stop_agent("replay"))

        async with (
            session.open(runner.backend, layout, replayer),
            contextlib.AsyncExitStack() as stack,
        ):
            started = tool_containers.running(containers, session.sandbox, layout)
            await session.unless_failed(stack.enter_async_context(started))
            replayer.variant.attach(replayer, clock, session)
            if run.watched:
                commands.attach(session.sandbox)
                self._other_writes.attach(session.sandbox)
            session.sandbox.handlers["not-held"] = partial(effects.log_not_held, replayer.log, run)
            caller.announce_ports()
            clock.start(session.sandbox)
            replayer.log.now = lambda: round(clock.now(), 6)
            beside = (
                lambda: give_input(
                    self._recording, replayer, clock, spec.has_other_code, caller.before_input
                ),
                keep_time,
                call,
                lambda: quota.watch(session.private_workspace),
            )
            ended = await session.run(spec, min(timeout, patience), beside)
            await session.unless_failed(replayer.variant.finish())
            await session.unless_failed(caller.finish())
            await runner.check_fork(spec)
            return ended


def _remarks(recording: Trace, run: Run) -> Iterator[str]:
    """Yields what this machine cannot give the agent as it had it."""
    for old, new in zip(recording.run.pins, run.pins, strict=True):
        if old.digest != new.digest:
            change = "has changed since the recording" if new.digest else "is missing"
            alias = f", which ran as {old.called}," if old.called not in ("", old.path) else ""
            yield f"{old.path}{alias} {change}"
    if run.backend == "docker" and recording.facts("own sandbox"):
        yield "the agent starts a sandbox of its own, which Docker forbids. Use `--backend local`"
