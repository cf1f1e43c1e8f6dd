"""Writes a snapshot into a private folder, and nowhere else."""

import contextlib
import errno
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import PurePosixPath

from replay_runner.base.errors import InputError, MachineError
from replay_runner.sandbox.workspace.tree import Tree, check_place
from replay_runner.trace.snapshot import Content, Item

_AGAIN = "Record the run again."
_NO_ROOM = errno.ENOSPC, errno.EDQUOT


def _parts(path: str) -> tuple[str, ...]:
    parts = PurePosixPath(path).parts
    if not parts or parts[0].startswith("/") or ".." in parts or "\0" in path:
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


def _make_folders(tree: Tree, parts: tuple[str, ...], known: set[tuple[str, ...]]) -> None:
    """Makes a path's folders. A link that an earlier snapshot left is no folder, wherever it leads."""
    for count in range(1, len(parts) + 1) if parts not in known else ():
        if parts[:count] not in known:
            folder = tree.root.joinpath(*parts[:count])
            if folder.is_symlink() or not folder.is_dir():
                folder.mkdir()
            tree.remember(Item(path="/".join(parts[:count]), type="folder"), b"")
            known.add(parts[:count])


def restore(contents: Iterable[Content], tree: Tree) -> None:
    """Writes the contents into the tree. Links are made last, and none is followed."""
    links, folders = [], []
    known: set[tuple[str, ...]] = set()
    for count, (item, data) in enumerate(contents, 1):
        parts = _parts(item.path)
        check_place(item.path.removeprefix(f"{tree.workspace}/"), count)
        with _explained(item.path, tree):
            _make_folders(tree, parts if item.type == "folder" else parts[:-1], known)
            if item.type == "link":
                links.append((item, data))
            elif item.type == "folder":
                folders.append((item, data))
            else:
                with open(tree.root / item.path, "wb", opener=_not_through_links) as file:
                    file.write(data)
                _finish(item, data, tree)
    for item, data in links:
        with _explained(item.path, tree):
            os.symlink(data, tree.root / item.path)
            tree.remember(item, data)
    for item, data in sorted(folders, key=lambda content: content[0].path, reverse=True):
        with _explained(item.path, tree):
            _finish(item, data, tree)


def _not_through_links(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


def _finish(item: Item, data: bytes, tree: Tree) -> None:
    (tree.root / item.path).chmod(item.mode & (0o3777 if item.type == "folder" else 0o777))
    os.utime(tree.root / item.path, ns=(item.modified_ns, item.modified_ns))
    tree.remember(item, data)


def mount_point(tree: Tree, path: str, *, is_folder: bool) -> None:
    """Makes a mount point, which an engine would make as root, and would follow a link to make."""
    place = tree.root
    for name in _parts(path) if path != "." else ():
        place /= name
        with _explained(path, tree):
            if place.is_symlink():
                place.unlink()
            if not place.exists() and (is_folder or place != tree.root / path):
                place.mkdir()
                tree.remember(Item(path=str(place.relative_to(tree.root)), type="folder"), b"")
            elif not place.exists():
                place.touch()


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
