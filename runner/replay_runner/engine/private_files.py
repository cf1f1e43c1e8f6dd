"""The sandbox's private copy of the files: filled for each replay, then searched for changes."""

import contextlib
import os
import stat
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from replay_runner.base.errors import InputError
from replay_runner.sandbox.layout import SHARED_MEMORY, Layout, Mount
from replay_runner.sandbox.workspace.private import PrivateWorkspace
from replay_runner.sandbox.workspace.seen import as_stored, is_plain_path, is_within, parents
from replay_runner.sandbox.workspace.tree import Change, item_of, read_content
from replay_runner.trace.snapshot import Content, Item, Objects


class PrivateFiles:
    """A sandbox's private files. Paths are absolute, as the agent sees them; `root` stands for `/`."""

    def __init__(
        self,
        root: Path,
        exclude: Collection[str],
        layout: Layout,
        workspace: str,
        private: Collection[Mount],
        copies: Collection[tuple[str, str]] = (),
    ) -> None:
        self._root, self._workspace, self._copies = root, workspace, dict(copies)
        self._folders = [mount.source for mount in private]
        self._held = tuple(f"{folder.rstrip('/')}/" for folder in self._folders)
        self._always_there = [f for f in ("/tmp", "/var/tmp", layout.home) if self.holds(f)]
        others = {
            m.target: m.source for m in layout.all_mounts() if not is_within(m.source, str(root))
        }
        self.mount_points = {
            target: not os.path.exists(source) or os.path.isdir(source)
            for target, source in others.items()
            if self.holds(target) and others.keys().isdisjoint(parents(target))
        }
        """Each with whether it is a folder."""
        self._tree = PrivateWorkspace(
            root, exclude, {path[1:]: kind for path, kind in self.mount_points.items()},
            workspace[1:], [folder[1:] for folder in self._folders],
        )  # fmt: skip

    def holds(self, path: str) -> bool:
        return f"{path}/".startswith(self._held)

    def on_host(self, path: str) -> Path:
        return Path(f"{self._root}{path}")

    def is_intact(self) -> bool:
        return self._tree.is_intact()

    def fill(
        self,
        items: Mapping[str, Item],
        objects: Objects,
        cwd: str,
        links: Mapping[str, str],
        unredact: Callable[[bytes], bytes] = bytes,
    ) -> None:
        """Writes the items, and `links` where no item is. `unredact` puts stand-ins into a file."""
        if bad := next((path for path in (cwd, *items) if not is_plain_path(path)), None):
            raise InputError(
                f"the trace names {bad!r}, which is no plain path. Record the run again."
            )
        made = {path: os.fsencode(target) for path, target in links.items() if path not in items}
        wanted = {path: Item(path=path, type="link", digest=links[path]) for path in made}
        wanted |= items
        sources = {}
        for path, source in self._copies.items():
            with contextlib.suppress(OSError):
                status = os.lstat(source)
                if path not in items or not items[path].object:
                    kind, sources[path] = stat.S_IFMT(status.st_mode), source
                    wanted[path] = item_of(path, kind, status.st_mode, status.st_mtime_ns)

        def read(due: list[Item]) -> Iterator[Content]:
            for item, data in objects.contents(due):
                path = f"/{item.path}"
                if path in sources:
                    data = read_content(sources[path], item.type)
                yield item, made.get(path, unredact(data) if item.redacted else data)

        inside = (item._replace(path=path[1:]) for path, item in wanted.items() if self.holds(path))
        self._tree.fill(list(inside), read, cwd[1:], (f[1:] for f in self._always_there))

    def changes(self, touched: Collection[str]) -> Iterator[Change]:
        """Yields the changed files. Their paths, and `touched`, are as a trace names them."""
        places = {os.path.join(self._workspace, path)[1:] for path in touched}
        for change in self._tree.changes(places):
            place = change.item.path
            # The init reports none of the semaphores and blocks that runtimes keep there.
            if is_within(f"/{place}", SHARED_MEMORY) and places.isdisjoint(
                [place, *parents(place)]
            ):
                continue
            path = as_stored(f"/{place}", self._workspace)
            yield replace(change, item=change.item._replace(path=path))
