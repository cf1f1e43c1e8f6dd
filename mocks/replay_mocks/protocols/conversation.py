"""What turns a connection's bytes into calls, and answers back into bytes. It does no I/O.

A `Listener` reads both directions of a real connection. A `Server` reads the client's side in the
same way, and makes up the other from recorded answers. Each acts through a `Host`.

Invariant: a call depends only on what the client sent, never on how the bytes were cut or on which
connection of a pool carried them.
"""

import abc
import typing
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from replay_mocks.exchange import Headers

LONGEST_MESSAGE = 1 << 30
GREETING = "/GREETING"
"""The path of the call that a server answers when it speaks first."""
LISTENING = "listening"
"""The line that ends the reply to a subscription. The lines after it come unasked."""

type Line = tuple[str, Any]
"""One message of an answer: its kind, and its content as JSON."""
type Waiting[T] = Generator[None, None, T]


class Unreadable(Exception):
    """The bytes are not what the protocol allows, or use a part of it that cannot be replayed."""


@dataclass(eq=False)
class WireCall:
    path: str
    """Its URL's path. A changed call gets only the answer of one with the same path."""
    fields: dict[str, Any]
    is_setup: bool = False
    """Whether a driver sends it for each connection or as its cache needs, so that its number varies."""
    follows: "WireCall | None" = None
    """The call before it in its transaction or stream."""
    stays_open: bool = False
    headers: Headers = ()
    lines: deque[Line] = field(default_factory=deque)
    """In a `Server`: what has come of its answer, and is not sent yet."""
    is_answered: bool = False
    position: int = 0
    """How many calls went before it on its connection."""


class Host(typing.Protocol):
    """The engine's end of a conversation."""

    def ask(self, call: WireCall) -> None:
        """Begins a call. A `Server` may get the answer before this returns."""

    def note(self, call: WireCall, kind: str, value: Any) -> None:
        """Stores a line of a real answer."""

    def finish(self, call: WireCall, status: int = 200) -> None:
        """Ends a real answer. As in HTTP, 400 says that nothing was done, and 500 that some may be."""

    def learn(self, labelled: Iterable[tuple[str, str]]) -> None:
        """Shows the redactor values with the names that the protocol gives them."""

    def passwords(self) -> Sequence[bytes]:
        """Returns the secrets that the agent is known to have."""

    def expect_tls(self, opening: Sequence[bytes], reply: bytes) -> None:
        """Says that TLS may begin now. A new connection gets here by sending each part of `opening`,
        and waiting each time for an answer that fits the pattern `reply`."""

    def to_client(self, data: bytes) -> None: ...
    def to_server(self, data: bytes) -> None: ...
    def hang_up(self) -> None: ...


class Incoming:
    """Feeds bytes to a reader, which is a generator that yields to wait for more."""

    def __init__(self, reader: Callable[["Incoming"], Waiting[None]]) -> None:
        self._data, self._at, self._wanted = bytearray(), 0, 0
        self._reader = reader(self)

    def feed(self, data: bytes) -> None:
        self._data += data
        if len(self._data) >= self._wanted:
            next(self._reader, None)
            del self._data[: self._at]
            self._at = 0

    def rest(self) -> bytes:
        """Returns what is not read yet, and leaves it to be read."""
        return bytes(self._data[self._at :])

    def take(self, size: int) -> Waiting[bytes]:
        if not 0 <= size <= LONGEST_MESSAGE:
            raise Unreadable(f"a message claims a length of {size:,} bytes")
        while len(self._data) < self._at + size:
            self._wanted = size
            yield
        self._wanted, self._at = 0, self._at + size
        return bytes(self._data[self._at - size : self._at])

    def through(self, end: bytes, most: int = LONGEST_MESSAGE) -> Waiting[bytes]:
        """Takes the bytes up to the next `end`, with it."""
        searched = 0
        while (found := self._data.find(end, self._at + searched)) < 0:
            searched = max(len(self._data) - self._at - len(end), 0)
            if searched > most:
                raise Unreadable("a line does not end")
            yield
        return (yield from self.take(found + len(end) - self._at))


class Listener(abc.ABC):
    """Reads a real conversation. Whatever it raises ends the reading, and not the conversation."""

    forwards = False
    """While this is set, the bytes reach the other side only through the listener."""
    certificate = b""
    """That of the real server, once TLS has begun."""
    has_client_left = False
    """Whether the client has ended the conversation, so that the server's closing is no news."""

    def farewell(self) -> list[Line]:
        """Returns what the server said unasked before it closed the connection."""
        return []

    @abc.abstractmethod
    def from_client(self, data: bytes) -> None: ...

    @abc.abstractmethod
    def from_server(self, data: bytes) -> None: ...


class Server(abc.ABC):
    """Stands in for the server. Answers may come in any order, and go out in that of the calls."""

    @abc.abstractmethod
    def from_client(self, data: bytes) -> None: ...

    @abc.abstractmethod
    def advance(self) -> None:
        """Sends all that is due from the `lines` of the calls that wait."""

    def push(self, line: Line) -> None:
        """Sends a line that comes unasked, after the reply to a subscription or as a farewell."""
        raise Unreadable("this protocol has no subscriptions")

    def greet(self) -> None:  # noqa: B027
        """Speaks first, in a protocol whose client waits for that."""
