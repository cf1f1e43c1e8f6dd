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


def mysql(turn, payload):
    return len(payload).to_bytes(3, "little") + bytes([turn]) + payload


LOGIN = mysql(1, b"\x08\x82\0\0" + bytes(28) + b"shop\0\x07hunter2orders\0")
MYSQL = b"".join([
    LOGIN, mysql(3, b"hunter2\0"),
    mysql(0, b"\x03insert into t values(10)"), mysql(0, b"\x0e"),
    mysql(0, b"\x03create user ann identified by 'hunter2'"), mysql(0, b"\x01"),
])  # fmt: skip


@pytest.mark.parametrize(
    ("data", "texts"),
    [
        (MYSQL, ["user shop database orders", "insert into t values(10)", "create #"]),
        (b"LOGIN ann hunter2\r\n" * 3, ["57 bytes #"]),
        (LOGIN + b"\x09\0\0\0hunter2", ["user shop database orders", "11 bytes #"]),
    ],
    ids=["mysql", "another protocol", "broken"],
)
def test_no_password_is_kept_however_the_bytes_are_cut(data, texts):
    assert read(data) == read(data, size=1)
    assert [re.sub(r"REPLAY_SECRET_\w+", "#", text) for text in read(data)] == texts


@pytest.mark.parametrize(
    "data",
    [LOGIN + mysql(0, b"\x03delete from t where id = 1") * 50, b"add 1\n" * 200],
    ids=["mysql", "other"],
)
def test_a_change_past_what_is_kept_still_shows(monkeypatch, data):
    monkeypatch.setattr(stream, "_MOST_KEPT", 200)
    changed = b"2".join(data.rsplit(b"1", 1))
    assert len(read(data)) < 10 and read(data) == read(data, size=7) != read(changed)
