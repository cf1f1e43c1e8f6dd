"""Keeps what a recorded run uses of the file system, as it was before the run.

Invariants:
- The first look at a path wins. The init holds back a path's first change until we have looked, so
  that look shows the state before the run.
- Content is read only of a file that the run opened, or is about to move or overwrite.
- All that lies below a path that was absent is the run's own work.
"""

import contextlib
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Literal

from replay_runner.base import limits
from replay_runner.base.errors import PastLimit
from replay_runner.sandbox import runtime
from replay_runner.sandbox.layout import is_provided
from replay_runner.sandbox.workspace.pins import Pins
from replay_runner.sandbox.workspace.seen import Seen, Status, as_stored, is_within, parents
from replay_runner.sandbox.workspace.tree import (
    Change,
    Tree,
    check_place,
    check_written,
    item_of,
    read_content,
)
from replay_runner.trace.snapshot import Content, Item

type Use = Literal["read", "look", "list", "execute", "write", "move", "remove"]

_MOST_LINKS = 40
_ELF = b"\x7fELF"


def _status(path: str) -> Status | None:
    try:
        return Status.of(os.lstat(path))
    except OSError:
        return None


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


class UsedFiles:
    def __init__(
        self,
        tree: Tree,
        in_snapshot: Collection[str],
        hidden: Collection[str],
        on_content: Callable[[str, bytes], bool],
        is_gits: Callable[[str, Use], bool],
        *,
        in_image: bool,
    ) -> None:
        """`in_snapshot` are paths of `tree`, and `hidden` our own folders. `on_content` is shown
        each file that is read, and says whether it may be stored."""
        self._tree, self._workspace, self._in_image = tree, str(tree.root), in_image
        self._in_snapshot = set(map(tree.place_of, in_snapshot))
        self._in_snapshot.add(self._workspace)
        self._hidden, self._on_content, self._is_gits = hidden, on_content, is_gits
        self._before: dict[str, Status | None] = {}
        self._contents: dict[str, bytes] = {}
        self._withheld: set[str] = set()
        self._held_bytes = 0
        self._changed: set[str] = set()
        self._executed: set[str] = set()
        self._listings: dict[str, list[str]] = {}
        self._real_folders: dict[str, str] = {}
        self._runtime_above: dict[str, str] = {}
        self.pins = Pins()
        self.runtime: set[str] = set()
        """The folders of programs and libraries, which a replay mounts."""

    def mount(self, paths: Iterable[Path]) -> None:
        """Takes these folders for the runtime's, and keeps the links that lead to them."""
        for path in paths:
            real = self._resolve(str(path))
            if os.path.isdir(real) and not is_provided(real):
                self.runtime.add(real)
        self._runtime_above.clear()

    def note(self, use: Use, path: str) -> None:
        """Raises PastLimit once the files are more than a trace may hold."""
        if self._in_image and not is_within(path, self._workspace):
            return
        is_change = use in ("write", "move", "remove")
        real = path if is_change else self._resolve(path)
        if self._is_hidden(real) or self._is_gits(real, use) or self._is_excluded(real):
            return
        status = self._meet(real)
        if is_change:
            self._real_folders.clear()
            self._changed.add(real)
            self._save_before_change(real, use)
        elif use == "list":
            self._list(real)
        elif use == "execute" and real not in self._executed:
            self._note_interpreter(real)
        if (
            use in ("read", "execute")
            and status
            and status.is_file
            and real not in self._in_snapshot
        ):
            with contextlib.suppress(OSError):  # then the agent could not read it either
                self._save_read(real, status, path if use == "execute" else "")

    def is_new(self, path: str) -> bool:
        """Whether the run made this path, or a folder above it."""
        return any(self._before.get(place, True) is None for place in (path, *parents(path)))

    def was_changed(self, path: str) -> bool:
        return path in self._changed or self.is_new(path)

    def _is_hidden(self, path: str) -> bool:
        return any(path.startswith(f"{folder}/") for folder in self._hidden)

    def _is_excluded(self, path: str) -> bool:
        stored = as_stored(path, self._workspace)
        return stored != path and self._tree.excludes(stored)

    def _meet(self, path: str) -> Status | None:
        """Returns the status that a path had before the run. No folder on its way may be a link."""
        if path not in self._before:
            folder = path.rpartition("/")[0]
            above = self._meet(folder) if folder else None
            status = _status(path) if not folder or (above and above.is_folder) else None
            self._before[path] = status
            if status and status.is_link:
                self._contents[path] = read_content(path, "link")
            if len(self._before) > limits.FILES:
                raise PastLimit(f"the run used more than the limit of {limits.FILES:,} files.")
        return self._before[path]

    def _resolve(self, path: str, depth: int = 0) -> str:
        """Returns the path with no link in it, and keeps each link on the way."""
        folder, _, name = path.rpartition("/")
        if folder not in self._real_folders:
            self._real_folders[folder] = self._resolve(folder, depth).rstrip("/") if folder else ""
        above = self._real_folders[folder]
        if name in ("", ".", ".."):
            return (above.rpartition("/")[0] if name == ".." else above) or "/"
        real = f"{above}/{name}"
        try:
            target = os.readlink(real)
        except OSError:
            return real
        if depth > _MOST_LINKS or is_within(real, "/proc") or is_within(real, "/dev"):
            return real
        if not (self._is_hidden(real) or self._is_excluded(real) or self._is_gits(real, "look")):
            self._meet(real)
        return self._resolve(os.path.join(f"{above}/", target), depth + 1)

    def _runtime_of(self, folder: str) -> str:
        """Returns the outermost folder of programs and libraries that holds this one, or ""."""
        if folder and folder not in self._runtime_above:
            found = self._runtime_of(folder.rpartition("/")[0])
            if not found and (folder in self.runtime or self._is_installation(folder)):
                found = folder
            self._runtime_above[folder] = found
        return self._runtime_above.get(folder, "")

    def _is_mounted(self, path: str) -> bool:
        return not self.runtime.isdisjoint([path, *parents(path)])

    def _is_installation(self, folder: str) -> bool:
        is_candidate = self._meet(folder) and not is_within(self._workspace, folder)
        if not is_candidate or folder in self._in_snapshot or is_provided(folder):
            return False
        if not runtime.is_installation(Path(folder)):
            return False
        self.runtime.add(folder)
        if not self._in_image:
            self.mount(runtime.beneath(Path(folder), self._tree.root))
        return True

    def _save_read(self, path: str, status: Status, called: str) -> None:
        if path in self._contents or path in self._withheld:
            return
        is_mounted = is_provided(path) or self._runtime_of(path.rpartition("/")[0])
        if is_mounted or "/__pycache__/" in path:
            if called and path not in self._changed:
                self.pins.add(path, called)
        elif path in self._changed:
            if _status(path) == status:  # its removal failed
                self._save(path)
        elif status.size > limits.HELD_FILE_BYTES or self._is_binary_program(path):
            self.pins.add(path, called)
            self.runtime.add(path)
        else:
            self._save(path)

    def _note_interpreter(self, program: str) -> None:
        """Notes a script's interpreter or a program's loader, which the kernel opens unseen."""
        self._executed.add(program)
        if interpreter := runtime.interpreter_of(program):
            self.note("execute", interpreter)

    def _is_binary_program(self, path: str) -> bool:
        with open(path, "rb") as file:
            return file.read(len(_ELF)) == _ELF

    def _save(self, path: str) -> None:
        status = self._before[path]
        assert status
        self._held_bytes += status.size
        if self._held_bytes > limits.SNAPSHOT_BYTES:
            raise PastLimit(
                f"{path} takes the files that the run used past the limit of "
                f"{limits.megabytes(limits.SNAPSHOT_BYTES)}. If it is in the project, list it in "
                "`exclude` under [sandbox] in replay.toml."
            )
        data = self._contents[path] = read_content(path, "file")
        if not self._on_content(as_stored(path, self._workspace), data):
            self._withheld.add(path)

    def _save_before_change(self, path: str, use: Use) -> None:
        waiting = [path]
        while waiting:
            place = waiting.pop()
            status = self._meet(place)
            if status and status.is_folder and use == "move" and "/__pycache__" not in place:
                self._note_names(place)
                waiting += (f"{place}/{name}" for name in _names(place))
            elif status and status.is_file and place not in self._contents:
                was_pinned = place in self.pins
                if (use != "remove" or was_pinned) and "/__pycache__/" not in place:
                    self.pins.discard(place)
                    self.runtime.discard(place)
                    self._save(place)
            self._changed.add(place)
        self._runtime_of(path.rpartition("/")[0])

    def _list(self, folder: str) -> None:
        if not (is_provided(folder) or self._runtime_of(folder.rstrip("/"))):
            self._note_names(folder)

    def _note_names(self, folder: str) -> None:
        names = [] if folder in self._hidden else _names(folder)
        known = self._listings.get(folder, [])
        # A name that is gone keeps its place, before the next one that is still there.
        present, gone, before = set(names), list[str](), {}
        for name in known:
            if name in present:
                before[name], gone = gone, []
            elif name not in (".", ".."):
                gone.append(name)
        merged = [each for name in names for each in (*before.get(name, ()), name)]
        self._listings[folder] = [".", "..", *merged, *gone]
        for path in (os.path.join(folder, name) for name in names):
            if not (self._is_excluded(path) or self._is_gits(path, "look")):
                self._meet(path)

    def _existing(self) -> Iterator[tuple[str, Status]]:
        for path, status in self._before.items():
            is_plain = status and (status.is_file or status.is_folder or status.is_link)
            if status and is_plain and not (is_provided(path) and path.count("/") > 1):
                yield path, status

    def contents(self) -> Iterator[Content]:
        """Yields the files and links that the run used, and that the snapshot lacks."""
        for path, status in self._existing():
            is_needed = path not in self._in_snapshot and not is_provided(path)
            if is_needed and path in self._contents and path not in self._withheld:
                item = _item(as_stored(path, self._workspace), status)
                yield item._replace(on_use=True), self._contents[path]

    def seen(self) -> Seen:
        statuses = dict(self._existing())
        held = self._in_snapshot | (self._contents.keys() - self._withheld)
        stubs = {
            path
            for path in statuses.keys() - held
            if not is_provided(path) and (path in self._changed or not self._is_mounted(path))
        }
        written = {
            path for path in self._changed if self._is_mounted(path) and "/__pycache__" not in path
        }
        return Seen(statuses, stubs, self._listings, written)

    def changes(self) -> Iterator[Change]:
        """Yields each path that the run left otherwise than it found it."""
        paths, waiting = set(self._changed), list(self._changed)
        while waiting:
            path = waiting.pop()
            now = _status(path)
            if now and now.is_folder and self.is_new(path) and not self._is_left_out(f"{path}/"):
                found = {f"{path}/{name}" for name in _names(path)} - paths
                paths |= found
                waiting += found
        total = 0
        for path in sorted(path for path in paths if not self._is_left_out(path)):
            stored = as_stored(path, self._workspace)
            before = None if self.is_new(path) else self._before.get(path)
            # What a link that took a folder's place leads to is not at this path.
            is_there = os.path.realpath(folder := os.path.dirname(path)) == folder
            now = _status(path) if is_there else None
            if now and (now.is_file or now.is_folder or now.is_link):
                check_place(stored, 0)
                check_written(stored, now.size, total := total + now.size)
                item = _item(stored, now)
                data = read_content(path, item.type)
                if not before:
                    yield Change(item, "created", data)
                elif now != before and self._differs(path, _item(stored, before), item, data):
                    yield Change(item, "changed", data)
                elif now == before and self._contents.get(path, data) != data:
                    yield Change(item, "changed", data)  # within one tick of the file clock
            elif before and (before.is_file or before.is_folder or before.is_link):
                yield Change(_item(stored, before), "deleted")

    def _differs(self, path: str, old: Item, new: Item, data: bytes) -> bool:
        if old.type != new.type or (new.type != "link" and old.mode != new.mode):
            return True
        if new.type == "file" and path not in self._contents:  # it was removed unread
            return not self._tree.held(new.path, data)
        return new.type != "folder" and self._contents[path] != data

    def _is_left_out(self, path: str) -> bool:
        return self._tree.ignores_changes_to(as_stored(path, self._workspace))


def _item(path: str, status: Status) -> Item:
    return item_of(path, stat.S_IFMT(status.mode), status.mode, status.modified_ns)
