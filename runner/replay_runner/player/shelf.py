"""Keeps the last few episodes open, and opens one again when its files change."""

import gc
import os
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from replay_runner.errors import InputError
from replay_runner.player.episode import Episode, NotFound
from replay_runner.trace import chain
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store

_KEPT = 4


def stamp(store: Store, trace_id: str) -> object:
    """Changes when a trace grows, is closed or has something erased."""
    names = chain.CHAIN_FILE, chain.PACK_FILE, chain.SEAL_FILE
    folder = store.folder(trace_id)
    try:
        statuses = [os.stat(f"{folder}/{name}") for name in names]
    except OSError:
        return ""
    return [(status.st_size, status.st_ctime_ns) for status in statuses]


@contextmanager
def _without_collection() -> Iterator[None]:
    """Opening makes many objects and no garbage, and looking for some would take a third longer."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class Shelf:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._open: OrderedDict[str, tuple[object, Episode]] = OrderedDict()
        self._lock = threading.Lock()

    def resolve(self, name: str) -> str:
        try:
            return self._store.resolve(name)
        except InputError as error:
            raise NotFound(str(error)) from None

    def trace(self, name: str) -> Trace:
        """One of the caller's own. A trace cannot be read from two threads at once."""
        return self._store.open(self.resolve(name))

    def episode(self, name: str, head: str = "") -> Episode:
        """`head` asks for the state that the caller already has of a run that is still growing."""
        trace_id = self.resolve(name)
        with self._lock:
            version, kept = stamp(self._store, trace_id), self._open.get(trace_id)
            is_pinned = kept and not kept[1].trace.sealed and kept[1].trace.head == head
            if not kept or (kept[0] != version and not is_pinned):
                with _without_collection():
                    kept = self._open[trace_id] = version, Episode(self.trace(trace_id))
            self._open.move_to_end(trace_id)
            while len(self._open) > _KEPT:
                self._open.popitem(last=False)
            return kept[1]
