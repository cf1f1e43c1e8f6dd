"""A place for traces that are only tried. They are never listed, and go when the search ends."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from replay_runner.trace.store import Store

_FOLDER = ".trials"


class TrialStore(Store):
    """A store for trials. It has the real store's `root`, which a replay must hide from its agent."""

    def __init__(self, root: Path, folder: Path) -> None:
        super().__init__(root)
        self._traces = folder / "traces"
        self._traces.mkdir()


def _lock(stack: contextlib.ExitStack, folder: Path, flags: int = 0) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    stack.callback(os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_EX | flags)


def drop_abandoned(store: Store) -> None:
    """Removes the trials that a killed search left."""
    with contextlib.ExitStack() as locks, contextlib.suppress(FileNotFoundError):
        _lock(locks, store.root / _FOLDER)
        for folder in (store.root / _FOLDER).iterdir():
            with contextlib.suppress(BlockingIOError, FileNotFoundError):
                _lock(locks, folder, fcntl.LOCK_NB)
                shutil.rmtree(folder)


def searches(store: Store) -> list[Path]:
    """Returns each search's folder. After `drop_abandoned`, all are running."""
    return sorted(store.root.glob(f"{_FOLDER}/*"))


@contextlib.contextmanager
def beside(store: Store) -> Iterator[TrialStore]:
    store.prepare()
    drop_abandoned(store)
    (store.root / _FOLDER).mkdir(mode=0o700, exist_ok=True)
    with contextlib.ExitStack() as held:
        with contextlib.ExitStack() as until_held:
            _lock(until_held, store.root / _FOLDER)
            folder = Path(tempfile.mkdtemp(dir=store.root / _FOLDER))
            _lock(held, folder)
        held.callback(shutil.rmtree, folder, ignore_errors=True)
        yield TrialStore(store.root, folder)
