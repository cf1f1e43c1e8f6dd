"""The readers of the socket protocols, with no socket: on cut, mangled and random bytes."""

import json
import struct
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from psycopg.types.numeric import DecimalBinaryDumper

from replay_mocks.codecs import byte_text, protobuf
from replay_mocks.protocols import PROTOCOLS, wire
from replay_mocks.protocols.conversation import LISTENING, Incoming
from replay_mocks.protocols.grpc import GrpcListener
from replay_mocks.protocols.postgres import values
from replay_mocks.protocols.postgres.messages import frame
from replay_mocks.protocols.postgres.statements import statements_in
from replay_mocks.protocols.redis import resp
from replay_runner.engine.conversations.host import MALFORMED


class Host:
    def __init__(self):
        self.calls, self.answers, self.sent, self.learned = [], {}, b"", []

    def ask(self, call):
        wire.as_json(call.fields)
        self.calls.append(call)

    def note(self, call, kind, value):
        self.answers.setdefault(call, []).append(tuple(json.loads(wire.as_json((kind, value)))))

    def learn(self, labelled):
        self.learned += labelled

    def to_client(self, data):
        self.sent += data

    def passwords(self):
        return []

    def finish(self, *_): ...
    def expect_tls(self, *_): ...
    def to_server(self, _data): ...
    def hang_up(self): ...

    def heard(self):
        return [(call.path, call.fields, self.answers.get(call)) for call in self.calls]


def command(*words):
    return resp.write(list(words), 2)


_START = b"\0\3\0\0user\0ann\0\0"
_READY = frame(b"Z", b"I")
_COLUMNS = frame(b"T", b"\0\1total\0" + struct.pack("!IhIhih", 0, 0, 23, 4, -1, 1))
# Each turn is what the client sends, and what the server answers.
DIALOGUES = {
    "Postgres": [
        ((len(_START) + 4).to_bytes(4) + _START, frame(b"R", bytes(4)) + _READY),
        (
            frame(b"P", b"s1\0select $1\0\0\0")
            + frame(b"B", b"\0s1\0\0\0\0\1\0\0\0\0017\0\1\0\1")
            + frame(b"D", b"P\0") + frame(b"E", bytes(5)) + frame(b"S"),
            frame(b"1") + frame(b"2") + _COLUMNS + frame(b"D", b"\0\1\0\0\0\4\0\0\0\7")
            + frame(b"C", b"SELECT 1\0") + _READY,
        ),
        (frame(b"Q", b"copy t from stdin\0"), frame(b"G", b"\0\0\0")),
        (frame(b"d", b"1\n2") + frame(b"d", b"\n") + frame(b"c"), frame(b"C", b"COPY 2\0") + _READY),
        (frame(b"Q", b"listen news\0"), frame(b"C", b"LISTEN\0") + _READY + frame(b"A", b"\0\0\0\1news\0\0")),
    ],
    "Redis": [
        (command("HELLO", "3", "AUTH", "ann", "hunter-two"), b"%1\r\n$5\r\nproto\r\n:3\r\n"),
        (command("GET", "a") + command("LPOP", "b"), b"$2\r\n\xff\0\r\n_\r\n"),
        (
            command("SUBSCRIBE", "c"),
            b">3\r\n$9\r\nsubscribe\r\n$1\r\nc\r\n:1\r\n>3\r\n$7\r\nmessage\r\n$1\r\nc\r\n$1\r\nd\r\n",
        ),
    ],
    "Smtp": [
        (b"", b"220 ready\r\n"),
        (b"EHLO me\r\n", b"250-you\r\n250 AUTH LOGIN\r\n"),
        (b"AUTH LOGIN YW5u\r\n", b"334 UGFzc3dvcmQ6\r\n"),
        (b"aHVudGVyLXR3bw==\r\n", b"235 ok\r\n"),
        (b"MAIL FROM:<a@b>\r\nRCPT TO:<c@d>\r\nDATA\r\n", b"250 ok\r\n250 ok\r\n354 go\r\n"),
        (b"Subject: =?utf-8?q?Zo=C3=AB?=\r\n\r\n..dot\r\n.\r\n", b"250 queued\r\n"),
    ],
}  # fmt: skip
each_protocol = pytest.mark.parametrize(
    "protocol",
    [protocol for protocol in PROTOCOLS if isinstance(protocol, wire.SocketProtocol)],
    ids=lambda protocol: type(protocol).__name__,
)


def listen(protocol, turns, size=1 << 20):
    listener = protocol.listener(host := Host())
    for turn in turns:
        for feed, data in zip((listener.from_client, listener.from_server), turn, strict=True):
            for start in range(0, len(data), size):
                feed(data[start : start + size])
    return host


@each_protocol
def test_the_calls_do_not_depend_on_how_the_bytes_are_cut_and_hold_no_password(protocol):
    turns = DIALOGUES[type(protocol).__name__]
    whole = listen(protocol, turns).heard()
    assert all(answer for _, _, answer in whole)
    assert "hunter-two" not in str(whole) and "aHVudGVy" not in str(whole)
    for size in (1, 2, 3, 7):
        assert listen(protocol, turns, size).heard() == whole


@each_protocol
def test_a_server_makes_the_real_bytes_from_what_a_listener_noted(protocol):
    turns = DIALOGUES[type(protocol).__name__]
    recorded, server = iter(listen(protocol, turns).heard()), protocol.server(host := Host())
    server.greet()
    for sent, _ in turns:
        server.from_client(sent)
        while host.calls:
            call, (path, fields, lines) = host.calls.pop(0), next(recorded)
            assert (call.path, call.fields) == (path, fields)
            end = lines.index((LISTENING, True)) if call.stays_open else len(lines)
            call.lines += lines[:end]
            call.is_answered = True
            server.advance()
            for line in lines[end + 1 :]:
                server.push(line)
    assert host.sent == b"".join(answer for _, answer in turns)


@each_protocol
@settings(max_examples=300)
@given(st.data())
def test_mangled_bytes_are_read_or_refused_and_never_hang(protocol, data):
    turns = [list(turn) for turn in DIALOGUES[type(protocol).__name__]]
    for _ in range(data.draw(st.integers(1, 3))):
        turn, side = data.draw(st.sampled_from(turns)), data.draw(st.integers(0, 1))
        at, cut = data.draw(st.integers(0, len(turn[side]))), data.draw(st.integers(0, 5))
        turn[side] = turn[side][:at] + data.draw(st.binary(max_size=5)) + turn[side][at + cut :]
    try:
        heard = listen(protocol, turns).heard()
    except MALFORMED:
        return
    assert listen(protocol, turns, 1).heard() == heard


@given(st.lists(st.binary(max_size=40), max_size=4), st.integers(1, 9))
def test_each_message_of_a_grpc_stream_is_a_call(messages, size):
    data = b"".join(b"\0" + len(message).to_bytes(4) + message for message in messages)
    listener = GrpcListener(host := Host(), "/Shop/Sum", ())
    for start in range(0, len(data), size):
        listener.from_client(data[start : start + size])
    assert [protobuf.encode(call.fields["message"]) for call in host.calls] == messages


def through_json(value):
    return json.loads(wire.as_json(value))


@given(st.binary() | st.text(st.sampled_from("a⣿⠁é")).map(str.encode))
def test_any_bytes_come_back_from_their_text(data):
    assert byte_text.to_bytes(through_json(byte_text.to_text(data))) == data


MESSAGES = st.recursive(
    st.dictionaries(st.sampled_from("123"), st.integers(-(2**63), 2**63 - 1) | st.text("ab\n")),
    lambda inner: st.dictionaries(st.sampled_from("124"), inner | st.lists(inner, max_size=3)),
)


@settings(max_examples=300)
@given(MESSAGES.map(protobuf.encode) | st.binary(max_size=12))
def test_any_bytes_come_back_from_their_protobuf_fields(data):
    assert protobuf.encode(through_json(protobuf.decode(data))) == data


@settings(max_examples=300)
@given(st.sampled_from([16, 17, 20, 21, 700, 701, 1007, 1082, 1184, 1700, 2950, 3802]), st.data())
def test_any_value_of_postgres_comes_back(oid, data):
    size = data.draw(st.sampled_from([0, 1, 2, 4, 8, 10, 16, 28]))
    raw = bytes(
        data.draw(
            st.lists(st.sampled_from([0, 0, 0, 1, 64, 127, 255]), min_size=size, max_size=size)
        )
    )
    for is_binary in (False, True):
        value = through_json(values.decode(raw, oid, is_binary=is_binary))
        assert values.encode(value, oid, is_binary=is_binary) == raw


@given(st.decimals(-(10**12), 10**12, places=3))
def test_a_binary_amount_reads_as_its_digits(amount):
    raw = bytes(DecimalBinaryDumper(Decimal).dump(amount))
    assert Decimal(values.decode(raw, 1700, is_binary=True, is_sent=True)) == amount


def test_a_claimed_length_takes_no_memory_and_a_huge_one_is_refused():
    Incoming(resp.read).feed(b"*999999999999\r\n$900000000\r\n")
    with pytest.raises(MALFORMED, match="claims a length"):
        Incoming(resp.read).feed(b"$99999999999\r\n")


@pytest.mark.parametrize(
    ("sql", "effect", "table"),
    [
        (
            "select count(*) from shop.orders where note = 'delete from x; --'",
            "read",
            "shop.orders",
        ),
        ("select * from orders for update", "read", "orders"),
        ("with gone as (delete from orders returning id) select * from gone", "write", "gone"),
        ("select * into copy from orders", "write", "copy"),
        ("select refund(7)", "unknown", ""),
        ("select mine.lower(name) from t", "unknown", "t"),
        ("select nextval('ids')", "unknown", ""),
        ("/* select */ explain analyze update t set a = 1", "write", "t"),
        ("commit prepared 'one'", "unknown", ""),
        ("explain analyze execute refund", "unknown", ""),
        ("copy orders to stdout", "read", "orders"),
        ("do $$ begin delete from t; end $$", "unknown", ""),
        ('insert into "Orders" values (1)', "write", "Orders"),
    ],
)
def test_a_statement_is_a_read_only_on_proof(sql, effect, table):
    (statement,) = statements_in(sql)
    assert (statement.effect[0], statement.table) == (effect, table)
