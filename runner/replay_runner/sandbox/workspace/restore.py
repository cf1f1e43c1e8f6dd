"""Writes a snapshot into a private folder, and nowhere else."""

import contextlib
import errno
import os
import stat
from collections.abc import Collection, Iterable, Iterator

from replay_runner.base.errors import InputError, MachineError
from replay_runner.sandbox.workspace.tree import Tree, check_place
from replay_runner.trace.pack import write_all
from replay_runner.trace.snapshot import Content, Item

_AGAIN = "Record the run again."
_NO_ROOM = errno.ENOSPC, errno.EDQUOT


def _parts(path: str) -> list[str]:
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if not parts or path.startswith("/") or ".." in parts or "\0" in path:
        raise InputError(f"the trace names {path!r}, which is outside the workspace. {_AGAIN}")
    return parts


@contextlib.contextmanager
def _explained(path: str, tree: Tree) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, OverflowError) as error:
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            raise MachineError(
                f"there is no room for the replay's copy of the workspace in {tree.root}. "
                "Free some space, or set TMPDIR to a folder on another disk."
            ) from None
        cause = getattr(error, "strerror", None) or error
        if isinstance(error, FileExistsError | IsADirectoryError | NotADirectoryError):
            cause = "it, or a folder on the way to it, is there twice, once as a link or a file"
        raise InputError(f"the snapshot's {path!r} cannot be restored: {cause}. {_AGAIN}") from None


def _kind_at(place: str) -> int:
    """Returns the type bits of what is at a place, following no link, or 0."""
    try:
        return stat.S_IFMT(os.lstat(place).st_mode)
    except FileNotFoundError:
        return 0


def _make_folders(tree: Tree, parts: list[str], known: set[str]) -> None:
    """Makes a path's folders. A link that an earlier snapshot left is no folder, wherever it leads."""
    for count in range(1, len(parts) + 1) if "/".join(parts) not in known else ():
        if (folder := "/".join(parts[:count])) not in known:
            if _kind_at(tree.place_of(folder)) != stat.S_IFDIR:
                os.mkdir(tree.place_of(folder))
            tree.remember(Item(folder, "folder"), b"")
            known.add(folder)


def restore(contents: Iterable[Content], tree: Tree) -> None:
    """Writes the contents into the tree. Links are made last, and none is followed."""
    links, folders, known = [], [], set[str]()
    for count, (item, data) in enumerate(contents, 1):
        parts = _parts(item.path)
        check_place(item.path.removeprefix(f"{tree.workspace}/"), count)
        with _explained(item.path, tree):
            _make_folders(tree, parts if item.type == "folder" else parts[:-1], known)
            if item.type == "link":
                links.append((item, data))
            elif item.type == "folder":
                folders.append(item)
            else:
                _write(item, data, tree)
    for item, data in links:
        with _explained(item.path, tree):
            os.symlink(data, tree.place_of(item.path))
            tree.remember(item, data)
    for item in sorted(folders, key=lambda item: item.path, reverse=True):
        with _explained(item.path, tree):
            os.chmod(tree.place_of(item.path), item.mode & 0o3777)
            os.utime(tree.place_of(item.path), ns=(item.modified_ns, item.modified_ns))
            tree.remember(item, b"")


def _write(item: Item, data: bytes, tree: Tree) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
    file = os.open(tree.place_of(item.path), flags, 0o600)
    try:
        write_all(file, data)
        os.fchmod(file, item.mode & 0o777)
        os.utime(file, ns=(item.modified_ns, item.modified_ns))
        tree.remember(item, data, os.fstat(file))
    finally:
        os.close(file)


def mount_point(tree: Tree, path: str, *, is_folder: bool) -> None:
    """Makes a mount point, which an engine would make as root, and would follow a link to make."""
    parts = _parts(path) if path != "." else []
    with _explained(path, tree):
        for count in range(1, len(parts) + 1):
            place = tree.place_of(inside := "/".join(parts[:count]))
            if (kind := _kind_at(place)) == stat.S_IFLNK:
                os.unlink(place)
            elif kind:
                continue
            if is_folder or count < len(parts):
                os.mkdir(place)
                tree.remember(Item(inside, "folder"), b"")
            else:
                os.close(os.open(place, os.O_WRONLY | os.O_CREAT, 0o666))


def as_before_the_run(
    current: Iterable[Content], recorded: Iterable[Content], changed: Collection[str]
) -> Iterator[Content]:
    """The working tree, with the paths that the recorded run changed put back."""
    put_back = [(item, data) for item, data in recorded if item.path in changed]
    not_folders = tuple(f"{item.path}/" for item, _ in put_back if item.type != "folder")
    for item, data in current:
        if item.path not in changed and not item.path.startswith(not_folders):
            yield item, data
    yield from put_back
