"""Finds the code and the data outside the workspace that `--code current` must read anew."""

import contextlib
import os
import stat
from collections.abc import Container, Iterator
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
from replay_runner.verdict.own_state import own_paths

type Sources = tuple[tuple[str, str], ...]
"""Each path as the agent sees it, with the file on this machine that stands for it today."""

_MOST_NAMED = 20


def _outside(recording: Trace) -> list[Item]:
    return [
        item
        for item in recording.snapshot
        if item.is_outside and item.type == "file"
        and is_plain_path(item.path) and not is_in_left_out_folder(item.path)
    ]  # fmt: skip


def _is_in_home(path: str, recording: Trace) -> bool:
    return is_within(path, recording.run.environment.get("HOME") or "/home")


def _as_they_are_now(recording: Trace, items: list[Item]) -> Iterator[tuple[Item, int | None]]:
    """Yields each file that has another time on the recording's machine, with it, or None if it is gone."""
    if (
        not items
        or recording.run.hostname != os.uname().nodename
        or trust.is_from_bundle(recording)
    ):
        return
    statuses = Seen.load(recording.run.seen.read()).statuses
    for item in (item for item in items if item.path in statuses):
        try:
            if (now := os.lstat(item.path).st_mtime_ns) != statuses[item.path].modified_ns:
                yield item, now
        except OSError:
            yield item, None


def _edited_data(recording: Trace, items: list[Item]) -> set[str]:
    """Returns the edited files in HOME. Credentials and an agent's own state change by themselves."""
    own = own_paths(recording.run)
    data = [
        item
        for item in items
        if _is_in_home(item.path, recording) and not (item.redacted or item.path.startswith(own))
    ]
    return {item.path for item, now in _as_they_are_now(recording, data) if now is not None}


def sources(recording: Trace, project_root: Path) -> Sources:
    """Returns the files of the project's own repository, source code anywhere, and edited data in HOME."""
    changed = {change.path for change in recording.of_type(FileChange)}
    items = [item for item in _outside(recording) if item.path not in changed]
    edited = _edited_data(recording, items)
    location = repository_of(project_root) if items else None
    top = str(location.work_tree if location else project_root)
    workspace, found = recording.run.workspace, []
    recorded_top = os.path.normpath(os.path.join(workspace, os.path.relpath(top, project_root)))
    for path in (item.path for item in items):
        if is_within(path, recorded_top) and recorded_top != "/":
            found.append((path, os.path.join(top, os.path.relpath(path, recorded_top))))
        elif path in edited or (is_code(path) and not trust.is_from_bundle(recording)):
            found.append((path, path))
    return tuple(found)


def contents(wanted: Sources) -> Iterator[Content]:
    """Yields the wanted files. A file that this machine lacks is skipped, so the recorded copy serves."""
    for path, source in wanted:
        with contextlib.suppress(OSError):
            status = os.lstat(source)
            if stat.S_ISREG(status.st_mode) and status.st_size <= limits.HELD_FILE_BYTES:
                item = item_of(path, stat.S_IFREG, status.st_mode, status.st_mtime_ns)
                yield item._replace(on_use=True), read_content(source, "file")


def changed_inputs(recording: Trace, taken: Container[str]) -> tuple[str, ...]:
    """Returns the other files that the run used, and that have been changed since it ended."""
    ended = recording.run.created + (recording.exit.at if recording.exit else 0)
    written = {change.path: change.change for change in recording.of_type(FileChange)}
    changed = []
    for item, modified_ns in _as_they_are_now(recording, _outside(recording)):
        if modified_ns is None:  # scratch files go all the time
            is_changed = _is_in_home(item.path, recording) and written.get(item.path) != "deleted"
        else:
            is_changed = item.path not in written or modified_ns > ended * 1e9
        if is_changed and item.path not in taken:
            changed.append(item.path)
    return tuple(sorted(changed)[:_MOST_NAMED])
