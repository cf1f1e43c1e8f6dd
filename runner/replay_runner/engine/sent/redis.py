"""Reads a Redis client's commands, less its password and what it only says to the connection."""

import hashlib
import re

from replay_runner.engine.sent.reading import (
    ClientMessage,
    Incoming,
    Unknown,
    Waiting,
    names_a_secret,
)

START = re.compile(rb"\*\d+\r\n\$")
_NO_EFFECT = re.compile(
    rb"(PING|QUIT|COMMAND) .*|SCRIPT LOAD|CLIENT (SETINFO|SETNAME|ID|MAINT_NOTIFICATIONS)",
    re.DOTALL,
)
_MAY_HOLD_A_PASSWORD = (b"ACL", b"CONFIG", b"MIGRATE", b"SENTINEL")


def _count(incoming: Incoming, sign: bytes) -> Waiting[int]:
    line = yield from incoming.line(24)
    if line[:1] != sign or not line[1:-2].isdigit():
        raise Unknown
    return int(line[1:-2])


def _words(incoming: Incoming) -> Waiting[list[bytes]]:
    words = []
    for _ in range((yield from _count(incoming, b"*"))):
        size = yield from _count(incoming, b"$")
        words.append((yield from incoming.take(size + 2))[:-2])
    incoming.next_message()
    return words or [b""]


def read(incoming: Incoming) -> Waiting[None]:
    database: list[bytes] = []
    last: list[bytes] = []
    has_loaded_script = False
    while True:
        verb, *rest = yield from _words(incoming)
        verb, second = verb.upper(), b"".join(rest[:1]).upper()
        if verb in (b"AUTH", b"HELLO"):
            user = (
                rest[:-1] if verb == b"AUTH" else rest[2:3] * (rest[1:2] in ([b"AUTH"], [b"auth"]))
            )
            if user:
                incoming.messages.append(ClientMessage((b"AUTH", user[0]), 2, is_setup=True))
        elif verb == b"SELECT":
            database = [] if rest == [b"0"] else [b"db" + second + b":"]
        elif _NO_EFFECT.fullmatch(b"%b %b" % (verb, second)):
            has_loaded_script |= verb == b"SCRIPT"
        else:
            # A fresh server lacks the scripts that the real one knew, so the client tries twice.
            if is_spelled_out := verb == b"EVAL" and bool(rest):
                verb, rest[0] = b"EVALSHA", hashlib.sha1(rest[0]).hexdigest().encode()
            words = [*database, verb, *rest]
            is_retry = (
                verb == b"EVALSHA" and words == last and (has_loaded_script or is_spelled_out)
            )
            is_private = verb in _MAY_HOLD_A_PASSWORD or any(map(names_a_secret, rest))
            if not is_retry:
                readable = len(database) + 1 if is_private else len(words)
                incoming.messages.append(ClientMessage(tuple(words), readable))
            last, has_loaded_script = [] if is_retry or is_spelled_out else words, False
