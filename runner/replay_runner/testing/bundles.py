"""Replays the bundle of an exported test."""

import contextlib
import copy
import os
from collections.abc import Sequence
from pathlib import Path

from replay_runner.api.calls import words
from replay_runner.base.config import Config, Project, load
from replay_runner.base.errors import InputError
from replay_runner.base.locations import FILE_NAME, root_in_a_clone
from replay_runner.engine.console import Console
from replay_runner.engine.replay import replay_on
from replay_runner.engine.runner import Runner
from replay_runner.formats.importing.bundle.unpacking import unpack
from replay_runner.formats.importing.limits import Unreadable
from replay_runner.testing.evidence import Evidence
from replay_runner.trace import arrival
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store
from replay_runner.verdict.compare import compare


def _project(folder: Path, given: str | None) -> Project:
    root = root_in_a_clone(folder) if given is None else (folder / given).resolve()
    if root is None or not root.is_dir():
        raise InputError(
            f"found no project from {folder}. Put a replay.toml in its top folder, "
            'or give the way to it from the test, as in replay(FILE, project="..").'
        )
    return Project(root, load(path) if os.path.lexists(path := root / FILE_NAME) else Config())


def _unpacked(path: Path, store: Store) -> Trace:
    try:
        with path.open("rb") as file:
            trace, _ = unpack(file, store, None)
    except FileNotFoundError:
        raise InputError(
            f"{path} is missing. Commit it with its test, or write both again with "
            "`replay export ID --format pytest`."
        ) from None
    except Unreadable as error:
        raise InputError(f"{path} {error}") from None
    arrival.trust(trace.folder)  # whoever runs a project's tests runs its code already
    return trace


def _without_its_end(recorded: Trace) -> Trace:
    """Drops a minimized trace's end, where the agent would be stopped and a later repeat go unseen."""
    played = copy.copy(recorded)
    if recorded.exit and recorded.exit.stopped_by == "end":
        played.exit = recorded.exit.model_copy(update={"stopped_by": ""})
    return played


def replay_bundle(
    folder: Path, bundle: str, project: str | None, command: Sequence[str], until: str, store: Store
) -> Evidence:
    """Replays a bundle on the working tree. Paths count from `folder`, which is the test's."""
    remarks: list[str] = []
    found, arguments = _project(folder, project), words("command", command)
    recorded = _unpacked(folder / bundle, store)
    played = _without_its_end(recorded) if until else recorded
    with contextlib.chdir(found.root), Runner(found, store) as runner:
        console = Console(remarks.append)
        replayed = replay_on(runner, played, console, code="current", command=arguments)
    return Evidence(recorded, replayed, compare(recorded, replayed), store.root, remarks, until)
