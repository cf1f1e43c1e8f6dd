import json

import pytest

from replay_mocks.codecs import sse
from replay_mocks.codecs.sse import Event

LINE_ENDS = [b"\n", b"\r\n", b"\r"]
CLOSINGS = [
    b"data: [DONE]",
    b"data:[DONE]",
    b'event: message_stop\ndata: {"type":"message_stop"   }',
    b"event: message_stop\ndata: {}",
    b'event: response.completed\ndata: {"type":"response.completed","response":{}}',
    b'data: {"response":{},"type":"response.failed"}',
    b'data: {"type":"response.incomplete"}',
]


@pytest.mark.parametrize("end", LINE_ENDS)
def test_every_line_end_gives_the_same_events(end):
    stream = b"event: delta\nid: 7\ndata: one\ndata: two\n\ndata: three\n\n".replace(b"\n", end)
    assert sse.parse(stream) == [Event("delta", "one\ntwo", "7"), Event("message", "three", "7")]


@pytest.mark.parametrize(
    ("stream", "data"),
    [
        ("data: a\u2028b\u2029c\x85d\x0ce\n\n", ["a\u2028b\u2029c\x85d\x0ce"]),
        ("data: Grüße 日本\n\n", ["Grüße 日本"]),
        ("\ufeffdata: a\n\n\ufeffdata: b\n\n", ["a"]),
        (": ping\n\ndata: a\n: inside\ndata: b\n\n", ["a\nb"]),
        ("data:a\n\ndata:  b \n\n", ["a", " b "]),
        ("data: a: b\n\n", ["a: b"]),
        ("data\n\ndata\ndata\n\n", ["", "\n"]),
        ("retry: 5\nDATA: a\ndata : b\n\n", []),
        ("", []),
    ],
)
def test_data(stream, data):
    assert [event.data for event in sse.parse(stream.encode())] == data


def test_invalid_utf8_is_replaced():
    assert sse.parse(b"data: a\xffb\n\n") == [Event(data="a\ufffdb")]


def test_an_event_with_no_data_is_dropped_with_its_name():
    assert sse.parse(b"event: ping\n\ndata: a\n\n") == [Event("message", "a")]


def test_an_id_lasts_until_it_is_reset_and_never_holds_nul():
    stream = b"id: 1\ndata: a\n\nid: \0\ndata: b\n\nid\ndata: c\n\n"
    assert [event.id for event in sse.parse(stream)] == ["1", "1", ""]


@pytest.mark.parametrize("last", [b"data: b", b"data: b\n", b"data: b\r\n"])
def test_an_unterminated_last_event_is_kept_only_on_request(last):
    stream = b"data: a\n\n" + last
    assert sse.parse(stream) == [Event(data="a")]
    assert sse.parse(stream, unterminated=True) == [Event(data="a"), Event(data="b")]


@pytest.mark.parametrize("end", LINE_ENDS)
@pytest.mark.parametrize("after", [b"", b"\n", b"\n\n", b"\n\n: keep-alive\n\n"])
@pytest.mark.parametrize("closing", CLOSINGS)
def test_a_closing_event_finishes_a_stream(closing, after, end):
    for deltas in (0, 1000):
        stream = b'data: {"delta":"a"}\n\n' * deltas + closing + after
        assert sse.is_finished(stream.replace(b"\n", end))


@pytest.mark.parametrize("closing", CLOSINGS)
def test_part_of_a_closing_event_does_not(closing):
    stream = b'data: {"delta":"a"}\n\n' + closing
    assert [size for size in range(len(stream)) if sse.is_finished(stream[:size])] == []


@pytest.mark.parametrize(
    "stream",
    [
        b'data: {"delta":"data: [DONE]"}\n\n',
        b'data: {"type":"delta","part":{"type":"message_stop"}}\n\n',
        b'data: {"type":["message_stop"]}\n\n',
        b"data: [DONE]\n\ndata: more\n\n",
        b"data: text\ndata: [DONE]\n\n",
        b"data: " + b"x" * 5000 + b"\r\ndata: [DONE]\r\n\r\n",
        b": [DONE]\n\n",
        b"[DONE]",
    ],
    ids=lambda stream: repr(stream[:30]),
)
def test_a_mention_of_a_closing_event_does_not(stream):
    assert not sse.is_finished(stream)


def test_a_closing_event_of_megabytes():
    closing = json.dumps({"type": "response.completed", "response": {"text": "x" * 4_000_000}})
    stream = f"data: {{}}\n\ndata: {closing}\n\n".encode()
    assert sse.is_finished(stream)
    assert not sse.is_finished(stream[:-10])


@pytest.mark.parametrize("end", LINE_ENDS)
def test_a_stream_may_be_cut_anywhere(end):
    stream = "\ufeffdata: ü\ndata: b\n\nretry: 20\nretry: x\nid: 7\n\nid: 8\n".encode()
    reader = sse.Reader()
    events = [e for byte in stream.replace(b"\n", end) for e in reader.feed(bytes([byte]))]
    assert (events, reader.last_id, reader.retry) == ([Event(data="ü\nb")], "7", 20)
