"""Damaged input gives each parser's own refusal, and never another error."""

import contextlib
import json
import random
import tracemalloc

import pytest

from replay_mocks.codecs import (
    compression,
    eventstream,
    jsonrpc,
    multipart,
    rewrite,
    sse,
    websocket,
)
from replay_mocks.matching.fields import body_fields
from tests.support.fuzz import SCALE, mangled

ENCODINGS = "gzip", "deflate", "br", "zstd", "gzip, br"
REPLY = b'{"jsonrpc": "2.0", "id": 1, "result": {"text": "secret"}}'
EVENTS = b'id: 1\nevent: e\ndata: {"text": "sec"}\n\ndata: {"text": "ret"}\r\n\r\ndata: [DONE]\n\n'
FRAME = eventstream.frame({":event-type": "chunk"}, b'{"text": "secret"}')
FORM = b'--b\r\nContent-Disposition: form-data; name="a"\r\n\r\none\r\n--b\r\n\r\ntwo\r\n--b--\r\n'


def damaged(*samples):
    """Each with the same bytes cut into chunks."""
    chance = random.Random(1)
    for _ in range(500 * SCALE):
        data = mangled(chance.choice(samples), chance)
        first, second = sorted(chance.choices(range(len(data) + 1), k=2))
        yield data, [data[:first], data[first:second], data[second:]]


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_compressed_body_reads_the_same_however_it_is_cut(name):
    for data, chunks in damaged(b"".join(compression.encode(name, [EVENTS, REPLY * 9]))):
        with contextlib.suppress(compression.TooLarge):
            whole = compression.decode(name, [data], whole=True, most=1 << 20)
            cut = compression.decode(name, chunks, whole=True, most=1 << 20)
            if name == "zstd" and not whole:
                continue  # libzstd checks more of a frame that it is given in one piece
            assert (whole and whole[0]) == (cut and b"".join(cut))


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_bomb_is_refused_before_it_is_unpacked(name):
    bomb = b"".join(compression.encode(name, [bytes(1 << 20)] * 100))
    tracemalloc.start()
    try:
        with pytest.raises(compression.TooLarge):
            compression.decode(name, [bomb], most=1 << 20)
        assert tracemalloc.get_traced_memory()[1] < 70 << 20
    finally:
        tracemalloc.stop()


def test_event_streams():
    for data, _ in damaged(EVENTS):
        events = sse.parse(data)
        assert sse.parse(data, unterminated=True)[: len(events)] == events
        assert not sse.is_finished(data) or b"[DONE]" in data
    for data, _ in damaged(eventstream.encode(FRAME) * 3):
        frames, rest = eventstream.split(data)
        assert b"".join(map(eventstream.encode, frames)) + rest == data
    for data, _ in damaged(FRAME.raw_headers * 2):
        assert len(eventstream.Frame(data, b"").headers) <= len(data) // 2


def test_a_replaced_value_is_gone():
    for _, chunks in damaged(EVENTS, REPLY, eventstream.encode(FRAME) * 2):
        replaced = rewrite.replace_in_chunks(chunks, {b"secret": b"X"})
        texts = b"".join(replaced), *rewrite.reassembled(b"".join(replaced))
        assert len(replaced) == len(chunks) and not any(b"secret" in text for text in texts)


def test_json_rpc():
    for data, chunks in damaged(REPLY, b"banner " + REPLY + b"\n" + REPLY, b"[%s, 1]" % REPLY):
        before, after = map(jsonrpc.in_answer, (data, jsonrpc.echo_ids(data, {("id", "1"): "a"})))
        assert [json.dumps(m.get("result")) for m in before] == [
            json.dumps(m.get("result")) for m in after
        ]
        assert b"".join(c for c, _ in jsonrpc.whole_messages([(c, 0) for c in chunks])) == data


def test_forms():
    kind = "multipart/form-data; boundary=b"
    for data, _ in damaged(FORM):
        assert all(part.content in data for part in multipart.parse(kind, data) or ())
        assert body_fields(data, kind) != body_fields(data + b"x", kind)


def test_websocket_frames_read_the_same_however_they_are_cut():
    sample = b"".join(
        websocket.server_frame(kind, b"\x03\xe8" * (kind == "close") + b"ok" * 40)
        for kind in ("text", "pong", "binary", "close")
    )
    for data, chunks in damaged(sample, websocket.server_frame("text", "é".encode() * 99) * 3):
        whole, cut = (websocket.Reader(sent_by_client=False) for _ in range(2))
        assert whole.feed(data) == [message for chunk in chunks for message in cut.feed(chunk)]
