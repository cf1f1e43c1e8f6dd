"""Keeps the last few episodes open, and opens one again when its files change."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable

from replay_runner.base.errors import InputError
from replay_runner.player.episode import Episode
from replay_runner.player.findings import keep_flags
from replay_runner.player.kept import Kept, stamp
from replay_runner.player.web import NotFound, in_slices
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store
from replay_runner.views import Document

_KEPT = 4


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

    async def _id_of(self, name: str) -> str:
        return await asyncio.to_thread(self.resolve, name) if name == "last" else self.resolve(name)

    async def flags(
        self, name: str, head: str = "", rest: Callable[[], float] = lambda: 0
    ) -> list[Document]:
        """Returns a run's flags, reading it only if they are not kept. `rest` is as for `in_slices`."""
        trace_id = await self._id_of(name)
        kept = Kept(self._store, "flags", trace_id)
        if not (found := kept.read()):
            episode = await self.episode(trace_id, head)
            await in_slices(episode.watch(), rest)
            found = keep_flags(kept, episode)
        return list(found["flags"])

    async def episode(self, name: str, head: str = "") -> Episode:
        """Returns an open episode. `head` asks for the state that the caller has of a growing run."""
        trace_id = await self._id_of(name)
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
