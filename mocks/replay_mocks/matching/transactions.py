"""Keeps each call in its transaction or stream, whichever connection of a pool carries that.

Invariant: a call matches only one that came after the same calls in its own transaction.
"""

from collections.abc import Callable, Container, Hashable, Iterator, Sequence

from replay_mocks.exchange import Exchange, Origin
from replay_mocks.matching.differences import Difference
from replay_mocks.protocols import protocol_of, wire_protocol_of

type _Place = tuple[int, int]


def _place(exchange: Exchange) -> _Place:
    return exchange.origin.connection, exchange.origin.position + 1


def _place_before(exchange: Exchange) -> _Place:
    return exchange.origin.connection, exchange.origin.follows


def _after(before: Exchange | None) -> str:
    return f"after {protocol_of(before).subject(before)}" if before else "first"


class Transactions:
    def __init__(
        self,
        recorded: Sequence[Exchange],
        identity: Callable[[Exchange], Hashable],
        spare: Container[int],
    ) -> None:
        """`spare` steps may be a hooked function's, which a replay leaves out of the transaction."""
        self._next = {_place_before(e): e for e in recorded if e.origin.follows}
        self._recorded = {_place(e): e for e in recorded if wire_protocol_of(e)}
        self._histories: dict[_Place, int | None] = {}
        """For each recorded call, a hash of it and of all before it in its transaction."""
        for place, exchange in self._recorded.items():
            before = self._histories.get(_place_before(exchange))
            is_spare = exchange.step in spare
            self._histories[place] = before if is_spare else hash((before, identity(exchange)))
        self._paired: dict[_Place, Exchange] = {}
        self._askers: dict[int, Origin] = {}
        """Not the replayed exchanges, whose bodies would all stay in memory."""

    def pair(self, recorded: Exchange, replayed: Exchange) -> None:
        self._paired[_place(replayed)], self._askers[recorded.step] = recorded, replayed.origin

    def asker_of(self, recorded: Exchange) -> Exchange:
        """Returns a paired call at the place where the replayed agent made it."""
        return recorded.model_copy(update={"origin": self._askers[recorded.step]})

    def rest_for(self, replayed: Exchange) -> Iterator[Exchange]:
        """Yields what the recording has left of the transaction in which a replayed call is."""
        last = self._paired.get(_place_before(replayed))
        while last and (last := self._next.get(_place(last))):
            yield last

    def difference(self, recorded: Exchange, replayed: Exchange) -> Difference | None:
        if not (recorded.origin.follows or replayed.origin.follows):
            return None
        old, new = (
            self._recorded.get(_place_before(recorded)),
            self._paired.get(_place_before(replayed)),
        )
        if replayed.origin.follows and not new:  # the call before it has diverged already
            return None
        old_history, new_history = (e and self._histories.get(_place(e)) for e in (old, new))
        if old_history == new_history:
            return None
        texts = _after(old), _after(new)
        return Difference(("follows",), texts[0], texts[1] + " of another" * (texts[0] == texts[1]))
