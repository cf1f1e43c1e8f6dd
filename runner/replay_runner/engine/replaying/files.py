"""Puts together the files that a replayed agent starts with, and what stat() says of them."""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from replay_runner.sandbox.git.tracked import AsRecorded
from replay_runner.sandbox.spec import joined
from replay_runner.sandbox.workspace.seen import Seen, parents
from replay_runner.trace.reader import Trace
from replay_runner.trace.snapshot import Item

# The init knows these numbers.
_AS_IT_WAS, _REDACTED, _NOT_HELD, _EMPTY = range(4)


@dataclass(frozen=True)
class StartingFiles:
    items: Mapping[str, Item]
    """By absolute path."""
    statuses: bytes
    listings: bytes
    as_recorded: Mapping[str, AsRecorded]


def _stubs(seen: Seen, held: Mapping[str, Item]) -> Iterator[tuple[str, Item]]:
    not_folders = {path for path, item in held.items() if item.type != "folder"}
    for path in seen.stubs - held.keys():
        status = seen.statuses.get(path)
        if status and not status.is_link and not_folders.isdisjoint(parents(path)):
            yield path, Item(
                path=path, type="folder" if status.is_folder else "file",
                mode=stat.S_IMODE(status.mode), modified_ns=status.modified_ns,
            )  # fmt: skip


def starting_files(recording: Trace, seen: Seen, snapshot: Sequence[Item]) -> StartingFiles:
    """Returns a replay's starting files. `snapshot` is the recording's own, or the current code's."""
    workspace = recording.run.workspace
    held = {os.path.join(workspace, item.path): item for item in snapshot}
    recorded = {item.path: item for item in recording.snapshot}
    stubs = dict(_stubs(seen, held))
    statuses: list[str] = []
    as_recorded = {}
    for path, status in seen.statuses.items():
        item = held.get(path)
        old = recorded.get(item.path) if item else None
        if item and not (old and (old.type, old.digest) == (item.type, item.digest)):
            continue
        content = _AS_IT_WAS
        if item and item.type == "file":
            content = _REDACTED if item.redacted or item.size != status.size else _AS_IT_WAS
            as_recorded[path] = AsRecorded(status.modified_ns, content == _REDACTED)
        elif path in stubs and "/__pycache__" in path:
            content = _EMPTY  # Python compiles the source again
        elif path in stubs and (path not in seen.listings if status.is_folder else status.size):
            content = _NOT_HELD
        statuses += " ".join(map(str, (*status[1:], content))), path
    listings = (name for folder, names in seen.listings.items() for name in (folder, *names))
    return StartingFiles(stubs | held, joined(statuses), joined(listings), as_recorded)
