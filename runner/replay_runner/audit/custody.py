"""Changes to finished traces, made so that recorders and readers can go on beside them.

Invariants:
- One command at a time changes a store. Recorders only add traces, and take no part in that lock.
- A trace leaves `traces/`, or gives way to its new version, by one rename. What is left over lies in
  a scratch folder, which the next command clears if this one is killed.
"""

import contextlib
import ctypes
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from replay_runner.trace import chain, trials
from replay_runner.trace.snapshot import FOLDER as POOL
from replay_runner.trace.store import ORDINARY_FILES, Store

_SCRATCH = ".replay-scratch"
_SET_ASIDE = "~old"  # no trace id holds a tilde
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def scratch(store: Store, trace_id: str) -> Path:
    """Returns a trace's scratch folder: as deep as the trace's own, so that it shares the store's pool."""
    (store.root / _SCRATCH).mkdir(mode=0o700, exist_ok=True)
    return store.root / _SCRATCH / trace_id


def _clear_scratch(store: Store) -> None:
    if (folder := store.root / _SCRATCH).is_dir():
        for old in folder.glob(f"*{_SET_ASIDE}"):
            if not (place := store.folder(old.name.removesuffix(_SET_ASIDE))).exists():
                old.rename(place)
        shutil.rmtree(folder)


@contextlib.contextmanager
def exclusive(store: Store) -> Iterator[None]:
    if not store.root.is_dir():
        yield
        return
    descriptor = os.open(store.root, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:  # only with the lock, since until then the scratch folder is another command's
            _clear_scratch(store)
            trials.drop_abandoned(store)
            store.drop_abandoned()
            yield
        finally:
            _clear_scratch(store)
    finally:
        os.close(descriptor)


def is_being_written(folder: Path) -> bool:
    """Whether a writer holds its lock, as it does from before the header until after the seal."""
    try:
        with (folder / chain.CHAIN_FILE).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def replace_file(path: Path, data: bytes) -> None:
    partial = path.with_name(f"{path.name}.new")
    partial.touch(0o600)
    with partial.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def remove(store: Store, trace_id: str) -> None:
    shutil.rmtree(store.folder(trace_id).rename(scratch(store, trace_id)))


def _exchange(first: Path, second: Path) -> bool:
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    paths = _AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second)
    return rename is not None and bool(rename(*paths, _RENAME_EXCHANGE) == 0)


def swap_in(store: Store, trace_id: str) -> None:
    """Puts the trace's scratch folder in its place."""
    place, spare = store.folder(trace_id), scratch(store, trace_id)
    if not _exchange(spare, place):  # NFS cannot
        old = place.rename(scratch(store, trace_id + _SET_ASIDE))
        spare.rename(place)
        spare = old
    shutil.rmtree(spare)


def drop_unused_objects(store: Store) -> None:
    """Removes the pooled files that no trace links to. A recorder that misses one writes its own."""
    for pooled in (store.root / POOL).glob("[0-9a-f]" * 64):
        with contextlib.suppress(FileNotFoundError):
            if pooled.stat().st_nlink == 1:
                pooled.unlink()


def drop_caches(store: Store) -> None:
    for cache in (*store.root.glob("index.sqlite*"), store.root / ORDINARY_FILES):
        cache.unlink(missing_ok=True)
