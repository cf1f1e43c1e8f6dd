"""Finds the answers to setup calls, which a driver makes for each connection or as its cache needs.

Invariant: an answer may be given any number of times, but one for a call that differs comes with
that difference.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from replay_mocks.exchange import Exchange, Response
from replay_mocks.matching.comparer import Comparer, Comparison
from replay_mocks.matching.differences import distance
from replay_mocks.matching.fields import body_fields
from replay_mocks.protocols import wire, wire_protocol_of

_MOST_COMPARED = 64

type _Key = tuple[str, str, bytes]


class Setup(NamedTuple):
    recorded: Exchange | None = None
    comparison: Comparison | None = None
    usual: Response | None = None
    """The answer to a call that needs no recording."""


def _key(exchange: Exchange) -> _Key:
    return exchange.address, exchange.request.url, exchange.request.body.digest


class Setups:
    def __init__(self, recorded: Iterable[Exchange], comparer: Comparer) -> None:
        self._comparer = comparer
        self._equal: dict[_Key, list[Exchange]] = defaultdict(list)
        self._unasked: dict[tuple[str, str], dict[_Key, None]] = defaultdict(dict)
        """By address and URL, the different calls. One moves to the end when it is asked for."""
        for exchange in recorded:
            self._equal[key := _key(exchange)].append(exchange)
            self._unasked[key[:2]][key] = None
        self._asked: Counter[_Key] = Counter()

    def find(self, asked: Exchange) -> Setup:
        if (key := _key(asked)) in self._equal:
            return Setup(self._take(key), Comparison())
        protocol, fields = wire_protocol_of(asked), {"body": body_fields(asked.request.body.read())}
        near: list[tuple[int, _Key, Comparison]] = []
        for other in islice(self._unasked[key[:2]], _MOST_COMPARED):
            recorded = self._equal[other][0]
            comparison = self._comparer.compare(
                {"body": body_fields(recorded.request.body.read())}, fields,
                self._comparer.moment(recorded.at, asked.at), url=recorded.request.url,
            )  # fmt: skip
            near.append((sum(map(distance, comparison.real)), other, comparison))
            if not comparison.real:
                break
        _, other, comparison = min(near, key=lambda each: each[0], default=(0, key, Comparison()))
        usual = protocol.usual_answer(asked.request) if protocol else None
        if usual is not None and (comparison.real or not near):
            return Setup(usual=wire.answer_of(usual))
        if not near:
            return Setup()
        comparison.moment = None  # the two calls need not be at the same point of their runs
        self._comparer.accept(comparison)
        return Setup(self._take(other), comparison)

    def _take(self, key: _Key) -> Exchange:
        """Returns equal calls in their order, and after those the last that succeeded."""
        equal, turn = self._equal[key], self._asked[key]
        self._asked[key] += 1
        self._unasked[key[:2]][key] = self._unasked[key[:2]].pop(key)
        if turn < len(equal):
            return equal[turn]
        return next(
            (e for e in reversed(equal) if e.response and e.response.status < 400), equal[-1]
        )
