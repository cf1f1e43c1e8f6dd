"""Turns the bytes that a client sends on one connection into messages that a trace may hold.

Invariants:
- A password is stored neither in clear nor under a digest that a guess can be tested against. Logins
  are left out, and whatever else may hold one is kept as a fingerprint under the trace's sealed salt.
- The messages do not depend on how the bytes were cut into pieces.
"""

import hashlib
import re

from replay_mocks.codecs import lazy
from replay_runner.engine.sent import mysql
from replay_runner.engine.sent.reading import ClientMessage, Encrypted, Incoming, Unknown, Waiting
from replay_runner.trace.events import Sent
from replay_runner.trace.redaction.redactor import Redactor

_MOST_KEPT = 8 << 20
"""Of one connection. What follows is kept as one fingerprint."""
_LONGEST_START = 32
_CLIENT_HELLO = lazy.compile(rb"\x16\x03[\0-\x04]..\x01\0..\x03", re.DOTALL)
_UNPRINTABLE = lazy.compile("[\0-\x08\x0b-\x1f\x7f\udc80-\udcff]")
_TIME = lazy.compile(
    rb"(?<![\w.])(?:1[6-9]\d{8}(?:\.\d+|\d{3})|20\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.:+Z-]*+)(?!\w)"
)


def _read(incoming: Incoming) -> Waiting[None]:
    while not mysql.START.match(incoming.data):
        if len(incoming.data) >= _LONGEST_START:
            raise Unknown
        yield
    yield from mysql.read(incoming)


def _spelled(part: bytes, *, is_whole: bool) -> str:
    """Spells a part so that no two messages read the same."""
    text = part.decode(errors="surrogateescape").replace("\\", "\\\\").replace("`", "\\`")
    text = _UNPRINTABLE.sub(lambda found: f"\\{{{ord(found[0]) & 0xFF:x}}}", text)
    return text if is_whole or (text and " " not in text) else f"`{text}`"


def _framed(parts: tuple[bytes, ...]) -> bytes:
    return b"".join(b"%d:%b" % (len(part), part) for part in parts)


class ClientStream:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor, self._incoming = redactor, Incoming()
        self._reader: Waiting[None] | None = _read(self._incoming)
        self._messages: list[tuple[ClientMessage, float, bool]] = []
        self._size, self._overflow = 0, hashlib.sha256()
        self._unread: tuple[float, bool] | None = None
        """When the bytes began that are in no message, and whether all of them may be a tool's."""
        self.is_encrypted = False

    def feed(self, data: bytes, at: float, may_be_tools: bool) -> None:
        self.is_encrypted |= bool(_CLIENT_HELLO.match(data))
        if self.is_encrypted or not data:
            return
        incoming = self._incoming
        incoming.data += data
        try:
            if self._reader:
                next(self._reader)
        except Unknown:
            self._reader = None
        except Encrypted:
            self.is_encrypted = True
            incoming.data.clear()
        for message in incoming.messages:
            self._size += 0 if message.is_setup else _LONGEST_START + sum(map(len, message.parts))
            if self._size <= _MOST_KEPT or message.is_setup:
                self._messages.append((message, at, may_be_tools))
            else:
                self._overflow.update(self._cleaned(message.parts))
        incoming.messages.clear()
        if not self._reader:
            self._overflow.update(incoming.data[_MOST_KEPT:])
            self._size += max(len(incoming.data) - _MOST_KEPT, 0)
            del incoming.data[_MOST_KEPT:]
        if incoming.data or self._size > _MOST_KEPT:
            began, were_tools = self._unread or (at, True)
            self._unread = began, were_tools and may_be_tools
        else:
            self._unread = None

    def _cleaned(self, parts: tuple[bytes, ...]) -> bytes:
        return _framed(tuple(map(self._redactor.clean, parts)))

    def _hidden(self, parts: tuple[bytes, ...], more: bytes = b"") -> tuple[int, str]:
        """Returns the parts' size and fingerprint. Times stand beside it, so that they can bind."""
        cleaned = list(map(self._redactor.clean, parts))
        times = [found.decode() for part in cleaned for found in _TIME.findall(part)]
        rest = tuple(_TIME.sub(b"<time>", part) for part in cleaned)
        fingerprint = self._redactor.vault.unnamed_placeholder(_framed(rest) + more)
        return sum(map(len, rest)), " ".join([fingerprint.decode(), *times])

    def _text(self, message: ClientMessage) -> str:
        shown, hidden = message.parts[: message.readable], message.parts[message.readable :]
        is_whole = len(message.parts) == 1
        words = [_spelled(self._redactor.clean(part), is_whole=is_whole) for part in shown]
        return " ".join([*words, self._hidden(hidden)[1]] if hidden else words)

    def messages(self) -> tuple[Sent, ...]:
        """Call it when the run has ended, since a secret may be recognised late."""
        readable = (part for each, _, _ in self._messages for part in each.parts[: each.readable])
        self._redactor.scan_fields(list(dict.fromkeys(readable)))
        sent = [
            Sent(text=self._text(message), at=at, is_setup=message.is_setup, may_be_tools=of_tool)
            for message, at, of_tool in self._messages
        ]
        if self._unread:
            size, hidden = self._hidden((bytes(self._incoming.data),), self._overflow.digest())
            at, of_tool = self._unread
            # The size still shows most changes to a replay that lacks the key, and so the salt.
            text = f"{size} bytes {hidden}"
            sent.append(Sent(text=text, at=at, may_be_tools=of_tool))
        return tuple(sent)
