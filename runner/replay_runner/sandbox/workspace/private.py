"""A replay's own copy of the files. For the next replay, only what differs is written again."""

import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from replay_runner.base.folders import remove
from replay_runner.sandbox.workspace import restore
from replay_runner.sandbox.workspace.seen import parents
from replay_runner.sandbox.workspace.tree import Change, Tree
from replay_runner.trace.snapshot import Content, Item


class PrivateWorkspace:
    def __init__(
        self,
        root: Path,
        exclude: Collection[str],
        mount_points: Mapping[str, bool],
        workspace: str = "",
        mounted: Collection[str] = (),
    ) -> None:
        """All paths are relative to `root`. `mount_points` says of each whether it is a folder, and
        `mounted` are the folders of this copy that the sandbox is given."""
        self.tree = Tree(root, exclude, set(mount_points), workspace=workspace)
        self._mounted = mounted
        self._mount_points = mount_points
        self._covered = tuple(f"{path}/" for path in mount_points)
        self._lead_to_mounts = {parent for path in mount_points for parent in parents(path)}
        self._lead_to_mounts |= {place for path in mounted for place in (path, *parents(path))}
        self._inodes: dict[str, int] = {}
        self._touched: Collection[str] = ()
        root.mkdir()
        self._mode = stat.S_IMODE(root.stat().st_mode)

    def is_intact(self) -> bool:
        """Whether the folders that mounts depend on are still in place. An agent may move them."""
        try:
            self.tree.root.chmod(self._mode)
            return self._inodes in ({}, self._fixed_inodes())
        except OSError:
            return False

    def _fixed_inodes(self) -> dict[str, int]:
        fixed = (*self._lead_to_mounts, *self._mount_points)
        return {path: os.lstat(self.tree.place_of(path)).st_ino for path in fixed}

    def fill(
        self,
        items: Sequence[Item],
        read: Callable[[list[Item]], Iterable[Content]],
        cwd: str,
        folders: Iterable[str] = (),
    ) -> None:
        """Makes the workspace hold the items. `cwd` and `folders` are made if no item makes them."""
        wanted = {item.path: item for item in items if not self._is_covered(item)}
        nearest = {path.rpartition("/")[0] for path in wanted}
        above = {
            place for folder in nearest for place in (folder, *parents(folder))
        } - wanted.keys()
        kept = self._remove_all_but(wanted, above | self._lead_to_mounts)
        self.tree.forget_all_but({*kept, *above, *self._lead_to_mounts, *self._mount_points})
        for path, is_folder in (
            dict.fromkeys(self._mounted, True) | dict(self._mount_points)
        ).items():
            restore.mount_point(self.tree, path, is_folder=is_folder)
        restore.restore(
            read([item for item in wanted.values() if item.path not in kept]), self.tree
        )
        for folder in (cwd, *folders):
            if not os.path.lexists(self.tree.root / folder) or ".." in folder.split("/"):
                restore.mount_point(self.tree, folder, is_folder=True)
        self._inodes = self._fixed_inodes()

    def changes(self, touched: Collection[str]) -> Iterator[Change]:
        self._touched = touched  # a file's times are too coarse to show every write
        return self.tree.changes(touched)

    def _is_as_wanted(self, item: Item, status: os.stat_result) -> bool:
        """Whether a file can stay. A redacted one cannot: another trace's stand-ins may differ in shape."""
        is_in_doubt = item.redacted or item.path in self._touched
        return not is_in_doubt and self.tree.still_holds(item, status)

    def _is_covered(self, item: Item) -> bool:
        if item.path in self._lead_to_mounts:
            return item.type != "folder"
        return f"{item.path}/".startswith(self._covered)

    def _remove_all_but(self, wanted: Mapping[str, Item], above: Collection[str]) -> set[str]:
        """Returns the files and links that are still as wanted. `above` are folders with no item."""
        kept, folders = set(), [""]
        while folders:
            folder = folders.pop()
            for entry in list(os.scandir(self.tree.place_of(folder))):
                path, status = folder + entry.name, entry.stat(follow_symlinks=False)
                item = wanted.get(path)
                if path in self._mount_points:
                    continue
                if stat.S_ISDIR(status.st_mode):
                    os.chmod(entry.path, self._mode)
                    if path in above or (item and item.type == "folder"):
                        folders.append(f"{path}/")
                    else:
                        remove(Path(entry.path))
                        if os.path.lexists(entry.path):
                            os.rmdir(entry.path)  # raises what kept it from being removed
                elif item and self._is_as_wanted(item, status):
                    kept.add(path)
                else:
                    os.unlink(entry.path)
        return kept
