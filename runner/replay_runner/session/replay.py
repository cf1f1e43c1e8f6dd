"""A recorded run, run again with no way out."""

import asyncio
import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from replay_mocks.exchange import Body
from replay_mocks.matching.judge import Judge
from replay_runner.compare.facts import facts_of
from replay_runner.config import Project, RedactSettings
from replay_runner.errors import InputError
from replay_runner.redaction.redactor import Redactor
from replay_runner.sandbox import backend as backends
from replay_runner.sandbox import runtime
from replay_runner.sandbox.layout import Layout, Mount
from replay_runner.sandbox.sandbox import Launch
from replay_runner.session import environment, foreign, mounts, snapshots, tool_containers
from replay_runner.session.console import Console
from replay_runner.session.container_replayer import ContainerReplayer
from replay_runner.session.log import RunLog
from replay_runner.session.replayer import Replayer
from replay_runner.session.stage import Stage
from replay_runner.session.tracing import runner_version, tracing
from replay_runner.trace.events import Exit, FileChange, Limits, Run
from replay_runner.trace.reader import Trace
from replay_runner.trace.snapshot import Content, Objects, parse_manifest
from replay_runner.trace.store import Store
from replay_runner.workspace import restore
from replay_runner.workspace.tree import Tree

if TYPE_CHECKING:
    from replay_runner.sandbox.containers import ToolContainer


def _redactor(recording: Trace, today: RedactSettings | None) -> Redactor:
    """As it was set for the recording, so that the same values get the same placeholders."""
    earlier = dict(fact.value.partition(" ")[::2] for fact in recording.facts("secret"))
    settings = RedactSettings.model_validate(recording.run.redaction)
    if today:  # the working tree may hold secrets that were declared since
        added = {
            "patterns": (*settings.patterns, *today.patterns),
            "names": (*settings.names, *today.names),
        }
        settings = settings.model_copy(update=added)
    return Redactor(recording.run.secret_salt.read(), settings, earlier)


def _current_code(
    project: Project, store: Store, recording: Trace, redactor: Redactor
) -> Iterator[Content]:
    redactor.learn_variables(os.environ.items())
    current = snapshots.redacted_tree(mounts.workspace_tree(project, store.root), redactor)
    changed = {change.path for change in recording.of_type(FileChange)}
    return restore.as_before_the_run(current, recording.files(), changed)


def _limits(project: Project, recording: Trace) -> Limits:
    """The recorded ones, unless replay.toml sets others now."""
    settings = project.config.sandbox
    given = settings.model_fields_set & Limits.model_fields.keys()
    return recording.run.limits.model_copy(update={name: getattr(settings, name) for name in given})


def replay(
    project: Project,
    store: Store,
    recording: Trace,
    console: Console,
    *,
    code: Literal["recorded", "current"] = "recorded",
    backend_name: str | None = None,
    real_time: bool = False,
    command: Sequence[str] = (),
) -> Trace:
    """Returns the replay's own trace."""
    recording = foreign.as_runnable(project, store, recording, command, backend_name)
    code = "current" if recording.run.source else code
    recorded, settings = recording.run, project.config.sandbox
    tools = project.config.tools
    with Stage(forwarding=False) as stage:
        recording.verify()
        reference = (code == "current" and settings.image) or recorded.image_digest
        backend = backends.choose(
            backend_name or settings.backend,
            needs_image=bool(reference),
            needs_containers=bool(tools.containers),
        )
        containers = tool_containers.prepare(backend, tools.containers, project.root)
        digest = backend.find_image(reference).digest if reference else ""
        redactor = _redactor(recording, project.config.redact if code == "current" else None)
        limits = _limits(project, recording)
        workspace = Path(recorded.workspace)

        writer = store.create()
        with tracing(store, writer, redactor, stage) as log:
            if code == "current":
                manifest = writer.objects.save(_current_code(project, store, recording, redactor))
            else:
                manifest = recorded.snapshot.read()
                writer.objects.share(recording.objects, recording.snapshot)
            shown = mounts.for_replay(
                project, workspace, map(Path, recorded.runtime), store.root, in_image=bool(digest)
            )
            covered = {os.path.relpath(mount.target, workspace) for mount in shown}
            tree = Tree(stage.private_workspace, settings.exclude, covered)
            _restore(writer.objects, manifest, tree, shown, recorded)

            sites = [] if digest else mounts.python_sites(shown, recorded)
            needs_bytecode = runtime.lacks_bytecode(sites)
            layout = Layout(
                stage.run_folder,
                recorded.environment.get("HOME", "/home/agent"),
                (
                    *shown,
                    Mount(recorded.workspace, str(tree.root), writable=True),
                    *(mounts.bytecode(recorded.runtime, writable=False) if needs_bytecode else []),
                ),
                limits.memory_mb,
                limits.processes,
                digest,
            )
            run = recorded.model_copy(
                update={
                    "role": "replay", "parent": recording.id, "accepted_from": "", "code": code,
                    "created": time.time(), "runner_version": runner_version(), "limits": limits,
                    "backend": backend.name, "image_digest": digest, "snapshot": Body(manifest),
                    "packages": runtime.packages(sites, project.root), "rules": project.config.match,
                    "source": "", "lacks": (),
                }
            )  # fmt: skip
            if code == "current":
                now = {"git_commit": snapshots.git_commit(project.root), "image": settings.image}
                run = run.model_copy(update=now if settings.image else now | {"image": run.image})
            log.assume_scrubbed()
            log.append(run)
            console.say(
                f"replaying {recording.id} on the {backend.name} backend, with the {code} code"
            )

            items = parse_manifest(manifest)
            replayed = facts_of(recording, lambda: writer.objects.contents(items))
            judge = Judge(run.rules, facts_of(recording), replayed)
            replayer = ContainerReplayer(
                log, console.output, recording, judge, tools.mcp, real_time=real_time
            )
            replayer.use_containers(tools.containers)
            launch = Launch(
                run.command, environment.in_sandbox(run.environment, bytecode=needs_bytecode),
                run.workspace, run.cwd, run.seed.read(), run.clock_start, run.umask,
            )  # fmt: skip
            ended = asyncio.run(
                _run(stage, backend, layout, launch, limits.timeout, replayer, containers)
            )
            for change in tree.changes(log.touched):
                log.file_changed(change, only_if_touched=False)
            _note_writes_to_mounts(log, covered)
            declared = {*mounts.configured(project), *map(Path, recorded.mounts)}
            for value in mounts.holding(declared, judge.tolerated_values):
                log.fact("given", value)
            log.exit(ended)
            is_as_recorded = log.stderr_tail in recording.stream_bytes("stderr")
            if not (digest or is_as_recorded) and (hint := mounts.hint(log.stderr_tail, layout)):
                console.say(redactor.text(hint))
    if ended.stopped_by == "interrupt":
        raise KeyboardInterrupt
    return Trace(writer.folder)


def _note_writes_to_mounts(log: RunLog, mounted: set[str]) -> None:
    """They failed, since mounts are read-only, so no changed file shows them."""
    touched = [Path(path) for path in log.touched if "__pycache__" not in path]
    for place in sorted(mounted):
        if any(path.is_relative_to(place) for path in touched):
            log.fact("unwatched", place)


def _restore(objects: Objects, manifest: bytes, tree: Tree, shown: list[Mount], run: Run) -> None:
    if not Path(run.cwd).is_relative_to(run.workspace):
        raise InputError(f"the trace's working folder {run.cwd} is outside its workspace.")
    tree.root.mkdir()
    restore.restore(objects.contents(parse_manifest(manifest)), tree)
    if not (tree.root / (folder := os.path.relpath(run.cwd, run.workspace))).is_dir():
        restore.mount_point(tree, folder, is_folder=True)
    for mount in shown:
        if Path(mount.target).is_relative_to(run.workspace):
            place = os.path.relpath(mount.target, run.workspace)
            restore.mount_point(tree, place, is_folder=not os.path.isfile(mount.source))


async def _run(
    stage: Stage,
    backend: backends.Backend,
    layout: Layout,
    launch: Launch,
    timeout: float,
    replayer: Replayer,
    containers: Sequence["ToolContainer"],
) -> Exit:
    pacer = replayer.pacer

    def on_deadlock() -> None:
        if not replayer.break_deadlock():
            stage.stop_agent("deadlock")

    async def keep_time() -> None:
        await pacer.drive(stage.peers["gateway"].sync, on_deadlock, timeout)
        stage.stop_agent("time")

    async with stage.open(backend, layout, replayer), contextlib.AsyncExitStack() as stack:
        started = tool_containers.running(containers, stage.sandbox, layout)
        await stage.unless_failed(stack.enter_async_context(started))
        pacer.start(stage.sandbox)
        replayer.log.now = lambda: round(pacer.now(), 6)
        return await stage.run(launch, timeout, beside=(replayer.give_input, keep_time))
