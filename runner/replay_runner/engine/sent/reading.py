"""What the readers of the protocols share. A reader is a generator, which yields to wait for bytes."""

import re
from collections.abc import Generator
from dataclasses import dataclass

from replay_runner.base import limits

type Waiting[T] = Generator[None, None, T]

_ABOUT_A_SECRET = re.compile(
    rb"pass(?:w|phrase|code|\b)|pwd|\bpw\b|secret|token(?!s)|credential|identified|auth(?!or)"
    rb"|(?:api|access|private)[_-]?key|crypt",
    re.IGNORECASE,
)
_SETS_UP = re.compile(rb"\s*(?:SET|USE)\s[^;]*;?\s*", re.IGNORECASE)


class Unknown(Exception):
    """The bytes that are left are not of this protocol."""


class Encrypted(Exception):
    """The client goes on in TLS."""


@dataclass(frozen=True)
class ClientMessage:
    parts: tuple[bytes, ...]
    readable: int
    """How many of the parts may be stored. The others may hold a password."""
    is_setup: bool = False
    """Each connection of a pool sends it again."""


class Incoming:
    """The bytes that a reader has not taken yet, and the messages that it has made of the others."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.messages: list[ClientMessage] = []
        self.position = 0
        """How much of `data` belongs to the message that is being read."""

    def take(self, size: int) -> Waiting[bytes]:
        if not 0 <= size <= limits.BODY_BYTES - self.position:
            raise Unknown
        while len(self.data) < self.position + size:
            yield
        self.position += size
        return bytes(self.data[self.position - size : self.position])

    def line(self, most: int) -> Waiting[bytes]:
        while (end := self.data.find(b"\n", self.position, self.position + most)) < 0:
            if len(self.data) >= self.position + most:
                raise Unknown
            yield
        return (yield from self.take(end + 1 - self.position))

    def next_message(self) -> None:
        del self.data[: self.position]
        self.position = 0


def names_a_secret(text: bytes) -> bool:
    return bool(_ABOUT_A_SECRET.search(text))


def statement(sql: bytes, *values: bytes, may_set_up: bool = False) -> ClientMessage:
    """A statement with its parameters. Of one that names a secret, only the first word is readable."""
    is_setup = may_set_up and bool(_SETS_UP.fullmatch(sql))
    if not any(map(names_a_secret, (sql, *values))):
        return ClientMessage((sql, *values), 1 + len(values), is_setup)
    verb = re.match(rb"\s*([A-Za-z]{0,12})", sql)
    return ClientMessage((verb[1] if verb else b"", sql, *values), 1, is_setup)
