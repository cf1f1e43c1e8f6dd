"""Writes a snapshot into a private folder, and nowhere else."""

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import PurePosixPath

from replay_runner.errors import InputError
from replay_runner.trace.snapshot import Content, Item
from replay_runner.workspace.tree import Tree


def restore(contents: Iterable[Content], tree: Tree) -> None:
    """Links are made last, so that no write can go through one."""
    links, folders = [], []
    for item, data in contents:
        parts = PurePosixPath(item.path).parts
        if not parts or parts[0].startswith("/") or ".." in parts or "\0" in item.path:
            raise InputError(f"the snapshot names {item.path!r}, which is outside the workspace.")
        path = tree.root / item.path
        path.parent.mkdir(parents=True, exist_ok=True)
        if item.type == "link":
            links.append((item, data))
        elif item.type == "folder":
            path.mkdir(exist_ok=True)
            folders.append((item, data))
        else:
            path.write_bytes(data)
            path.chmod(item.mode & 0o777)
            os.utime(path, ns=(item.modified_ns, item.modified_ns))
            tree.remember(item, data)
    for item, data in links:
        if os.path.lexists(tree.root / item.path):
            raise InputError(f"the snapshot holds {item.path!r} twice, once as a link.")
        os.symlink(data, tree.root / item.path)
        tree.remember(item, data)
    for item, data in sorted(folders, key=lambda content: content[0].path, reverse=True):
        (tree.root / item.path).chmod(item.mode & 0o777)
        os.utime(tree.root / item.path, ns=(item.modified_ns, item.modified_ns))
        tree.remember(item, data)


def mount_point(tree: Tree, path: str, *, is_folder: bool) -> None:
    """Made here, because an engine would make it as root, and would follow a link to do so."""
    place = tree.root
    for name in PurePosixPath(path).parts:
        place /= name
        if place.is_symlink():
            place.unlink()
        if not place.exists() and (is_folder or place != tree.root / path):
            place.mkdir()
            tree.remember(Item(path=str(place.relative_to(tree.root)), type="folder"), b"")
    if not place.exists():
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
