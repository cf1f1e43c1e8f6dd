"""Logs what a run did to its git repositories."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from replay_runner.engine.log import RunLog
from replay_runner.sandbox.git.changes import ref_changes
from replay_runner.sandbox.workspace.seen import as_stored, is_within
from replay_runner.trace.git import Repository
from replay_runner.trace.redaction.redactor import Redactor


def clean(redactor: Redactor, workspace: str, path: str, data: bytes) -> bytes:
    """Redacts a file of a repository's, or one that was committed to it."""
    redactor.scan_file(as_stored(path, workspace), data, is_written=True)
    return redactor.clean_file(data)


def log_all(
    log: RunLog,
    repositories: Sequence[Repository],
    on_host: Callable[[str], Path],
    project_root: Path,
    workspace: str,
) -> None:
    """Logs the ref changes that the agent wrote. An editor may fetch or commit during a recording."""
    cleaner = partial(clean, log.redactor, workspace)
    for repository in repositories:
        common = repository.common_folder
        written = {
            place: log.step_of_touch(path)
            for path in log.touched
            if is_within(place := os.path.join(workspace, path), common)
        }
        moves_many = f"{common}/packed-refs" in written or common in written
        for change in (
            ref_changes(repository, on_host, project_root, cleaner, repositories) if written else ()
        ):
            step = written.get(f"{common}/{change.ref}")
            if step is None and change.ref.startswith("refs/remotes/") and not moves_many:
                continue
            after_step = max(written.values()) if step is None else step
            place_in_run = {"step": log.next_step(), "at": log.now(), "after_step": after_step}
            where = log.line_of_git(as_stored(f"{common}/{change.ref}", workspace))
            log.append(change.model_copy(update={**place_in_run, "where": where}))
