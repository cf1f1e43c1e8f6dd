"""The recorded exchanges that have not answered yet, found by any key without a search."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from replay_mocks.exchange import Exchange

type Key = Callable[[Exchange], Hashable]


@dataclass
class _Group:
    members: list[Exchange] = field(default_factory=list)
    start: int = 0
    """All before it are used."""


def _no_key(_: Exchange) -> None:
    return None


class UnusedIndex:
    def __init__(self, recorded: Iterable[Exchange], spare: Container[int]) -> None:
        self.recorded = {e.step: e for e in sorted(recorded, key=lambda e: e.step)}
        self.spare = spare
        self._unused = set(self.recorded)
        self._indexes: dict[tuple[Key, bool], dict[Hashable, _Group]] = {}

    def __contains__(self, step: int) -> bool:
        return step in self._unused

    def take(self, step: int) -> None:
        self._unused.remove(step)

    def put_back(self, step: int) -> None:
        self._unused.add(step)
        for index in self._indexes.values():
            for group in index.values():
                group.start = 0

    def _group(self, key: Key, value: Hashable, spare: bool) -> _Group:
        if (key, spare) not in self._indexes:
            index = self._indexes[key, spare] = defaultdict(_Group)
            for step, exchange in self.recorded.items():
                if (step in self.spare) == spare:
                    index[key(exchange)].members.append(exchange)
        return self._indexes[key, spare].get(value) or _Group()

    def unused(
        self, key: Key = _no_key, value: Hashable = None, *, spare: bool = False
    ) -> Iterator[Exchange]:
        """Yields the unused exchanges, spare or not as asked, in recorded order. Indexes on first read."""
        group = self._group(key, value, spare)
        while group.start < len(group.members) and group.members[group.start].step not in self:
            group.start += 1
        rest = map(group.members.__getitem__, range(group.start, len(group.members)))
        yield from (exchange for exchange in rest if exchange.step in self._unused)

    def all(self, key: Key, value: Hashable) -> list[Exchange]:
        """Returns the exchanges with this key's value, used or not and spare or not."""
        groups = (self._group(key, value, spare).members for spare in (False, True))
        return sorted((e for group in groups for e in group), key=lambda e: e.step)
