"""Finds the recorded exchange that answers a request.

Invariants:
- Each recorded exchange answers at most once.
- A request that matches an unused exchange is never given a merely similar one, until many
  on its route have matched nothing. The search is then short, or each would go through all the rest.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from itertools import islice, takewhile, tee
from typing import Any

from replay_mocks.codecs import jsonrpc
from replay_mocks.exchange import Exchange, Headers, SocketMessage, without_headers
from replay_mocks.matching.comparer import Comparer, Comparison
from replay_mocks.matching.differences import Difference, distance, leaves
from replay_mocks.matching.fields import (
    body_fields,
    header_fields,
    host_and_path,
    request_fields,
    split_url,
)
from replay_mocks.matching.transactions import Transactions
from replay_mocks.matching.unused_index import UnusedIndex
from replay_mocks.protocols import protocol_of

_LOOKAHEAD = 8
_MOST_AT_ONCE = 256
_MOST_CHANGED = 32
_LARGE_BODY = 16384
_SIZE_SLACK = 64

type _Identity = tuple[str, str, str, str, bytes]
type _Place = tuple[str, str, tuple[str, ...]]


@dataclass(frozen=True)
class Match:
    recorded: Exchange | None
    """None for a miss with no clear counterpart."""
    comparison: Comparison = field(default_factory=Comparison)
    nearest: Exchange | None = None
    times_recorded: int = 0
    times_asked: int = 0
    """For a request that was recorded, but whose answers are used up."""


@lru_cache(64)
def _as_compared(headers: Headers) -> str:
    return repr(sorted(header_fields(headers).items()))


def _identity(exchange: Exchange) -> _Identity:
    request = exchange.request
    headers = _as_compared(without_headers(request.headers, "content-length"))
    return request.method, request.url, exchange.address, headers, request.body.digest


def _route(exchange: Exchange) -> tuple[str, str]:
    return exchange.request.method, split_url(exchange.request.url)[0]


def _place(exchange: Exchange) -> _Place:
    return *_route(exchange), tuple(host_and_path(exchange.request.url)[1].split("/"))


def _size(exchange: Exchange) -> int:
    return exchange.request.body.size


def _of_same_caller(candidates: Iterable[Exchange], replayed: Exchange) -> Iterator[Exchange]:
    """Yields the candidates of the same thread and task. Only a connection's first request shows those."""
    new = replayed.origin
    for candidate in candidates if new.position == 0 and (new.thread or new.task) else ():
        old = candidate.origin
        if (old.thread, old.task, old.position) == (new.thread, new.task, 0):
            yield candidate


def _begun_by(candidates: Iterable[Exchange], time: float) -> list[Exchange]:
    return list(takewhile(lambda exchange: exchange.at <= time, candidates))


def _in_flight_with_first(candidates: Iterator[Exchange]) -> list[Exchange]:
    first = next(candidates, None)
    return [first, *_begun_by(candidates, first.finished_at)] if first else []


def _is_near(index: int, exchange: Exchange, until: float) -> bool:
    return index < _LOOKAHEAD or exchange.at <= until


class Matcher:
    """Gives each replayed request the unused recorded exchange that answers it."""

    def __init__(
        self, recorded: Sequence[Exchange], comparer: Comparer, spare: Container[int] = ()
    ) -> None:
        """`spare` steps need not be asked for, and answer only what no other does."""
        self._comparer, self._unused_index = comparer, UnusedIndex(recorded, spare)
        self._used: list[Exchange] = []
        self._transactions = Transactions(recorded, _identity, spare)
        self._connections: dict[int, int] = {}
        self._surplus: Counter[int] = Counter()
        self._changed: Counter[tuple[str, str]] = Counter()
        """For each route, how many requests were paired with a counterpart that really differs."""
        by_step = self._unused_index.recorded
        self._fields = lru_cache(4 * _LOOKAHEAD)(lambda step: request_fields(by_step[step]))
        self._called = cache(lambda step: _called(by_step[step]))
        self._nearest_places = lru_cache(_LOOKAHEAD)(self._at_nearest_places)
        self._unused_index.all(_identity, None)  # indexed now, while no agent waits

    def unused(self) -> list[Exchange]:
        return list(self._unused_index.unused())

    @property
    def due(self) -> Exchange | None:
        return next(self._unused_index.unused(), None)

    def is_unused(self, step: int) -> bool:
        return step in self._unused_index

    def match(self, replayed: Exchange, *, similar: bool = True) -> Match:
        """With `similar`, a request that matches none is paired with a clear counterpart."""
        if follower := self._next_in_transaction(replayed):
            return self.pair(follower, replayed)
        equal = self._unused_index.unused(_identity, _identity(replayed))
        if replayed.origin.follows:
            equal = islice(equal, _MOST_AT_ONCE)
        equal = (e for e in equal if not self._transactions.difference(e, replayed))
        # JSON-RPC ids say nothing, so equal bytes are no better a match than equal content.
        is_plain = not (self._comparer.tracking or b'"jsonrpc"' in replayed.request.body.read())
        if is_plain and (best := self._best_placed(equal, replayed)):
            return self.pair(self._due_instead(best, replayed), replayed)
        fields = request_fields(replayed)
        others, spare = (self._within_reach(replayed, fields, spare=s) for s in (False, True))
        is_rpc = jsonrpc.is_message(fields["body"])
        for pool in (others, equal, spare) if is_rpc else (equal, others, spare):
            if best := self._best_placed(self._matching(pool, replayed, fields), replayed):
                return self.pair(self._due_instead(best, replayed), replayed)
        miss = self._repeat_of(replayed, fields)
        if similar and not miss and (counterpart := self._counterpart(replayed, fields)):
            changed = self.pair(counterpart, replayed)
            self._changed[_route(replayed)] += bool(changed.comparison.real)
            return changed
        return miss or Match(None, nearest=self._nearest(replayed, fields))

    def _next_in_transaction(self, replayed: Exchange) -> Exchange | None:
        follower = next(self._transactions.rest_for(replayed), None)
        if not (follower and self.is_unused(follower.step)):
            return None
        if not self._comparer.tracking and _identity(follower) == _identity(replayed):
            return follower
        fields = request_fields(replayed)
        return None if self._compare(follower, replayed, fields, first_only=True).real else follower

    def explain_miss(self, replayed: Exchange) -> Match:
        fields = request_fields(replayed)
        repeat = self._repeat_of(replayed, fields)
        return repeat or Match(None, nearest=self._nearest(replayed, fields))

    def pair(self, recorded: Exchange, replayed: Exchange) -> Match:
        """Uses up `recorded` for `replayed`, whatever their differences."""
        is_equal = not self._comparer.tracking and _identity(recorded) == _identity(replayed)
        if is_equal and not self._transactions.difference(recorded, replayed):
            comparison = Comparison(moment=self._comparer.moment(recorded.at, replayed.at))
        else:
            comparison = self._compare(recorded, replayed, request_fields(replayed))
        self._comparer.accept(comparison, recorded)
        self._unused_index.take(recorded.step)
        self._used.append(recorded)
        self._transactions.pair(recorded, replayed)
        self._connections[replayed.origin.connection] = recorded.origin.connection
        return Match(recorded, comparison)

    def pair_messages(
        self, exchange: Exchange, old: SocketMessage, new: SocketMessage
    ) -> Comparison:
        """Compares and pairs two WebSocket messages at the same place of their sessions."""
        trees = ({"type": m.type, "content": body_fields(m.body.read())} for m in (old, new))
        index = next(n for n, message in enumerate(exchange.messages) if message is old)
        comparison = self._comparer.compare(
            next(trees), next(trees), self._comparer.moment(old.at, new.at),
            path=("websocket", index), url=exchange.request.url,
        )  # fmt: skip
        self._comparer.accept(comparison, old.body.read().decode(errors="replace"))
        return comparison

    def swap_for_earlier(self, recorded: Exchange) -> Exchange | None:
        """Trades a match for an equal, earlier request that nobody has asked for."""
        asker = self._transactions.asker_of(recorded)
        for other in self._unused_index.all(_identity, _identity(recorded)):
            is_free = other.step < recorded.step and other.step in self._unused_index
            if is_free and not self._transactions.difference(other, asker):
                self._transactions.pair(other, asker)
                self._unused_index.take(other.step)
                self._unused_index.put_back(recorded.step)
                return other
        return None

    def _due_instead(self, chosen: Exchange, replayed: Exchange) -> Exchange:
        """Prefers the due exchange if only times differ: a clock a second ahead matches the next."""
        due = next(self._unused_index.unused(_route, _route(chosen)), chosen)
        if due.finished_at >= chosen.at or _identity(due) == _identity(chosen):
            return chosen
        comparison = self._compare(due, replayed, request_fields(replayed), first_only=True)
        has_new_ids = any(old != new for old, new in comparison.ids.items())
        return due if comparison.times and not (comparison.real or has_new_ids) else chosen

    def _best_placed(self, candidates: Iterable[Exchange], replayed: Exchange) -> Exchange | None:
        """Picks, of equal requests, the request from the same caller, or else the earliest."""
        here, (some, all_of_them) = replayed.origin, tee(candidates)
        connection = self._connections.get(here.connection, here.connection)

        def remoteness(candidate: Exchange) -> tuple[bool, bool]:
            there = candidate.origin
            return there.connection != connection, there.position != here.position

        callers = _in_flight_with_first(_of_same_caller(some, replayed))
        return min(callers or _in_flight_with_first(all_of_them), key=remoteness, default=None)

    def _outline(self, recorded: Exchange) -> Hashable:
        """Returns a request's route and outline. None for a large body: parsing all would stall the agent."""
        if _size(recorded) >= _LARGE_BODY and recorded.step not in self._unused_index.spare:
            return None
        outline = self._comparer.outline(request_fields(recorded), url=recorded.request.url)
        return _route(recorded), outline

    def _within_reach(self, replayed: Exchange, fields: Any, *, spare: bool) -> Iterator[Exchange]:
        """Yields the exchanges that are due or nearly so, then the later ones that could match."""
        route, until = _route(replayed), 0.0
        for index, exchange in enumerate(self._unused_index.unused(_route, route, spare=spare)):
            until = until if index else exchange.finished_at
            if not _is_near(index, exchange, until):
                outline = route, self._comparer.outline(fields, url=replayed.request.url)
                alike = self._unused_index.unused(self._outline, outline, spare=spare)
                most = _LOOKAHEAD if self._changed[route] >= _MOST_CHANGED else None
                yield from islice((later for later in alike if later.step >= exchange.step), most)
                return
            yield exchange

    def _compare(
        self, recorded: Exchange, replayed: Exchange, fields: Any, *, first_only: bool = False
    ) -> Comparison:
        moment = self._comparer.moment(recorded.at, replayed.at)
        url = recorded.request.url
        comparison = self._comparer.compare(
            self._fields(recorded.step), fields, moment, url=url, first_only=first_only
        )
        addresses = recorded.address, replayed.address
        if not comparison.real and all(addresses) and addresses[0] != addresses[1]:
            comparison.real.append(Difference(("url", "address"), *addresses))
        if not comparison.real and (moved := self._transactions.difference(recorded, replayed)):
            comparison.real.append(moved)
        return comparison

    def _matching(
        self, pool: Iterable[Exchange], replayed: Exchange, fields: Any
    ) -> list[Exchange]:
        """Returns the first match, the matches that overlap it, and its equal from the same caller."""
        found: list[Exchange] = []
        for candidate in pool:
            if found and candidate.at > found[0].finished_at:
                break
            if not self._compare(candidate, replayed, fields, first_only=True).real:
                found.append(candidate)
        equal = self._unused_index.unused(_identity, _identity(found[0])) if found else ()
        own = next(_of_same_caller(equal, replayed), None)
        return [*found, own] if own and all(own is not e for e in found) else found

    def _repeat_of(self, replayed: Exchange, fields: Any) -> Match | None:
        same = self._unused_index.all(_identity, _identity(replayed))
        if not same:
            recent = [e for e in self._used[-_LOOKAHEAD:] if _route(e) == _route(replayed)]
            same = [
                e for e in recent if not self._compare(e, replayed, fields, first_only=True).real
            ]
        if not same or any(self.is_unused(exchange.step) for exchange in same):
            return None
        # A request that has changed into a copy of an earlier one is still the one that is due.
        due = self.due
        if due and _route(due) == _route(replayed) and self._differs_by_id(due, replayed, fields):
            return None
        self._surplus[same[0].step] += 1
        asked = len(same) + self._surplus[same[0].step]
        return Match(None, nearest=same[-1], times_recorded=len(same), times_asked=asked)

    def _differs_by_id(self, recorded: Exchange, replayed: Exchange, fields: Any) -> bool:
        return all(
            difference.reason for difference in self._compare(recorded, replayed, fields).real
        )

    def _distance(self, recorded: Exchange, fields: Any) -> int:
        return sum(map(distance, leaves(self._fields(recorded.step), fields)))

    def _closest(self, pool: list[Exchange], replayed: Exchange, fields: Any) -> Exchange | None:
        best: list[Exchange] = []
        least = float("inf")
        for candidate in pool:
            if abs(_size(candidate) - _size(replayed)) > 2 * least + _SIZE_SLACK:
                continue
            if (far := self._distance(candidate, fields)) <= least:
                best, least = [*best, candidate] if far == least else [candidate], far
        return self._best_placed(best, replayed)

    def _counterpart(self, replayed: Exchange, fields: Any) -> Exchange | None:
        """An unused exchange on the same path, or one that is due now on nearly the same path."""
        if not (due := self.due):
            return None
        called, place, until = _called(replayed), _place(replayed), due.finished_at
        rest = islice(self._transactions.rest_for(replayed), _LOOKAHEAD)
        same = [e for e in rest if self.is_unused(e.step) and _place(e) == place]
        # One that is equal but for its transaction has moved.
        equal = self._unused_index.unused(_identity, _identity(replayed))
        if same := same + [e for e in islice(equal, 1) if e.step <= due.step + _LOOKAHEAD]:
            return min(same, key=lambda exchange: self._distance(exchange, fields))

        def alike(candidates: Iterable[Exchange]) -> Iterator[Exchange]:
            return (e for e in candidates if not called or self._called(e.step) == called)

        same_path = enumerate(alike(self._unused_index.unused(_place, place)))
        pool = [e for _, e in takewhile(lambda pair: _is_near(*pair, until), same_path)]
        # A quick first answer must not hide the rest of a burst.
        own = next(_of_same_caller(alike(self._unused_index.unused(_place, place)), replayed), None)
        pool += [own] if own and all(own is not e for e in pool) else []
        if not pool:
            begun = _begun_by(self._unused_index.unused(_route, _route(replayed)), until)
            pool = [e for e in alike(begun) if _is_other_item(_place(e), place)]
        return self._closest(pool, replayed, fields)

    @cached_property
    def _by_place(self) -> dict[_Place, list[Exchange]]:
        places = defaultdict(list)
        for exchange in self._unused_index.recorded.values():
            places[_place(exchange)].append(exchange)
        return places

    def _at_nearest_places(self, asked: _Place) -> list[Exchange]:
        remoteness = {place: _remoteness(place, asked) for place in self._by_place}
        least = min(remoteness.values(), default=None)
        nearest = (
            e for p, group in self._by_place.items() if remoteness[p] == least for e in group
        )
        return sorted(nearest, key=lambda exchange: (_size(exchange), exchange.step))

    def _nearest(self, replayed: Exchange, fields: Any) -> Exchange | None:
        size, alike = _size(replayed), self._nearest_places(_place(replayed))
        middle = bisect_left(alike, size, key=_size)
        around = alike[max(0, middle - _LOOKAHEAD) : middle + _LOOKAHEAD]
        pool = sorted(around, key=lambda e: (abs(_size(e) - size), e.step))[:_LOOKAHEAD]
        return self._closest(pool, replayed, fields)


def _remoteness(recorded: _Place, asked: _Place) -> tuple[bool, int, bool]:
    (old_method, old_origin, old), (method, origin, new) = recorded, asked
    segments = sum(map(str.__ne__, old, new)) + 2 * abs(len(old) - len(new))
    return old_origin != origin, segments, old_method != method


def _called(exchange: Exchange) -> object:
    return protocol_of(exchange).called(exchange)


def _is_other_item(recorded: _Place, asked: _Place) -> bool:
    """Whether two paths differ in one id: `/orders/42` and `/orders/43`, not `/orders` and `/refunds`."""
    old, new = recorded[2], asked[2]
    changed = [a + b for a, b in zip(old, new, strict=False) if a != b]
    return len(old) == len(new) and len(changed) == 1 and any(map(str.isdigit, changed[0]))
