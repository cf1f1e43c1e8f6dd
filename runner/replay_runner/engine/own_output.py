"""Tells a project's files from those to which the running command writes its own output."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from replay_runner.sandbox.workspace.tree import Tree
from replay_runner.trace.snapshot import Item


def files_but_our_output(
    tree: Tree, outputs: Iterable[Path] = ()
) -> list[tuple[Item, os.stat_result]]:
    """Returns a tree's files and links, without our standard output and error, and these outputs."""
    ours = set()
    places: list[int | Path] = [1, 2, *outputs]
    for place in places:
        with contextlib.suppress(OSError):
            status = os.stat(place)
            ours.add((status.st_dev, status.st_ino))
    return [
        (item, status)
        for item, status in tree.survey()
        if item.type != "folder" and (status.st_dev, status.st_ino) not in ours
    ]
