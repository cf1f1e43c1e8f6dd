"""Makes a trace runnable that was not recorded in this project: imported, captured or bundled."""

import copy
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from replay_mocks import placeholders
from replay_mocks.exchange import Body
from replay_runner.base.config import Project
from replay_runner.base.errors import InputError
from replay_runner.engine import clone, environment, mounts, redactors, trust
from replay_runner.engine.configured import configured_command
from replay_runner.engine.launch import ENTROPY_SCHEME, check_command, limits_of
from replay_runner.sandbox import backends, runtime
from replay_runner.sandbox.workspace.seen import is_plain_path
from replay_runner.trace.events import Http, Limits, Run
from replay_runner.trace.outside import LACKS
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction import shapes
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.seed_and_salt import salt_of
from replay_runner.trace.store import Store
from replay_runner.verdict.source_mask import callers_secrets


def why_only_viewed(trace: Trace) -> str:
    """Returns why a trace cannot be replayed, or "" if it can."""
    if not trace.run.source:
        return ""
    if "content" in trace.run.lacks:
        return f"it lacks {LACKS['content']}"
    return "" if trace.of_type(Http) else "it holds no request"


def as_runnable(
    project: Project,
    store: Store,
    recording: Trace,
    command: Sequence[str] = (),
    backend_name: str | None = None,
) -> Trace:
    """The same trace, whose `run` says how to start its agent here. Nothing is written.

    Every way to run a trace must go through this. One with a `source` has no code of its own.
    """
    trust.require(recording)
    if reason := why_only_viewed(recording):
        raise InputError(
            f"trace {recording.id} can be viewed and not replayed: {reason}. "
            f"Read it with `replay show {recording.id}`."
        )
    if recording.run.source:
        changes = _launch_of_today(project, store, recording, command, backend_name)
    elif trust.is_from_bundle(recording):
        changes = _on_this_machine(project, recording.run, command)
    elif command:
        raise InputError(
            f"trace {recording.id} has its own command, so none can follow its id. "
            "That is for imported, captured and bundled traces."
        )
    else:
        return recording
    runnable = copy.copy(recording)
    runnable.run = recording.run.model_copy(update=changes)
    return runnable


def with_command(project: Project, recording: Trace, command: Sequence[str]) -> Trace:
    """Returns a trace that was made here, fitted to another interpreter as a saved one would be."""
    run, fitted = recording.run, copy.copy(recording)
    if tuple(command) != run.command or Path(run.workspace) != project.root:
        fitted.run = run.model_copy(update=_on_this_machine(project, run, command))
    return fitted


def _launch_of_today(
    project: Project, store: Store, recording: Trace, given: Sequence[str], backend_name: str | None
) -> dict[str, Any]:
    settings, root = project.config.sandbox, project.root
    command = tuple(given) or configured_command(project)
    if not command:
        raise InputError(
            f"trace {recording.id} came from outside ({recording.run.source}), so it has no command. "
            f"Give one, as in `replay-run {recording.id} -- python agent.py`, or set `command` "
            "under [agent] in replay.toml."
        )
    image = None
    if settings.image:
        backend = backends.choose(backend_name or settings.backend, needs_image=True)
        image = backend.find_image(settings.image)
    else:
        check_command(command)
    variables = environment.to_record(os.environ, root, image)
    redactor = Redactor(redactors.salt_for(recording), project.config.redact)
    redactor.vault.pin(callers_secrets(recording.of_type(Http)))
    redactor.learn_variables({**os.environ, **variables}.items())
    redactor.learn_command(command)
    tree = mounts.workspace_tree(project, store.root)
    tree.survey()
    visible = mounts.needed(project, tree, command, variables, in_image=bool(image))
    redacted = {name: redactor.text(value) for name, value in variables.items()}
    seed = os.urandom(32) if settings.pin_entropy else b""
    return {
        "command": tuple(map(redactor.text, command)),
        "environment": redacted | _holding_callers_secrets(recording, variables, redacted),
        "workspace": str(root), "cwd": os.getcwd(), "limits": limits_of(project.config.sandbox),
        "image": settings.image, "image_digest": image.digest if image else "",
        "mounts": tuple(map(str, mounts.configured(project))),
        "runtime": tuple(map(str, visible)),
        # Only this project may say which of its secrets are left as they are.
        "redaction": recording.run.redaction | {"keep": project.config.redact.keep},
        "seed": Body(seed), "entropy_scheme": ENTROPY_SCHEME if seed else 0,
    }  # fmt: skip


def _holding_callers_secrets(
    recording: Trace, variables: Mapping[str, str], redacted: Mapping[str, str]
) -> dict[str, str]:
    """Maps variables to callers' credentials. With no salt, each is the only variable of its shape."""
    if salt_of(recording).value:
        return {}
    found, recorded = {}, redactors.shapes_of(recording)
    secret = [name for name in variables if placeholders.ANY.fullmatch(os.fsencode(redacted[name]))]
    for placeholder in callers_secrets(recording.of_type(Http)):
        shape = recorded.get(placeholder.encode())
        alike = [name for name in secret if shapes.describe(os.fsencode(variables[name])) == shape]
        if len(alike) == 1:
            found[alike[0]] = placeholder
    return found


def _on_this_machine(project: Project, run: Run, given: Sequence[str]) -> dict[str, Any]:
    """Returns the run's fields for this machine. A bundle chooses no mounts, and cannot raise limits."""
    root, workspace = project.root, Path(run.workspace)
    if not run.command or not all(map(is_plain_path, (run.workspace, run.cwd))):
        raise InputError("the bundle's command or working folder is not one that a recording has.")
    is_in_clone = "code" in run.lacks
    given = given or (clone.portable_command(run, root) if is_in_clone else ())
    caller = clone.variables_here(run, root) if is_in_clone else os.environ
    command = tuple(given or run.command)
    recorded = (Path(path) for path in run.runtime if is_plain_path(path))
    names = {path.relative_to(workspace) for path in recorded if path.is_relative_to(workspace)}
    names |= {Path(name) for name in os.listdir(root)}
    inside = [root / name for name in sorted(names) if name.parts and _is_runtime(root / name)]
    variables, shown = run.environment, [workspace / path.relative_to(root) for path in inside]
    if not run.image_digest:
        here = {name: caller[name] for name in environment.HOST_RUNTIME if name in caller}
        variables = {k: v for k, v in variables.items() if k not in environment.HOST_RUNTIME} | here
        # A program that is named by its path could be any file, so that is left to the user.
        program = command[0] if given or "/" not in command[0] else os.path.basename(command[0])
        shown += [*inside, *runtime.find([program], here, root, inside)]
        if is_in_clone:
            variables = clone.with_own_paths(run, variables)
            shown += clone.editable_installs(run, root, command, caller)
    most = limits_of(project.config.sandbox)
    limits = {k: v if 0 < v < getattr(most, k) else getattr(most, k) for k, v in run.limits}
    return {
        "command": command, "environment": variables, "mounts": (),
        "runtime": tuple(dict.fromkeys(map(str, shown))), "limits": Limits(**limits),
    }  # fmt: skip


def _is_runtime(path: Path) -> bool:
    return path.is_dir() and runtime.is_runtime_folder(str(path))
