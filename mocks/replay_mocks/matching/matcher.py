"""Finds the recorded exchange that answers a request.

Invariants:
- Each recorded exchange answers at most once.
- A request that matches an unused exchange is never given a merely similar one.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from replay_mocks.codecs import jsonrpc
from replay_mocks.exchange import Exchange, SocketMessage
from replay_mocks.hooks import hook_of
from replay_mocks.matching.differences import Difference, distance, leaves
from replay_mocks.matching.fields import (
    body_fields,
    header_fields,
    host_and_path,
    request_fields,
    split_url,
)
from replay_mocks.matching.judge import Judge, Ruling

_LOOKAHEAD = 8
_LARGE_BODY = 16384
_SIZE_SLACK = 64

type _Identity = tuple[str, str, str, str, bytes]


@dataclass(frozen=True)
class Match:
    recorded: Exchange | None
    """None for a miss with no clear counterpart."""
    ruling: Ruling = field(default_factory=Ruling)
    nearest: Exchange | None = None
    times_recorded: int = 0
    times_asked: int = 0
    """For a request that was recorded, but whose answers are used up."""


def _identity(exchange: Exchange) -> _Identity:
    request = exchange.request
    headers = repr(sorted(header_fields(request.headers).items()))
    return request.method, request.url, exchange.address, headers, request.body.digest


def _route(exchange: Exchange) -> tuple[str, str]:
    return exchange.request.method, split_url(exchange.request.url)[0]


def _has_same_caller(recorded: Exchange, replayed: Exchange) -> bool:
    """Only the first request on a connection shows who made it."""
    old, new = recorded.origin, replayed.origin
    is_known = new.position == 0 and bool(new.thread or new.task)
    return is_known and (old.thread, old.task, old.position) == (new.thread, new.task, 0)


def _differing_segments(first: Exchange, second: Exchange) -> int:
    old, new = (host_and_path(e.request.url)[1].split("/") for e in (first, second))
    return sum(a != b for a, b in zip(old, new, strict=False)) + 2 * abs(len(old) - len(new))


class Matcher:
    def __init__(
        self, recorded: Sequence[Exchange], judge: Judge, spare: Container[int] = ()
    ) -> None:
        """`spare` steps need not be asked for, and answer only what no other does."""
        self._spare = spare
        self._judge = judge
        self._recorded = {exchange.step: exchange for exchange in recorded}
        self._unused: dict[tuple[str, str], dict[int, Exchange]] = defaultdict(dict)
        self._equal: dict[_Identity, list[Exchange]] = defaultdict(list)
        for exchange in recorded:
            self._unused[_route(exchange)][exchange.step] = exchange
            self._equal[_identity(exchange)].append(exchange)
        self._used: list[Exchange] = []
        self._connections: dict[int, int] = {}
        self._surplus: Counter[int] = Counter()
        self._fields = lru_cache(4 * _LOOKAHEAD)(lambda step: request_fields(self._recorded[step]))

    def unused(self) -> list[Exchange]:
        left = (e for route in self._unused.values() for e in route.values())
        return sorted((e for e in left if e.step not in self._spare), key=lambda e: e.step)

    def match(self, replayed: Exchange) -> Match:
        unused = self._unused[_route(replayed)]
        equal = [e for e in self._equal.get(_identity(replayed), ()) if e.step in unused]
        equal = [e for e in equal if e.step not in self._spare]
        # JSON-RPC ids say nothing, so equal bytes are no better a match than equal content.
        if equal and not self._judge.tracking and b'"jsonrpc"' not in replayed.request.body.read():
            return self.pair(
                self._due_instead(self._best_placed(equal, replayed), replayed), replayed
            )
        fields = request_fields(replayed)
        others = list(_within_reach([e for e in unused.values() if e.step not in self._spare]))
        spare = [e for e in unused.values() if e.step in self._spare]
        is_rpc = jsonrpc.is_message(fields["body"])
        for pool in (others, equal, spare) if is_rpc else (equal, others, spare):
            if matching := self._matching(pool, replayed, fields):
                return self.pair(
                    self._due_instead(self._best_placed(matching, replayed), replayed), replayed
                )
        miss = self._repeat_of(replayed, fields)
        counterpart = None if miss else self._counterpart(replayed, fields)
        if counterpart:
            return self.pair(counterpart, replayed)
        return miss or Match(None, nearest=self._nearest(replayed, fields))

    def explain_miss(self, replayed: Exchange) -> Match:
        fields = request_fields(replayed)
        return self._repeat_of(replayed, fields) or Match(
            None, nearest=self._nearest(replayed, fields)
        )

    def pair(self, recorded: Exchange, replayed: Exchange) -> Match:
        """Uses up `recorded` for `replayed`, whatever their differences."""
        if not self._judge.tracking and _identity(recorded) == _identity(replayed):
            ruling = Ruling(moment=self._judge.moment(recorded.at, replayed.at))
        else:
            ruling = self._weigh(recorded, replayed, request_fields(replayed))
        self._judge.accept(ruling, recorded)
        del self._unused[_route(recorded)][recorded.step]
        self._used.append(recorded)
        self._connections[replayed.origin.connection] = recorded.origin.connection
        return Match(recorded, ruling)

    def pair_messages(self, exchange: Exchange, old: SocketMessage, new: SocketMessage) -> Ruling:
        """For two WebSocket messages at the same place of their sessions."""
        trees = ({"type": m.type, "content": body_fields(m.body.read())} for m in (old, new))
        index = next(n for n, message in enumerate(exchange.messages) if message is old)
        ruling = self._judge.weigh(
            next(trees), next(trees), self._judge.moment(old.at, new.at),
            path=("websocket", index), url=exchange.request.url,
        )  # fmt: skip
        self._judge.accept(ruling, old.body.read().decode(errors="replace"))
        return ruling

    def is_unused(self, step: int) -> bool:
        return step in self._recorded and step in self._unused[_route(self._recorded[step])]

    def swap_for_earlier(self, recorded: Exchange) -> Exchange | None:
        """Trades a match for an equal, earlier request that nobody has asked for."""
        unused = self._unused[_route(recorded)]
        for other in self._equal[_identity(recorded)]:
            if other.step < recorded.step and other.step in unused:
                del unused[other.step]
                restored = sorted({**unused, recorded.step: recorded}.items())
                self._unused[_route(recorded)] = dict(restored)
                return other
        return None

    def _due_instead(self, chosen: Exchange, replayed: Exchange) -> Exchange:
        """A clock that is a second ahead makes a request equal to the one after it."""
        due = next(iter(self._unused[_route(chosen)].values()))
        if due.finished_at >= chosen.at or due.step in self._spare:
            return chosen
        ruling = self._weigh(due, replayed, request_fields(replayed), first_only=True)
        has_new_ids = any(old != new for old, new in ruling.ids.items())
        return due if ruling.times and not (ruling.real or has_new_ids) else chosen

    def _best_placed(self, candidates: list[Exchange], replayed: Exchange) -> Exchange:
        """Of equal requests, the one from the same caller; failing that, the earliest."""
        here = replayed.origin
        candidates = [c for c in candidates if _has_same_caller(c, replayed)] or candidates
        first, connection = candidates[0], self._connections.get(here.connection, here.connection)

        def remoteness(candidate: Exchange) -> tuple[bool, bool]:
            there = candidate.origin
            return there.connection != connection, there.position != here.position

        return min(
            (c for c in candidates if c is first or c.at <= first.finished_at), key=remoteness
        )

    def _weigh(
        self, recorded: Exchange, replayed: Exchange, fields: Any, *, first_only: bool = False
    ) -> Ruling:
        moment = self._judge.moment(recorded.at, replayed.at)
        url = recorded.request.url
        ruling = self._judge.weigh(
            self._fields(recorded.step), fields, moment, url=url, first_only=first_only
        )
        addresses = recorded.address, replayed.address
        if not ruling.real and all(addresses) and addresses[0] != addresses[1]:
            ruling.real.append(Difference(("url", "address"), *addresses))
        return ruling

    def _matching(self, pool: list[Exchange], replayed: Exchange, fields: Any) -> list[Exchange]:
        """The first that matches, and those in flight beside it."""
        found: list[Exchange] = []
        for candidate in pool:
            if found and candidate.at > found[0].finished_at:
                break
            if not self._weigh(candidate, replayed, fields, first_only=True).real:
                found.append(candidate)
        return found

    def _repeat_of(self, replayed: Exchange, fields: Any) -> Match | None:
        same = self._equal.get(_identity(replayed), [])
        if not same:
            recent = [e for e in self._used[-_LOOKAHEAD:] if _route(e) == _route(replayed)]
            same = [e for e in recent if not self._weigh(e, replayed, fields, first_only=True).real]
        if not same or any(self.is_unused(exchange.step) for exchange in same):
            return None
        # A request that has changed into a copy of an earlier one is still the one that is due.
        due = next(iter(self.unused()), None)
        if due and _route(due) == _route(replayed) and self._differs_by_id(due, replayed, fields):
            return None
        self._surplus[same[0].step] += 1
        asked = len(same) + self._surplus[same[0].step]
        return Match(None, nearest=same[-1], times_recorded=len(same), times_asked=asked)

    def _differs_by_id(self, recorded: Exchange, replayed: Exchange, fields: Any) -> bool:
        return all(difference.reason for difference in self._weigh(recorded, replayed, fields).real)

    def _distance(self, recorded: Exchange, fields: Any) -> int:
        return sum(map(distance, leaves(self._fields(recorded.step), fields)))

    def _closest(self, pool: list[Exchange], replayed: Exchange, fields: Any) -> Exchange | None:
        best: list[Exchange] = []
        least = float("inf")
        for candidate in pool:
            if (
                abs(candidate.request.body.size - replayed.request.body.size)
                > 2 * least + _SIZE_SLACK
            ):
                continue
            if (far := self._distance(candidate, fields)) <= least:
                best, least = [*best, candidate] if far == least else [candidate], far
        return self._best_placed(best, replayed) if best else None

    def _counterpart(self, replayed: Exchange, fields: Any) -> Exchange | None:
        """An unused exchange on the same path, or one that is due now on nearly the same path."""
        unused = self.unused()
        if not unused:
            return None
        routed = [e for e in unused if _route(e) == _route(replayed)]
        if called := _called(replayed):
            routed = [e for e in routed if _called(e) == called]
        due = [e for e in routed if e.at <= unused[0].finished_at]
        same_path = [e for e in routed if not _differing_segments(e, replayed)]
        pool = [
            e for n, e in enumerate(same_path) if n < _LOOKAHEAD or e.at <= unused[0].finished_at
        ]
        # A quick first answer must not hide the rest of a burst.
        own = next((e for e in same_path if _has_same_caller(e, replayed)), None)
        pool += [own] if own and all(own is not e for e in pool) else []
        pool = pool or [e for e in due if _is_other_item(e, replayed)]
        return self._closest(pool, replayed, fields)

    def _nearest(self, replayed: Exchange, fields: Any) -> Exchange | None:
        def remoteness(exchange: Exchange) -> tuple[bool, int, bool, int]:
            return (
                _route(exchange)[1] != _route(replayed)[1],
                _differing_segments(exchange, replayed),
                exchange.request.method != replayed.request.method,
                abs(exchange.request.body.size - replayed.request.body.size),
            )

        ranked = sorted(self._recorded.values(), key=remoteness)[:_LOOKAHEAD]
        alike = [e for e in ranked if remoteness(e)[:3] == remoteness(ranked[0])[:3]]
        return self._closest(alike, replayed, fields)


def _called(exchange: Exchange) -> object:
    """For JSON-RPC and the hooks, where one URL serves many functions."""
    if hook := hook_of(exchange):
        return hook.name
    messages = jsonrpc.in_body(exchange.request.body.read()) if exchange.request.body.size else []
    return [(message.get("method"), jsonrpc.params(message).get("name")) for message in messages]


def _is_other_item(recorded: Exchange, replayed: Exchange) -> bool:
    """`/orders/42` and `/orders/43`, but not `/orders` and `/refunds`."""
    old, new = (host_and_path(e.request.url)[1].split("/") for e in (recorded, replayed))
    changed = [a + b for a, b in zip(old, new, strict=False) if a != b]
    return len(old) == len(new) and len(changed) == 1 and any(map(str.isdigit, changed[0]))


def _within_reach(unused: list[Exchange]) -> Iterator[Exchange]:
    """Leaves out large bodies far ahead: parsing them all for each request would be quadratic."""
    for index, exchange in enumerate(unused):
        is_near = index < _LOOKAHEAD or exchange.at <= unused[0].finished_at
        if is_near or exchange.request.body.size < _LARGE_BODY:
            yield exchange
