"""The messages that are kept of what a database's client sends."""

import re

import pytest

from replay_runner.base.config import RedactSettings
from replay_runner.engine.sent import stream
from replay_runner.trace.redaction.redactor import Redactor


def read(data, size=1 << 20):
    client = stream.ClientStream(Redactor(b"salt", RedactSettings()))
    for start in range(0, len(data), size):
        client.feed(data[start : start + size], 0, False)
    return [sent.text for sent in client.messages()]


def postgres(kind, payload):
    return kind + (len(payload) + 4).to_bytes(4) + payload


def mysql(turn, payload):
    return len(payload).to_bytes(3, "little") + bytes([turn]) + payload


def redis(*commands):
    def one(words):
        return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(w), w) for w in words)

    return b"".join(one(command.split()) for command in commands)


POSTGRES = b"".join([
    postgres(b"", b"\x04\xd2\x16\x2f"), postgres(b"", b"\0\x03\0\0user\0shop\0\0"),
    postgres(b"p", b"hunter2\0"), postgres(b"P", b"s7\0insert into t values($1)\0\0\0"),
    postgres(b"B", b"\0s7\0\0\0\0\x01\0\0\0\x0210\0\0"), postgres(b"E", bytes(5)), postgres(b"S", b""),
    postgres(b"Q", b"alter user shop password 'hunter2'\0"), postgres(b"X", b""),
])  # fmt: skip
MYSQL = b"".join([
    mysql(1, b"\x08\x82\0\0" + bytes(28) + b"shop\0\x07hunter2orders\0"), mysql(3, b"hunter2\0"),
    mysql(0, b"\x03insert into t values(10)"), mysql(0, b"\x0e"),
    mysql(0, b"\x03create user ann identified by 'hunter2'"), mysql(0, b"\x01"),
])  # fmt: skip
REDIS = redis(
    b"HELLO 3 AUTH shop hunter2", b"PING", b"SELECT 2", b"EVALSHA ab 0", b"SCRIPT LOAD x",
    b"EVALSHA ab 0", b"EVALSHA ab 0", b"CONFIG SET requirepass hunter2",
)  # fmt: skip


@pytest.mark.parametrize(
    ("data", "texts"),
    [
        (POSTGRES, ["user shop", "`insert into t values($1)` 10", "alter #"]),
        (MYSQL, ["user shop database orders", "insert into t values(10)", "create #"]),
        (REDIS, ["AUTH shop", "db2: EVALSHA ab 0", "db2: EVALSHA ab 0", "db2: CONFIG #"]),
        (b"LOGIN ann hunter2\r\n" * 3, ["57 bytes #"]),
        (redis(b"GET a") + b"*1\r\n$x\r\nhunter2", ["GET a", "15 bytes #"]),
    ],
    ids=["postgres", "mysql", "redis", "another protocol", "broken"],
)
def test_no_password_is_kept_however_the_bytes_are_cut(data, texts):
    assert read(data) == read(data, size=1)
    assert [re.sub(r"REPLAY_SECRET_\w+", "#", text) for text in read(data)] == texts


@pytest.mark.parametrize(
    "data", [redis(*[b"SET a 1"] * 50), b"add 1\n" * 200], ids=["redis", "other"]
)
def test_a_change_past_what_is_kept_still_shows(monkeypatch, data):
    monkeypatch.setattr(stream, "_MOST_KEPT", 200)
    changed = b"2".join(data.rsplit(b"1", 1))
    assert len(read(data)) < 10 and read(data) == read(data, size=7) != read(changed)
