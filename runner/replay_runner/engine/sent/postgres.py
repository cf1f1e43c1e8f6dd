"""Reads a PostgreSQL client's statements, each with its parameters, and none of its login."""

import re

from replay_runner.engine.sent.reading import (
    ClientMessage,
    Incoming,
    Waiting,
    names_a_secret,
    statement,
)

_ASKS_FOR_ENCRYPTION = (b"\x04\xd2\x16\x2f", b"\x04\xd2\x16\x30")
START = re.compile(rb"\0\0..(?:\0\x03\0.|\x04\xd2\x16[\x2e-\x30])", re.DOTALL)
_NO_EFFECT = b"pXSHDCEc"
"""A password, and the messages that only steer a statement."""


def _payload(incoming: Incoming) -> Waiting[bytes]:
    size = int.from_bytes((yield from incoming.take(4)))
    payload = yield from incoming.take(size - 4)
    incoming.next_message()
    return payload


def _parameters(data: bytes) -> list[bytes]:
    place = 2 + 2 * int.from_bytes(data[:2])
    count, place, values = int.from_bytes(data[place : place + 2]), place + 2, []
    for _ in range(count):
        size = int.from_bytes(data[place : place + 4], signed=True)
        values.append(b"\0null" if size < 0 else data[place + 4 : place + 4 + size])
        place += 4 + max(size, 0)
    return values


def read(incoming: Incoming) -> Waiting[None]:
    while (start := (yield from _payload(incoming)))[:4] in _ASKS_FOR_ENCRYPTION:
        pass
    settings = start[4:].split(b"\0") if start[:2] == b"\0\x03" else []
    for name, value in zip(settings[::2], settings[1::2], strict=False):
        if name and name != b"application_name":
            readable = 1 if names_a_secret(name + b" " + value) else 2
            incoming.messages.append(ClientMessage((name, value), readable, is_setup=True))
    prepared: dict[bytes, bytes] = {}
    sql, is_fresh = b"", True
    while True:
        kind = yield from incoming.take(1)
        payload = yield from _payload(incoming)
        first, second, rest = (*payload.split(b"\0", 2), b"", b"")[:3]
        if kind == b"P":
            prepared[first] = second
        elif kind in b"QB":
            # Drivers name and prepare statements by what each connection has seen before.
            sql = first if kind == b"Q" else prepared.get(second, second)
            values = _parameters(rest) if kind == b"B" else []
            if sql.strip(b"; ") and not sql.upper().startswith(b"DEALLOCATE "):
                incoming.messages.append(statement(sql, *values, may_set_up=is_fresh))
                is_fresh = incoming.messages[-1].is_setup
        elif kind not in _NO_EFFECT:
            is_readable = kind == b"d" and not (names_a_secret(sql) or names_a_secret(payload))
            name = b"COPY" if kind == b"d" else kind
            incoming.messages.append(ClientMessage((name, payload), 1 + is_readable))
