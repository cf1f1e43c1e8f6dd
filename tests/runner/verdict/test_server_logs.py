"""A server's log: its durations and its interleaved lines are tolerated on evidence, and only then."""

import json
from datetime import UTC, datetime

import pytest

from replay_mocks.exchange import Body
from replay_runner.trace.events import Stream
from replay_runner.trace.streams import Streams
from replay_runner.verdict.compare import compare
from tests.support.exchanges import START, MadeTrace, http


def caller(name, at, took):
    return http(url=f"http://127.0.0.1:8000/{name}", at=at, took=took, inbound=True)


def logged(at, form="{}\n", **fields):
    time = datetime.fromtimestamp(START + at, UTC).isoformat(timespec="microseconds")
    body = Body(form.format(json.dumps({"time": time, **fields})).encode())
    return lambda step: Stream(kind="stdout", step=step, at=at, body=body)


def causes(recorded, replayed, **run):
    report = compare(MadeTrace(*recorded, **run), MadeTrace(*replayed, **run))
    return {divergence.cause for divergence in report.divergences}


def timing(value, *, name="duration_ms", answer=None):
    """One request with two calls, and a line at their end. No single call fits its duration."""
    calls = http(at=2.1, took=0.1, answer=answer), http(url="https://shop.test/b", at=2.3, took=0.3)
    last = http(url="https://shop.test/c", at=2.62, took=1)
    return caller("a", 1, 3), *calls, logged(2.61, **{name: value}), last


def test_a_duration_may_span_several_calls_of_one_request():
    assert not causes(timing(531.4), timing(702.9))


@pytest.mark.parametrize(
    ("old", "new", "options"),
    [
        pytest.param(531.4, 2702.9, {}, id="it began before the request"),
        pytest.param(531.4, 53.1, {}, id="it no longer holds a call"),
        pytest.param(600, 700, {}, id="both are round"),
        pytest.param(531.4, 702.9, {"name": "timeout_ms"}, id="a setting"),
        pytest.param(531.4, 702.9, {"name": "amount"}, id="no duration"),
        pytest.param(531.4, 702.9, {"answer": {"duration_ms": 531.4}}, id="an answer gave it"),
    ],
)
def test_another_number_in_that_place_is_a_change(old, new, options):
    assert causes(timing(old, **options), timing(new, **options)) == {"output changed"}


def two_requests(*orders, overlap=True, form="{}\n"):
    lines = (logged(at, form, order=order) for at, order in zip((1.5, 2.5), orders, strict=False))
    return caller("a", 1, 2 if overlap else 0.9), caller("b", 2 - 0.9 * overlap, 1.8), *lines


def test_lines_may_move_only_where_requests_overlapped():
    assert not causes(two_requests(7, 8), two_requests(8, 7))
    assert causes(two_requests(7, 8, overlap=False), two_requests(8, 7, overlap=False))


@pytest.mark.parametrize("orders", [(8, 9), (8, 8), (8,)])
def test_a_changed_or_dropped_line_is_found_among_those_that_move(orders):
    assert causes(two_requests(7, 8), two_requests(*orders)) == {"output changed"}


def test_lines_may_move_on_a_terminal_too():
    streams = Streams(kinds=("terminal",) * 3, rows=24, columns=80)
    old, moved, changed = (
        two_requests(*orders, form="\x1b[32m{}\x1b[0m\r\n") for orders in [(7, 8), (8, 7), (8, 9)]
    )
    assert not causes(old, moved, streams=streams)
    assert causes(old, changed, streams=streams) == {"output changed"}
