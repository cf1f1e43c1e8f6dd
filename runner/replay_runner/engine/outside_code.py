"""Finds the agent's code that lies outside the workspace, which `--code current` must read anew."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from replay_runner.base import limits
from replay_runner.engine import trust
from replay_runner.sandbox.git.locate import repository_of
from replay_runner.sandbox.workspace.seen import Seen, is_plain_path, is_within
from replay_runner.sandbox.workspace.tree import is_in_left_out_folder, item_of, read_content
from replay_runner.trace.events import FileChange
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction.project_words import is_code
from replay_runner.trace.snapshot import Content, Item

type Sources = tuple[tuple[str, str], ...]
"""Each path as the agent sees it, with the file on this machine that stands for it today."""

_MOST_NAMED = 20


def _only_read(recording: Trace) -> list[Item]:
    changed = {change.path for change in recording.of_type(FileChange)}
    return [
        item
        for item in recording.snapshot
        if item.is_outside and item.type == "file" and item.path not in changed
        and is_plain_path(item.path) and not is_in_left_out_folder(item.path)
    ]  # fmt: skip


def sources(recording: Trace, project_root: Path) -> Sources:
    """Returns the files of the project's own repository, and source code wherever it lies."""
    items = _only_read(recording)
    location = repository_of(project_root) if items else None
    top = str(location.work_tree if location else project_root)
    workspace, found = recording.run.workspace, []
    recorded_top = os.path.normpath(os.path.join(workspace, os.path.relpath(top, project_root)))
    for path in (item.path for item in items):
        if is_within(path, recorded_top) and recorded_top != "/":
            found.append((path, os.path.join(top, os.path.relpath(path, recorded_top))))
        elif is_code(path) and not trust.is_from_bundle(recording):
            found.append((path, path))
    return tuple(found)


def contents(wanted: Sources) -> Iterator[Content]:
    """Yields the wanted files. A file that this machine lacks is skipped, so the recorded copy serves."""
    for path, source in wanted:
        with contextlib.suppress(OSError):
            status = os.lstat(source)
            if stat.S_ISREG(status.st_mode) and status.st_size <= limits.HELD_FILE_BYTES:
                item = item_of(path, stat.S_IFREG, status.st_mode, status.st_mtime_ns)
                yield item.model_copy(update={"on_use": True}), read_content(source, "file")


def changed_inputs(recording: Trace, taken: Sources) -> tuple[str, ...]:
    """Returns the other files that the run read, and that have been written since."""
    paths = sorted({item.path for item in _only_read(recording)} - dict(taken).keys())
    if not paths or recording.run.hostname != os.uname().nodename:
        return ()
    statuses, changed = Seen.load(recording.run.seen.read()).statuses, []
    for path in paths:
        with contextlib.suppress(OSError, KeyError):
            if os.lstat(path).st_mtime_ns != statuses[path].modified_ns:
                changed.append(path)
    return tuple(changed[:_MOST_NAMED])
