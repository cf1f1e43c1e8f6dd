"""A real run, recorded."""

import os
import shutil
import time
from collections.abc import Mapping, Sequence

from replay_mocks.exchange import Body
from replay_runner.config import Project, SandboxSettings
from replay_runner.errors import InputError
from replay_runner.redaction.redactor import Redactor
from replay_runner.sandbox import backend as backends
from replay_runner.sandbox import runtime
from replay_runner.sandbox.host import HostBackend
from replay_runner.sandbox.layout import Layout, Mount
from replay_runner.sandbox.spec import RunSpec
from replay_runner.session import environment, mounts, snapshots, streams
from replay_runner.session.console import Console
from replay_runner.session.recording.input import RecordedInput
from replay_runner.session.recording.recorder import Recorder
from replay_runner.session.recording.tool_recorder import ToolRecorder
from replay_runner.session.recording.turnstile import Turnstile
from replay_runner.session.stage import Stage
from replay_runner.session.tracing import runner_version, tracing
from replay_runner.trace.events import Exit, Inputs, Limits, Run
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store

ENTROPY_SCHEME = 2


def check_command(command: Sequence[str]) -> None:
    if shutil.which(command[0]):
        return
    if os.path.isfile(command[0]):
        problem, remedy = "is not executable", "Put its interpreter before it, or use chmod +x"
    elif " " in command[0]:
        problem, remedy = "was not found", "Give the command as separate words, without quotes"
    else:
        problem, remedy = "was not found", "Check its spelling, and that it is on PATH"
    raise InputError(f"the command `{command[0]}` {problem}. {remedy}.")


def limits_of(settings: SandboxSettings) -> Limits:
    return Limits(**{name: getattr(settings, name) for name in Limits.model_fields})


def _umask() -> int:
    os.umask(mask := os.umask(0o077))
    return mask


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
) -> Trace:
    config, root = project.config, project.root
    settings = config.sandbox
    if not settings.image:
        check_command(command)
    named = {"agent_name": config.agent.name} if config.agent.name else {}
    meta = {**named, **config.agent.meta, **(meta or {})}
    tree = mounts.workspace_tree(project, store.root)
    with Stage(forwarding=True) as stage:
        backend = (
            backends.choose(backend_name or settings.backend, needs_image=True)
            if settings.image
            else HostBackend(inherits=console.input is not None)
        )
        image = backend.find_image(settings.image) if settings.image else None
        variables = environment.to_record(os.environ, root, image)
        salt = store.secret_salt()
        redactor = Redactor(salt, config.redact)
        redactor.learn_variables([*{**os.environ, **variables}.items(), *meta.items()])
        redactor.learn_command(command)
        for text in (*command, *variables.values(), *tags, *meta.values()):
            redactor.scan(os.fsencode(text))
        contents = snapshots.redacted_tree(tree, redactor)

        visible = mounts.needed(project, tree, command, variables, in_image=bool(image))
        sites = [] if image else runtime.python_sites(command, variables)
        given = settings.model_fields_set
        layout = Layout(
            stage.run_folder,
            variables["HOME"],
            (
                *mounts.read_only({path: path for path in visible}, store.root),
                Mount(str(root), str(root), writable=True),
                *([Mount(str(store.root))] if store.root.is_relative_to(root) else []),
            ),
            settings.memory_mb if image or "memory_mb" in given else 0,
            settings.processes if image or "processes" in given else 0,
            image.digest if image else "",
        )
        seed = os.urandom(32) if settings.pin_entropy else b""
        kinds = streams.describe(console)
        spec = RunSpec(
            command,
            environment.in_sandbox(variables, bytecode=False) if image else environment.on_host(os.environ),
            str(root), os.getcwd(), seed, umask=_umask(), entropy_scheme=ENTROPY_SCHEME,
            streams=streams.numbers_for_init(kinds), terminal_modes=streams.modes_for_init(kinds),
            store=str(store.root),
        )  # fmt: skip

        writer = store.create(trace_id)
        with tracing(store, writer, redactor, stage) as log:
            run = Run(
                created=0, clock_start=0, utc_offset=time.localtime().tm_gmtoff, tags=tuple(tags),
                meta=meta, runner_version=runner_version(),
                command=tuple(command), workspace=str(root), cwd=spec.cwd, environment=variables,
                backend=backend.name, image=settings.image, image_digest=layout.image,
                umask=spec.umask, mounts=tuple(map(str, mounts.configured(project))),
                runtime=tuple(map(str, visible)), packages=runtime.packages(sites, root),
                limits=limits_of(settings), streams=kinds,
                git_commit=snapshots.git_commit(root), snapshot=Body(writer.objects.save(contents)),
                rules=config.match, redaction=config.redact.model_dump(exclude_defaults=True),
                entropy_scheme=ENTROPY_SCHEME if seed else 0, seed=Body(seed), secret_salt=Body(salt),
            )  # fmt: skip
            log.assume_scrubbed()
            console.say(f"recording {writer.id}")
            recorder = ToolRecorder(log, console.output, console.say, str(root), config.tools.mcp)
            ended = stage.complete(_run(stage, backend, layout, spec, run, recorder, console))
            touched = log.touched
            for change in tree.changes(touched) if touched else ():
                log.file_changed(change, only_if_touched=True)
            log.append(
                Inputs(
                    snapshot=run.snapshot,
                    runtime=run.runtime,
                    readings=Body(stage.sandbox.readings),
                )
            )
            log.exit(ended)
            if ended.left_running:
                console.say(f"ended what the agent left running: {', '.join(ended.left_running)}")
            if ended.status and not image and (hint := mounts.hint(log.stderr_tail, layout)):
                console.say(redactor.text(hint))
    return Trace(writer.folder)


async def _run(
    stage: Stage,
    backend: backends.Backend,
    layout: Layout,
    spec: RunSpec,
    run: Run,
    recorder: Recorder,
    console: Console,
) -> Exit:
    async with stage.open(backend, layout, recorder):
        recorder.forwarder = stage.peers["forwarder"].link
        stage.peers["forwarder"].on_message = Turnstile(recorder, stage.peers["gateway"].sync).put
        clock_start, started = time.time(), time.monotonic()
        recorder.log.now = lambda: round(time.monotonic() - started, 6)
        recorder.log.append(
            run.model_copy(update={"created": clock_start, "clock_start": clock_start})
        )
        given = RecordedInput(stage, recorder, console, run.streams)
        with given.active():
            return await stage.run(spec, run.limits.timeout, [given.pass_on])
