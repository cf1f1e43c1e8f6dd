"""A real run, recorded."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from replay_mocks.exchange import Body
from replay_runner.base.config import Project, SandboxSettings
from replay_runner.base.errors import MachineError, PastLimit
from replay_runner.engine import (
    descriptors,
    environment,
    mounts,
    redactors,
    snapshots,
    specs,
    streams,
)
from replay_runner.engine.commands import CommandLog
from replay_runner.engine.console import Console
from replay_runner.engine.launch import ENTROPY_SCHEME, check_command, limits_of
from replay_runner.engine.log import RunLog
from replay_runner.engine.other_writes import OtherWrites
from replay_runner.engine.recording import client_certificates
from replay_runner.engine.recording.callers import CallerRecorder
from replay_runner.engine.recording.input import RecordedInput
from replay_runner.engine.recording.response_serializer import ResponseSerializer
from replay_runner.engine.recording.tool_recorder import ToolRecorder
from replay_runner.engine.recording.used import UseRecorder
from replay_runner.engine.recording.variables import RecordedVariables
from replay_runner.engine.sandbox_session import SandboxSession
from replay_runner.engine.tracing import runner_version, tracing
from replay_runner.proxy.messages import Message, Prepare, RequestEnd
from replay_runner.sandbox import backends, runtime
from replay_runner.sandbox.backend import Backend
from replay_runner.sandbox.host import HostBackend
from replay_runner.sandbox.layout import Layout, Mount
from replay_runner.trace import sealing, seed_and_salt
from replay_runner.trace.events import EVIDENCE, Exit, Limits, Run
from replay_runner.trace.reader import Trace
from replay_runner.trace.snapshot import Content, Objects
from replay_runner.trace.store import Store

if TYPE_CHECKING:
    from replay_runner.engine.private_files import PrivateFiles

_FOLDER_VARIABLES = ("HOME", "PWD", "TMPDIR", "TMP", "TEMP", "XDG_RUNTIME_DIR")
_MOST_PROCESSES = 8192
_MOST_NAMED = 5


def _umask() -> int:
    os.umask(mask := os.umask(0o077))
    return mask


def _limits_for_replays(settings: SandboxSettings) -> Limits:
    """Returns the limits for replays: generous where the user set none, as the recording had none."""
    memory_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4 >> 20
    generous = {"memory_mb": max(settings.memory_mb, memory_mb), "processes": _MOST_PROCESSES}
    unset = {
        name: value for name, value in generous.items() if name not in settings.model_fields_set
    }
    return limits_of(settings).model_copy(update=unset)


def _saved(objects: Objects, contents: Iterable[Content]) -> tuple[bytes, str]:
    """Returns the snapshot's manifest, or else why there is none."""
    try:
        return objects.save(contents), ""
    except OSError as error:
        objects.keep_only([])
        return b"", f"the project's files could not be stored: {error}."


class Recorded(NamedTuple):
    trace: Trace
    exit: Exit
    """A trace with a gap lacks it."""
    gap: str


def record(
    project: Project,
    store: Store,
    command: Sequence[str],
    console: Console,
    *,
    trace_id: str | None = None,
    tags: Sequence[str] = (),
    meta: Mapping[str, str] | None = None,
    backend_name: str | None = None,
) -> Recorded:
    """Runs the agent on this machine as it is, or in the project's image if it has one."""
    config = project.config
    if not config.sandbox.image:
        check_command(command)
    named = {"agent_name": config.agent.name} if config.agent.name else {}
    labels = {"tags": tuple(tags), "meta": {**named, **config.agent.meta, **(meta or {})}}
    with SandboxSession(forwarding=True) as session:
        recording = _Recording(project, store, session, console, backend_name)
        return recording.make(command, labels, trace_id)


class _Recording:
    def __init__(
        self,
        project: Project,
        store: Store,
        session: SandboxSession,
        console: Console,
        backend_name: str | None,
    ) -> None:
        self._project, self._store, self._session, self._console = project, store, session, console
        self._settings = settings = project.config.sandbox
        self._client_certificates = client_certificates.checked_files(project)
        self._tree = mounts.workspace_tree(project, store.root, used=())
        self._backend: Backend = (
            backends.choose(backend_name or settings.backend, needs_image=True)
            if settings.image
            else HostBackend(inherits=console.input is not None)
        )
        self._image = self._backend.find_image(settings.image) if settings.image else None
        self._private: PrivateFiles | None = None

    def make(
        self, command: Sequence[str], labels: dict[str, Any], trace_id: str | None
    ) -> Recorded:
        project, store, session, console = self._project, self._store, self._session, self._console
        redactor, salt = redactors.for_new_trace(store, project.config.redact)
        run = self._describe(command, salt).model_copy(update=labels)
        too_large = None
        try:
            read = snapshots.read(self._tree)
        except PastLimit as error:
            read, too_large = [], error
        redactor.words = snapshots.words_of(read, project.root)
        redactor.learn_variables([*{**os.environ, **run.environment}.items(), *run.meta.items()])
        redactor.learn_command(command)
        of_image = self._image.environment if self._image else ()
        self._variables = RecordedVariables(run.environment, redactor, of_image)
        for text in (*command, *run.tags, *run.meta.values()):
            redactor.scan(os.fsencode(text))
        contents = snapshots.redacted_tree(read, self._tree, redactor, store)
        in_image = bool(self._image)
        visible = mounts.needed(project, self._tree, command, run.environment, in_image=in_image)
        layout = self._layout_in_image(run, visible) if in_image else self._layout_on_host(run)

        def on_gap(reason: str) -> None:
            console.say(f"the agent goes on, but is no longer recorded: {reason}")

        writer = store.create(trace_id)
        with tracing(store, writer, redactor, session, on_gap) as log:
            manifest, gap = _saved(writer.objects, contents)
            gap = str(too_large or gap)
            found = {"snapshot": Body(manifest), "runtime": tuple(map(str, visible))}
            run = run.model_copy(update=found)
            log.assume_scrubbed()
            log.on_host = lambda path: self._on_host(os.path.join(run.workspace, path))
            if not self._backend.bridge:
                in_place = log.on_host if in_image else partial(os.path.join, run.workspace)
                log.follow_open_files(in_place, is_recording=True, is_confined=in_image)
            hidden = str(store.root), str(session.run_folder.parent)
            used = UseRecorder(log, self._tree, hidden, console.say, in_image=in_image)
            try:
                used.files.mount(visible)
                used.files.note("read", "/etc/localtime")  # changed code may ask for the zone
                for name in _FOLDER_VARIABLES:
                    if (folder := run.environment.get(name, "")).startswith("/"):
                        used.files.note("look", folder)
            except PastLimit as error:
                gap = gap or str(error)
            place = f" on the {run.backend} backend" if in_image else ""
            console.say(f"recording {writer.id}{place}")
            if not run.secret_salt.size:
                console.say(
                    f"{sealing.key_path()} cannot be made, so replays will get new random values. "
                    f"To keep them, set {sealing.VARIABLE}"
                )
            tools = project.config.tools.mcp
            commands = CommandLog(log, None if in_image else console.say)
            self._other_writes = OtherWrites(log, run, commands, self._tree)
            recorder = ToolRecorder(
                log, console.output, console.say, run.workspace, tools, commands
            )
            recorder.use_client_certificates(self._client_certificates)
            ended = session.complete(self._run(layout, run, recorder, used, commands, gap))
            with log.sparing_the_run():
                if not log.gap:
                    commands.finish()
                    installed_as = self._installed_as(run, commands)
                    software = (*run.packages, installed_as, *commands.programs)
                    variables = partial(self._variables.used, software)
                    self._other_writes.finish(self._on_host)
                    used.finish(writer, session.sandbox.readings, installed_as, variables)
                    self._keep_writes_in_image(log)
            log.exit(ended)
        if ended.left_running:
            verb = (
                "ended what the agent left running"
                if in_image
                else "still running, and not recorded"
            )
            console.say(f"{verb}: {', '.join(ended.left_running)}")
        return Recorded(Trace(writer.folder), ended, log.gap)

    def _describe(self, command: Sequence[str], salt: bytes) -> Run:
        project, settings, image = self._project, self._settings, self._image
        variables = (
            environment.to_record(os.environ, project.root, image)
            if image
            else environment.to_record_on_host(os.environ, project.root)
        )
        seed = self._seed = os.urandom(seed_and_salt.SIZE) if settings.pin_entropy else b""
        sites = [] if image else runtime.python_sites(command, variables)
        inherits = not image and self._console.input is not None
        spare = tuple(descriptors.inherited(command)) if inherits else ()
        return Run(
            created=0, clock_start=0, utc_offset=time.localtime().tm_gmtoff,
            runner_version=runner_version(), command=tuple(command), workspace=str(project.root),
            cwd=os.getcwd(), environment=variables, backend=self._backend.name,
            image=settings.image, image_digest=image.digest if image else "", umask=_umask(),
            mounts=tuple(map(str, mounts.configured(project))),
            hostname="" if image else os.uname().nodename,
            streams=streams.describe(self._console, in_image=bool(image)),
            descriptors=spare, outputs=tuple(descriptors.outputs_among(spare).items()),
            sockets=descriptors.sockets_among(spare), evidence=EVIDENCE,
            watched=True, sees_other_writes=True,
            packages=runtime.packages(sites, project.root),
            limits=limits_of(settings) if image else _limits_for_replays(settings),
            git_commit=snapshots.git_commit(project.root), rules=project.config.match,
            redaction=project.config.redact.model_dump(exclude_defaults=True),
            entropy_scheme=ENTROPY_SCHEME if seed else 0, seed=seed_and_salt.sealed(seed, "seed"),
            secret_salt=seed_and_salt.sealed(salt, "salt"),
        )  # fmt: skip

    def _installed_as(self, run: Run, commands: CommandLog) -> str:
        last = commands.last_of_agent()
        programs = [] if self._image else [run.command[0], *([last.path] if last else [])]
        names = (runtime.installed_as([p], run.environment, self._project.root) for p in programs)
        return next(filter(None, names), "")

    def _own_limit(self, name: str) -> Any:
        """Returns a limit that the user set, or 0 for none."""
        return getattr(self._settings, name) if name in self._settings.model_fields_set else 0

    def _layout_on_host(self, run: Run) -> Layout:
        limits = self._own_limit("memory_mb"), self._own_limit("processes")
        return Layout(self._session.run_folder, run.environment["HOME"], (), *limits)

    def _layout_in_image(self, run: Run, visible: Sequence[Path]) -> Layout:
        """Returns a layout with the real workspace, and a private HOME and scratch folders."""
        from replay_runner.engine.private_files import PrivateFiles
        from replay_runner.engine.sandbox_spec import private_in_image

        store, copy, home = (
            self._store.root,
            self._session.private_workspace,
            run.environment["HOME"],
        )
        private = private_in_image([home])
        layout = Layout(
            self._session.run_folder, home,
            (
                *(replace(mount, source=f"{copy}{mount.source}") for mount in private),
                *mounts.read_only({path: path for path in visible}, store),
                Mount(run.workspace, run.workspace, writable=True),
                *([Mount(str(store))] if store.is_relative_to(run.workspace) else []),
            ),
            run.limits.memory_mb, run.limits.processes, run.image_digest,
        )  # fmt: skip
        self._private = PrivateFiles(copy, (), layout, run.workspace, private)
        self._private.fill({}, Objects(copy), "/tmp", {})
        return layout

    def _on_host(self, path: str) -> Path:
        is_private = self._private and not Path(path).is_relative_to(self._project.root)
        return self._private.on_host(path) if self._private and is_private else Path(path)

    def _keep_writes_in_image(self, log: RunLog) -> None:
        changes = list(self._private.changes(log.touched)) if self._private else []
        for change in changes:
            log.file_changed(change, only_if_touched=True)
        if files := [change.item.path for change in changes if change.item.type != "folder"]:
            named = ", ".join(files[:_MOST_NAMED]) + (" and more" if files[_MOST_NAMED:] else "")
            self._console.say(
                log.redactor.text(
                    f"written outside the workspace, and kept only in the trace: {named}"
                )
            )

    async def _run(
        self,
        layout: Layout,
        run: Run,
        recorder: ToolRecorder,
        used: UseRecorder,
        commands: CommandLog,
        gap: str,
    ) -> Exit:
        session = self._session

        def on_proxy(message: Message) -> None:
            recorder.on_proxy(message)
            if isinstance(message, RequestEnd):
                used.files.pins.stop_waiting()

        async with session.open(self._backend, layout, recorder):
            session.peers["proxy"].on_message = on_proxy
            recorder.forwarder = session.peers["forwarder"].link
            session.peers["forwarder"].on_message = ResponseSerializer(
                recorder, session.peers["proxy"].sync
            ).put
            used.attach(session.sandbox)
            commands.attach(session.sandbox)
            self._other_writes.attach(session.sandbox)
            clock_start, started = time.time(), time.monotonic()
            recorder.log.now = lambda: round(time.monotonic() - started, 6)
            start = {
                "created": clock_start,
                "clock_start": clock_start,
                "environment": self._variables.at_start,
            }
            with self._variables.not_looking():
                recorder.log.append(run.model_copy(update=start))
            if recorder.log.gap:
                raise MachineError(
                    f"{recorder.log.gap} The agent was not started. Free some space."
                )
            if gap:
                recorder.log.give_up(gap)
            recorder.forwarder.send(Prepare())
            given = RecordedInput(session, recorder, self._console, run.streams)
            callers = CallerRecorder(recorder.log, recorder.children, self._console.say)
            with given.active(), callers.attached(session.sandbox):
                return await session.run(
                    specs.for_recording(run, self._seed, str(self._store.root)),
                    self._own_limit("timeout"),
                    [given.pass_on],
                )
