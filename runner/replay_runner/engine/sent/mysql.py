"""Reads a MySQL client's statements, each with its parameters, and none of its login."""

import re

from replay_runner.engine.sent.reading import ClientMessage, Encrypted, Incoming, Waiting, statement

START = re.compile(rb"..\0\x01.{9}\0{19}", re.DOTALL)
_WITH_DATABASE, _WITH_TLS = 0x8, 0x800
_USE, _QUERY, _CHANGE_USER, _PREPARE, _EXECUTE, _LONG_DATA = 2, 3, 0x11, 0x16, 0x17, 0x18
_NO_EFFECT = (0x01, 0x0E, 0x19, 0x1A, 0x1F)
"""Quitting, a ping, and closing or resetting a statement or the connection."""
_NO_ATTRIBUTES = b"\0\x01"
_FIXED_PART = 32


def _packet(incoming: Incoming) -> Waiting[tuple[int, bytes]]:
    head = yield from incoming.take(4)
    payload = yield from incoming.take(int.from_bytes(head[:3], "little"))
    incoming.next_message()
    return head[3], payload


def _login(payload: bytes) -> ClientMessage:
    flags = int.from_bytes(payload[:4], "little")
    if flags & _WITH_TLS and len(payload) == _FIXED_PART:
        raise Encrypted
    user, _, rest = payload[_FIXED_PART:].partition(b"\0")
    # A longer proof has a length of several bytes, and the database is then left out with it.
    has_database = flags & _WITH_DATABASE and rest and rest[0] < 251
    database = rest[1 + rest[0] :].partition(b"\0")[0] if has_database else b""
    return ClientMessage((b"user", user, b"database", database), 4, is_setup=True)


def read(incoming: Incoming) -> Waiting[None]:
    incoming.messages.append(_login((yield from _packet(incoming))[1]))
    prepared: dict[bytes, bytes] = {}
    newest, is_logging_in, is_fresh = b"", True, True
    while True:
        turn, payload = yield from _packet(incoming)
        command, rest = payload[0] if payload else 0, payload[1:]
        if turn:
            if not is_logging_in:
                incoming.messages.append(ClientMessage((b"data", payload), 1))
            continue
        is_logging_in = command == _CHANGE_USER
        if command == _CHANGE_USER:
            incoming.messages.append(ClientMessage((b"user", rest.partition(b"\0")[0]), 2, True))
        elif command == _PREPARE:
            newest = rest
        elif command in (_EXECUTE, _LONG_DATA):
            # The server numbers statements, so a number's first use says which one it is.
            incoming.messages.append(statement(prepared.setdefault(rest[:4], newest), rest[4:]))
            is_fresh = False
        elif command in (_QUERY, _USE):
            sql = b"USE " + rest if command == _USE else rest.removeprefix(_NO_ATTRIBUTES)
            incoming.messages.append(statement(sql, may_set_up=is_fresh))
            is_fresh = incoming.messages[-1].is_setup
        elif command not in _NO_EFFECT:
            incoming.messages.append(ClientMessage((b"command %d" % command, rest), 1))
