"""Opens a project's baselines for a change."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from replay_runner.formats.saved.folder import SavedFolder
from replay_runner.trace import lineage
from replay_runner.trace.lineage import Lineage, Marks
from replay_runner.trace.store import Store


class Baselines(NamedTuple):
    marks: Marks
    folder: SavedFolder
    known: Lineage


@contextlib.contextmanager
def changing(root: Path, store: Store, *, needs_all: bool = False) -> Iterator[Baselines]:
    """Locks the marks and loads `replays/`. With `needs_all`, a file that cannot be read is an error."""
    with lineage.changing(store) as marks:
        folder = SavedFolder(root, store, marks)
        if (problems := folder.load_all()) and needs_all:
            raise problems[0]
        yield Baselines(marks, folder, Lineage(store.summaries(), marks))
