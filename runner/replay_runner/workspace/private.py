"""A replay's own copy of the workspace. For the next replay, only what differs is written again."""

import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from replay_runner.folders import remove
from replay_runner.trace.snapshot import Content, Item
from replay_runner.workspace import restore
from replay_runner.workspace.tree import Change, Tree


def _parents(path: str) -> list[str]:
    return [str(parent) for parent in PurePosixPath(path).parents[:-1]]


class PrivateWorkspace:
    def __init__(
        self, root: Path, exclude: Collection[str], mount_points: Mapping[str, bool]
    ) -> None:
        """`mount_points` says of each whether it is a folder."""
        self.tree = Tree(root, exclude, set(mount_points))
        self._mount_points = mount_points
        self._lead_to_mounts = {parent for path in mount_points for parent in _parents(path)}
        self._inodes: dict[str, int] = {}
        self._touched: Collection[str] = ()
        root.mkdir()
        self._mode = stat.S_IMODE(root.stat().st_mode)

    def is_intact(self) -> bool:
        """False once an agent has moved a folder that a mount depends on."""
        try:
            self.tree.root.chmod(self._mode)
            return self._inodes in ({}, self._fixed_inodes())
        except OSError:
            return False

    def _fixed_inodes(self) -> dict[str, int]:
        fixed = (*self._lead_to_mounts, *self._mount_points)
        return {path: os.lstat(self.tree.root / path).st_ino for path in fixed}

    def fill(
        self, items: Sequence[Item], read: Callable[[list[Item]], Iterable[Content]], cwd: str
    ) -> None:
        wanted = {item.path: item for item in items if not self._is_covered(item)}
        kept = self._remove_all_but(wanted)
        self.tree.forget_all_but({*kept, *self._lead_to_mounts, *self._mount_points})
        restore.restore(
            read([item for item in wanted.values() if item.path not in kept]), self.tree
        )
        if not (self.tree.root / cwd).is_dir():
            restore.mount_point(self.tree, cwd, is_folder=True)
        for path, is_folder in self._mount_points.items():
            restore.mount_point(self.tree, path, is_folder=is_folder)
        self._inodes = self._fixed_inodes()

    def changes(self, touched: Collection[str]) -> Iterator[Change]:
        self._touched = touched  # a file's times are too coarse to show every write
        return self.tree.changes(touched)

    def _is_covered(self, item: Item) -> bool:
        if item.path in self._lead_to_mounts:
            return item.type != "folder"
        return any(f"{item.path}/".startswith(f"{path}/") for path in self._mount_points)

    def _remove_all_but(self, wanted: Mapping[str, Item]) -> set[str]:
        """Returns the files and links that are still as wanted."""
        kept, folders = set(), [""]
        while folders:
            folder = folders.pop()
            for entry in list(os.scandir(self.tree.root / folder)):
                path, status = folder + entry.name, entry.stat(follow_symlinks=False)
                item = wanted.get(path)
                if path in self._mount_points:
                    continue
                if stat.S_ISDIR(status.st_mode):
                    os.chmod(entry.path, self._mode)
                    if path in self._lead_to_mounts or (item and item.type == "folder"):
                        folders.append(f"{path}/")
                    else:
                        remove(Path(entry.path))
                        if os.path.lexists(entry.path):
                            os.rmdir(entry.path)  # raises what kept it from being removed
                elif item and path not in self._touched and self.tree.still_holds(item, status):
                    kept.add(path)
                else:
                    os.unlink(entry.path)
        return kept
