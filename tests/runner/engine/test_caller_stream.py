import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_runner.engine.recording.caller_stream import CallerStream, Unreadable

GET = b"GET /a HTTP/1.1\r\nHost: a\r\n\r\n"
POST = b"POST /a HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\n"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"
UNTIL_CLOSED = b"HTTP/1.0 200 OK\r\n\r\nhi"


def follow(*events):
    """An event is a side and its bytes, or None for its end. Returns what each exchange came to."""
    ended = []
    stream = CallerStream(lambda _: None, lambda _: None, ended.append)
    for now, (side, data) in enumerate(events):
        if data is not None:
            (stream.from_caller if side == "caller" else stream.from_agent)(data, now)
        elif side == "caller":
            stream.caller_ended(now, is_reset=False)
        else:
            stream.agent_ended(now)
    stream.finish(len(events))
    return [
        (b"".join(e.chunks), e.response and b"".join(data for data, _ in e.pieces), e.ending)
        for e in ended
    ]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([("caller", None), ("agent", None)], []),
        ([("agent", b"HTTP/1.1 408 Request Timeout\r\n\r\n"), ("agent", None)], []),
        ([("caller", GET), ("caller", None), ("agent", UNTIL_CLOSED), ("agent", None)],
         [(b"", b"hi", "complete")]),
        ([("caller", GET), ("agent", UNTIL_CLOSED), ("caller", None), ("agent", b"!"), ("agent", None)],
         [(b"", b"hi", "cancelled")]),
        ([("caller", GET), ("agent", OK[:-1]), ("agent", None)], [(b"", b"h", "dropped")]),
        ([("caller", GET), ("agent", None)], [(b"", None, "dropped")]),
        ([("caller", GET)], [(b"", None, "open")]),
        ([("caller", POST), ("agent", OK), ("agent", None), ("caller", b"late")],
         [(b"late", b"hi", "complete")]),
        ([("caller", POST), ("agent", b"HTTP/1.1 100 Continue\r\n\r\n"), ("caller", b"body\r\n"),
          ("agent", OK)], [(b"body", b"hi", "complete")]),
        ([("caller", b"HEAD" + GET[3:] + GET), ("agent", OK[:-2] + OK)],
         [(b"", b"", "complete"), (b"", b"hi", "complete")]),
    ],
)  # fmt: skip
def test_how_an_exchange_ends(events, expected):
    assert follow(*events) == expected


@pytest.mark.parametrize(
    ("events", "why"),
    [
        ([("caller", b"code=granted")], "not HTTP/1"),
        ([("agent", b"220 ready\r\n")], "not well-formed"),
        ([("caller", POST + b"bo"), ("caller", None)], "broke off"),
        ([("caller", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")], "HTTP/2"),
        ([("caller", GET), ("agent", b"HTTP/1.1 101 Switching\r\n\r\n")], "WebSocket"),
        ([("caller", GET), ("agent", OK + b"more")], "not well-formed"),
        ([("caller", GET), ("agent", b"pong"), ("agent", None)], "not well-formed"),
    ],
)
def test_what_cannot_be_read(events, why):
    with pytest.raises(Unreadable, match=why):
        follow(*events)


@given(st.lists(st.tuples(
    st.sampled_from(["caller", "agent"]),
    st.sampled_from([GET, POST, OK, UNTIL_CLOSED, b"body", None]) | st.binary(min_size=1),
)))  # fmt: skip
def test_any_traffic_is_read_or_refused(events):
    try:
        endings = {ending for _, _, ending in follow(*events)}
    except Unreadable:
        return
    assert endings <= {"complete", "cancelled", "dropped", "open"}
