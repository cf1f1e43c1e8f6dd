"""Makes a trace runnable that was not recorded in this project: imported, captured or bundled."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from replay_mocks.exchange import Body
from replay_runner.config import Project
from replay_runner.errors import InputError
from replay_runner.redaction.redactor import Redactor
from replay_runner.sandbox import backend as backends
from replay_runner.sandbox import runtime
from replay_runner.session import environment, mounts
from replay_runner.session.record import ENTROPY_SCHEME, check_command
from replay_runner.trace.events import Http, Limits
from replay_runner.trace.outside import LACKS
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store


def why_only_viewed(trace: Trace) -> str:
    """Empty for a trace that can be replayed."""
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
    if reason := why_only_viewed(recording):
        raise InputError(
            f"trace {recording.id} can be viewed and not replayed: {reason}. "
            f"Read it with `replay show {recording.id}`."
        )
    if recording.run.source:
        changes = _launch_of_today(project, store, recording, command, backend_name)
    elif command:
        raise InputError(
            f"trace {recording.id} has its own command, so none can follow its id. "
            "That is for imported and captured traces."
        )
    else:
        return recording
    runnable = copy.copy(recording)
    runnable.run = recording.run.model_copy(update=changes)
    return runnable


def _limits_of_today(project: Project) -> Limits:
    settings = project.config.sandbox
    return Limits(**{name: getattr(settings, name) for name in Limits.model_fields})


def _runtime_inside(project: Project, store: Store) -> list[Path]:
    tree = mounts.workspace_tree(project, store.root)
    tree.survey()
    return [(project.root / path).resolve() for path in tree.runtime]


def _launch_of_today(
    project: Project, store: Store, recording: Trace, given: Sequence[str], backend_name: str | None
) -> dict[str, Any]:
    settings, root = project.config.sandbox, project.root
    command = tuple(given or recording.run.command or project.config.agent.command)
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
    redactor = Redactor(recording.run.secret_salt.read(), project.config.redact)
    redactor.learn_variables({**os.environ, **variables}.items())
    redactor.learn_command(command)
    inside, configured = _runtime_inside(project, store), mounts.configured(project)
    found = [] if image else runtime.find(command, variables, root, inside)
    seed = os.urandom(32) if settings.pin_entropy else b""
    return {
        "command": tuple(map(redactor.text, command)),
        "environment": {name: redactor.text(value) for name, value in variables.items()},
        "workspace": str(root), "cwd": os.getcwd(), "limits": _limits_of_today(project),
        "image": settings.image, "image_digest": image.digest if image else "",
        "mounts": tuple(map(str, configured)),
        "runtime": tuple(map(str, [*inside, *configured, *found])),
        "seed": Body(seed), "entropy_scheme": ENTROPY_SCHEME if seed else 0,
    }  # fmt: skip
