"""Logs what a replayed agent did to its private files and repositories."""

import os
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path

from replay_runner.base.config import Project
from replay_runner.engine import mounts, ref_changes
from replay_runner.engine.log import RunLog
from replay_runner.engine.private_files import PrivateFiles
from replay_runner.sandbox.layout import SHARED_MEMORY
from replay_runner.sandbox.workspace.seen import as_stored, is_within, parents
from replay_runner.sandbox.workspace.tree import is_bookkeeping, is_in_left_out_folder
from replay_runner.trace.events import Run

_MOST_NAMED = 20


def log_changes(
    log: RunLog, run: Run, files: PrivateFiles, project_root: Path, in_caches: set[str]
) -> None:
    """`in_caches` are the files in toolchains' caches that have been logged already."""
    repositories = [each for each in run.repositories if files.holds(each.common_folder)]
    for change in files.changes(log.touched):
        is_gits = any(is_within(change.item.path, each.common_folder) for each in repositories)
        # A trace in format 1 holds no change outside the workspace or in a cache.
        is_unseen = change.item.is_outside or is_in_left_out_folder(change.item.path)
        is_new_to_traces = is_within(change.item.path, SHARED_MEMORY) and not run.sees_other_writes
        if not (is_gits or is_new_to_traces) and (run.watched or not is_unseen):
            log.file_changed(change)
    ref_changes.log_all(log, repositories, files.on_host, project_root, run.workspace)
    for place in islice(_uncompared_writes(log.touched - in_caches, run, files), _MOST_NAMED):
        log.fact("unwatched", place)


def log_not_held(log: RunLog, run: Run, words: list[str], path: bytes) -> None:
    """Notes a path whose content the trace lacks. A folder that the agent itself listed ends in /."""
    name = as_stored(os.path.normpath(os.fsdecode(path)), run.workspace)
    log.fact("not held", f"{name}/" if words == ["1"] else name)


def log_given_values(log: RunLog, run: Run, project: Project, values: Collection[str]) -> None:
    """Notes which of these values occur in inputs that no trace holds, and so were not made up."""
    large = (pin.path for pin in run.pins if not (pin.called or ".so" in pin.path))
    inputs = {
        *mounts.configured(project),
        *map(Path, (*run.mounts, *filter(os.path.isfile, large))),
    }
    for value in mounts.holding(inputs, values):
        log.fact("given", value)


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
        elif (
            stored == path and run.watched and is_bookkeeping(path) and not path.endswith("/.cache")
        ):
            kept = (place for place in (path, *parents(path)) if not place.endswith("/.cache"))
            places.add(min(filter(is_bookkeeping, kept), key=len))
        elif stored == path and not (run.watched and files.holds(path)):
            is_scratch = is_within(path, "/tmp") or is_within(path, "/var/tmp")
            if not is_scratch or is_within(path, run.environment.get("HOME", "/home")):
                places.add(path)
    yield from sorted(places)
