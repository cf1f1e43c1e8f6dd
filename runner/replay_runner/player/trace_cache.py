"""Keeps the last few episodes open, and opens one again when its files change."""

import asyncio
import os
from collections import OrderedDict

from replay_runner.base.errors import InputError
from replay_runner.player.episode import Episode
from replay_runner.player.web import NotFound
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


class TraceCache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._open: OrderedDict[str, tuple[object, Episode]] = OrderedDict()
        self._opening = asyncio.Lock()

    def resolve(self, name: str) -> str:
        try:
            return self._store.resolve(name)
        except InputError as error:
            raise NotFound(str(error)) from None

    def trace(self, name: str) -> Trace:
        """Opens a trace for the caller alone: a trace cannot be read from two threads at once."""
        return self._store.open(self.resolve(name))

    def _current(self, trace_id: str, head: str) -> Episode | None:
        version, episode = self._open.get(trace_id, (None, None))
        is_pinned = episode and not episode.trace.sealed and episode.trace.head == head
        return episode if is_pinned or version == stamp(self._store, trace_id) else None

    async def episode(self, name: str, head: str = "") -> Episode:
        """Returns an open episode. `head` asks for the state that the caller has of a growing run."""
        trace_id = (
            await asyncio.to_thread(self.resolve, name) if name == "last" else self.resolve(name)
        )
        if episode := self._current(trace_id, head):
            self._open.move_to_end(trace_id)
            return episode
        async with self._opening:
            if episode := self._current(trace_id, head):
                return episode
            version = stamp(self._store, trace_id)
            episode = await asyncio.to_thread(lambda: Episode(self.trace(trace_id)))
            self._open[trace_id] = version, episode
            self._open.move_to_end(trace_id)
            if len(self._open) > _KEPT:
                self._open.popitem(last=False)
            return episode
