"""Leaves out of a replay's copy the content of the project's folders that the recording never came near.

Invariants:
- Only a replay of the recorded code does without them, and each such folder is still there, empty.
- A replay that asks about one of them all the same, or that diverges, is made again with every file.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from replay_mocks.placeholders import PREFIX
from replay_runner.sandbox.workspace.seen import Seen, as_stored, parents
from replay_runner.trace.events import FileChange
from replay_runner.trace.reader import Trace
from replay_runner.trace.snapshot import Content, Item

_FEWEST_TO_LEAVE_OUT = 1000
_MOST_LINKS = 40
"""How many Linux follows in one path."""


class UnusedFolders:
    def __init__(self, workspace: str, items: Sequence[Item], used: Collection[str] | None) -> None:
        """`used` are the project's paths that the recording came near. With None, all count as used."""
        self._workspace, self._folders, self.items = workspace, set[str](), items
        """`items` are those that the copy needs."""
        if used is None or len(items) < _FEWEST_TO_LEAVE_OUT:
            return
        near = {"", *used, *(folder for path in used for folder in parents(path))}
        near |= {i.path for i in items if i.type == "folder" and PREFIX.decode() in i.path}
        needed = [item for item in items if item.is_outside or item.path.rpartition("/")[0] in near]
        if len(items) - len(needed) >= _FEWEST_TO_LEAVE_OUT:
            inside = (item for item in needed if item.type == "folder" and not item.is_outside)
            self._folders, self.items = {item.path for item in inside} - near, needed

    def __bool__(self) -> bool:
        return bool(self._folders)

    def were_needed(
        self,
        notes: Sequence[bytes | None],
        touched: Iterable[str],
        read: Callable[[list[Item]], Iterable[Content]],
    ) -> bool:
        """Whether a run asked about any, or moved a folder above one. `notes` are the init's."""
        if not self._folders:
            return False
        if not notes or None in notes:
            return True
        above = {parent for folder in self._folders for parent in parents(folder)}
        if not above.isdisjoint(touched):
            return True
        # The init says where links led only if they led to something, which here they may not.
        links = {
            os.path.join(self._workspace, item.path): os.fsdecode(target)
            for item, target in read([item for item in self.items if item.type == "link"])
        }
        folders = {os.path.join(self._workspace, folder) for folder in self._folders}
        return any(
            not folders.isdisjoint(_places_on_the_way(note[1:], links))
            for each in notes
            for note in os.fsdecode(each or b"").split("\0")[:-1]
        )


def _places_on_the_way(path: str, links: Mapping[str, str]) -> Iterator[str]:
    """Yields each place that the kernel passes as it looks for an absolute path."""
    place, names, followed = "", path.split("/")[::-1], 0
    while names and followed <= _MOST_LINKS:
        name = names.pop()
        if name == "..":
            place = place.rpartition("/")[0]
        elif target := links.get(f"{place}/{name}"):
            place = "" if target.startswith("/") else place
            names += reversed(target.split("/"))
            followed += 1
        elif name not in ("", "."):
            yield (place := f"{place}/{name}")


def used_by(recording: Trace, seen: Seen) -> set[str] | None:
    """Returns the project's paths that a run asked about or changed, or None if that is not known."""
    run = recording.run
    # Git's index is fitted to the files, and a sandbox of the agent's own has other paths.
    if not run.watched or run.repositories or recording.facts("own sandbox"):
        return None
    paths = (*seen.statuses, *seen.listings, *seen.written, *run.runtime, *run.mounts, run.cwd)
    stored = {as_stored(path, run.workspace) for path in paths}
    stored |= {change.path for change in recording.of_type(FileChange)}
    return {path for path in stored if not path.startswith("/")}
