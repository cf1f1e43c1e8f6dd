"""The base of the protocols that are read from a socket: databases, mail and gRPC.

A call is stored as a request whose body is JSON. Its answer has a line `[kind, content]` for each
of the server's messages, which a `Server` turns into bytes again.
"""

import abc
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from replay_mocks import answers, hooks
from replay_mocks.exchange import Body, Exchange, Request, Response
from replay_mocks.protocols.base import Operation, Path, Protocol
from replay_mocks.protocols.conversation import Host, Line, Listener, Server

SETUP = "SETUP"
"""The method of a call that a driver may make more or less often. See `WireCall.is_setup`."""
_MISS = "replay_miss"
_LONGEST_SUBJECT = 120
_SHOWN_LINES, _SHOWN_BYTES = 20, 1 << 16
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)


def is_setup(exchange: Exchange) -> bool:
    return exchange.request.method == SETUP


def as_json(value: Any) -> bytes:
    return _ENCODER.encode(value).encode()


def fields_of(request: Request) -> dict[str, Any]:
    return hooks.document(request.body.read())


def lines_in(data: bytes) -> Iterator[Line]:
    """Yields the lines of a stored answer. One that an erasure has broken is left out."""
    start = 0
    while (end := data.find(b"\n", start) + 1) > 0:
        try:
            kind, value = json.loads(data[start:end])
        except (ValueError, TypeError, RecursionError):
            kind = None
        if isinstance(kind, str) and kind != _MISS:
            yield kind, value
        start = end


def first_lines(exchange: Exchange, most: int = _SHOWN_LINES) -> list[Line]:
    return list(islice(lines_in(exchange.response.body.read()), most)) if exchange.response else []


def last_lines(exchange: Exchange) -> list[Line]:
    data = exchange.response.body.read() if exchange.response else b""
    return list(lines_in(data[-_SHOWN_BYTES:]))[-_SHOWN_LINES:]


def answer_of(lines: Iterable[Line], status: int = 200) -> Response:
    return Response(status=status, body=Body(b"".join(as_json(line) + b"\n" for line in lines)))


def spelled(path: Path) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).lstrip(".")


def brief(text: str) -> str:
    words = " ".join(text[: 8 * _LONGEST_SUBJECT].split())
    return words if len(words) <= _LONGEST_SUBJECT else words[: _LONGEST_SUBJECT - 1] + "…"


class WireProtocol(Protocol):
    has_whole_messages = True
    scheme: str
    kind: str
    """That of its steps in `replay show`. In capitals, it is the method of its requests."""
    keeps_order = True
    """Whether the server carries out a connection's calls one after another."""

    @abc.abstractmethod
    def name(self, exchange: Exchange) -> str:
        """Returns the two words by which a test names such calls, as `INSERT orders`."""

    @abc.abstractmethod
    def effect(self, fields: dict[str, Any], exchange: Exchange) -> Operation:
        """Returns what a call that is no setup may do."""

    @abc.abstractmethod
    def outcome(self, exchange: Exchange) -> str:
        """Returns the answer in a few words."""

    @abc.abstractmethod
    def error(self, message: str) -> list[Line]:
        """Returns an answer that clients raise with this message, and do not retry."""

    @abc.abstractmethod
    def with_result(self, exchange: Exchange, result: Any) -> Response:
        """Returns the answer with another result. Raises ValueError, which says what would fit."""

    @abc.abstractmethod
    def part_at(self, fields: dict[str, Any], path: Path) -> str:
        """Returns the words for a place in a call's fields."""

    def result(self, exchange: Exchange) -> Any:
        """Returns the recorded result as `with_result` takes it."""
        data = exchange.response.body.read() if exchange.response else b""
        found = [value for kind, value in lines_in(data) if kind in ("row", "reply", "message")]
        return found[0] if len(found) == 1 else found

    def usual_answer(self, request: Request) -> list[Line] | None:
        """Returns the answer to a setup call that needs no recording, since later calls show its effect."""
        return None

    def may_change_session(self, exchange: Exchange) -> bool:
        """Whether a call may leave something on its connection that later calls do not show."""
        return False

    def is_awaited(self, exchange: Exchange) -> bool:
        """Whether clients wait for this call's answer before they go on."""
        return True

    def undone(self, exchanges: Sequence[Exchange]) -> Iterator[int]:
        """Yields the steps of one connection's calls that were rolled back, or never committed."""
        return iter(())

    def carries(self, request: Request) -> bool:
        return request.url.startswith(f"{self.scheme}://")

    def called(self, exchange: Exchange) -> object:
        return exchange.request.url

    def operation(self, exchange: Exchange) -> Operation:
        if is_setup(exchange):
            return Operation("read", "it only sets up the connection")
        fields = fields_of(exchange.request)
        asked = [exchange.request.url, fields]
        return self.effect(fields, exchange)._replace(arguments=asked, kind="service")

    def has_failed(self, exchange: Exchange, response: Response) -> bool:
        return response.status >= 400

    def miss(self, request: Request, message: str) -> Response:
        return answer_of([*self.error(message), (_MISS, True)], answers.MISS_STATUS)

    def describe(self, exchange: Exchange) -> dict[str, Any]:
        outcome = brief(self.outcome(exchange)) if exchange.response else "no answer"
        about = {"subject": self.subject(exchange), "outcome": outcome, "setup": is_setup(exchange)}
        lines = first_lines(exchange, _SHOWN_LINES + 1)
        answer = {"answer": list(map(list, lines[:_SHOWN_LINES]))}
        about |= {"more_lines": True} if lines[_SHOWN_LINES:] else {}
        return {"kind": self.kind, self.kind: fields_of(exchange.request) | answer} | about

    def cause_of_change(self, exchange: Exchange, path: Path = ()) -> str:
        if path[:1] == ("follows",):
            return "place in the transaction changed"
        if path[:1] != ("body",) or len(path) < 2:
            return ""
        return f"{self.part_at(fields_of(exchange.request), path[1:])} changed"


class SocketProtocol(WireProtocol):
    """One that has a connection to itself, and is known by that connection's first bytes."""

    @abc.abstractmethod
    def begins(self, greeting: bytes, first: bytes) -> bool:
        """Whether a connection is in this protocol, by what the server and then the client first sent."""

    @abc.abstractmethod
    def listener(self, host: Host) -> Listener: ...

    @abc.abstractmethod
    def server(self, host: Host) -> Server: ...
