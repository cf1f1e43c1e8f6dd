"""Finds the requests whose number depends on the clock: heartbeats, and polls that never succeed."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby, pairwise
from statistics import median

from replay_mocks.exchange import Exchange, Request
from replay_mocks.matching import made_up
from replay_mocks.protocols import is_http
from replay_runner.calls import effects

_FEWEST = 3
_LARGEST_BODY = 4096
_SHORTEST_PERIOD = 0.05


def _steady(data: bytes) -> tuple[str, ...]:
    """Returns a small body without its times."""
    text = data.decode("latin-1")
    fixed, values = made_up.split(made_up.scanner(()), text)
    return (*fixed, *(value for kind, value in values if kind != "time"))


def sameness(request: Request) -> Hashable:
    """Returns what is equal in the beats of one heartbeat, and in the requests of one poll."""
    body = request.body
    return request.method, request.url, _steady(body.read()) if body.size < _LARGEST_BODY else body


def _answer(exchange: Exchange) -> Hashable:
    response = exchange.response
    if not response or exchange.ending != "complete" or exchange.messages:
        return exchange.step
    body = response.body
    return response.status, _steady(body.read()) if body.size < _LARGEST_BODY else body


def _is_like(one: Exchange, other: Exchange) -> bool:
    return _answer(one) == _answer(other) and sameness(one.request) == sameness(other.request)


def period_of(beats: Sequence[Exchange]) -> float:
    """Returns the usual pause between a beat's answer and the next beat."""
    return median(after.at - beat.finished_at for beat, after in pairwise(beats))


def heartbeats(exchanges: Sequence[Exchange]) -> dict[Hashable, list[Exchange]]:
    """Returns the beats of each thread or task that sends only one request, on a timer, beside the work."""
    by_caller: dict[object, list[Exchange]] = defaultdict(list)
    for exchange in exchanges:
        origin = exchange.origin
        if origin.thread or origin.task > 1:
            by_caller[origin.process, origin.thread, origin.task].append(exchange)
    found = {}
    for beats in (beats for beats in by_caller.values() if len(beats) >= _FEWEST):
        key, first, steps = sameness(beats[0].request), beats[0], {beat.step for beat in beats}
        if not is_http(first) or not first.response or first.response.status >= 300:
            continue
        if not all(_is_like(first, beat) for beat in beats):
            continue
        others = [exchange for exchange in exchanges if exchange.step not in steps]
        is_beside_work = any(e.at < beats[-1].at and first.at < e.finished_at for e in others)
        is_alone = all(e.request.url != first.request.url for e in others)
        if is_beside_work and is_alone and period_of(beats) >= _SHORTEST_PERIOD:
            found[key] = beats
    return found


def polls(exchanges: Sequence[Exchange]) -> Iterator[list[Exchange]]:
    """Yields each run of equal reads in a row that all got the same answer."""
    for _, same_url in groupby(exchanges, lambda exchange: exchange.request.url):
        series = list(same_url)
        if len(series) < _FEWEST or not is_http(series[0]):
            continue
        are_alike = all(_is_like(series[0], exchange) for exchange in series)
        if are_alike and not effects.of_exchange(series[0]).may_write:
            yield series


def leeway(poll: Sequence[Exchange]) -> int:
    """Returns how many requests more or fewer the same deadline may allow on a busier machine."""
    return 1 + len(poll) // 2
