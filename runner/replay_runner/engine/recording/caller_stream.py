"""Reads the HTTP/1 exchanges out of a copy of one caller's connection. It has no I/O."""

import contextlib
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import h11

from replay_mocks.exchange import Ending, Headers, Response
from replay_runner.base import limits
from replay_runner.engine.bodies import Pieces
from replay_runner.engine.reply_parser import reply_parser, response_of
from replay_runner.proxy.link import to_text

_TLS_HANDSHAKE = b"\x16\x03"
_IDLE_TIMEOUT = b"HTTP/1.1 408 "


class Unreadable(Exception):
    """Its text says why the connection cannot be recorded."""


@dataclass
class CallerExchange:
    """A request and its reply, as far as they have come."""

    method: str
    target: str
    version: str
    headers: Headers
    position: int
    at: float
    step: int = 0
    chunks: list[bytes] = field(default_factory=list)
    is_whole: bool = False
    response: Response | None = None
    pieces: Pieces = field(default_factory=list)
    ending: Ending | None = None
    ended_at: float = 0


def _request_parser() -> h11.Connection:
    return h11.Connection(h11.SERVER, max_incomplete_event_size=limits.HEAD_BYTES)


class CallerStream:
    """Takes what each side sends. Every method may raise `Unreadable`, after which none is called."""

    def __init__(
        self,
        on_head: Callable[[CallerExchange], None],
        on_request: Callable[[CallerExchange], None],
        on_end: Callable[[CallerExchange], None],
    ) -> None:
        self._on_head, self._on_request, self._on_end = on_head, on_request, on_end
        self._requests: h11.Connection | None = None
        self._replies: h11.Connection | None = None
        self._arriving: CallerExchange | None = None
        self._unanswered: deque[CallerExchange] = deque()
        self._count = self._request_size = self._reply_size = 0
        self._hung_up_at: float | None = None
        self._has_agent_ended = False

    def from_caller(self, data: bytes, now: float) -> None:
        if self._has_agent_ended and not self._requests:
            return  # it crossed the agent's closing of an idle connection, and nobody reads it
        if not (self._count or self._requests) and data.startswith(_TLS_HANDSHAKE):
            raise Unreadable("it is TLS")
        try:
            while data := data if self._requests else data.lstrip(b"\r\n"):
                data = self._read_request(data, now)
        except h11.ProtocolError:
            # The parser's own message would quote what was sent.
            raise Unreadable("it is not well-formed HTTP/1") from None

    def _read_request(self, data: bytes, now: float) -> bytes:
        """Returns what follows the request, if that is now whole."""
        parser = self._requests = self._requests or _request_parser()
        parser.receive_data(data)
        while (event := parser.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Request):
                self._begin(event, now)
                continue
            exchange = self._arriving
            assert exchange
            if isinstance(event, h11.Data):
                self._request_size = _within_limit(self._request_size + len(event.data))
                exchange.chunks.append(bytes(event.data))
            elif isinstance(event, h11.EndOfMessage):
                if event.headers:
                    raise Unreadable("a request has trailers")
                exchange.is_whole, self._requests, self._arriving = True, None, None
                self._on_request(exchange)
                if exchange.ending:
                    self._on_end(exchange)
                return parser.trailing_data[0]
        return b""

    def _begin(self, head: h11.Request, now: float) -> None:
        if head.http_version not in (b"1.0", b"1.1"):
            raise Unreadable("it is HTTP/2")
        if not head.target.startswith(b"/"):
            raise Unreadable("a request names no path, as one to a proxy does")
        exchange = self._arriving = CallerExchange(
            head.method.decode(), head.target.decode(), head.http_version.decode(),
            to_text(head.headers.raw_items()), self._count, now,
        )  # fmt: skip
        self._count, self._request_size = self._count + 1, 0
        self._unanswered.append(exchange)
        self._on_head(exchange)

    def from_agent(self, data: bytes, now: float) -> None:
        try:
            while data and self._unanswered:
                data = self._read_reply(data, now)
        except h11.ProtocolError:
            raise Unreadable("a reply is not well-formed HTTP/1") from None
        # Node says so to a browser that connected ahead, and then had nothing to ask.
        if data and not data.startswith(_IDLE_TIMEOUT):
            raise Unreadable("it is not well-formed HTTP/1")

    def _read_reply(self, data: bytes, now: float) -> bytes:
        """Returns what follows the reply, if that is now whole. No data means the end of the stream."""
        exchange = self._unanswered[0]
        parser = self._replies = self._replies or reply_parser(exchange.method)
        parser.receive_data(data)
        while (event := parser.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.InformationalResponse) and event.status_code == 101:
                raise Unreadable("it changed to another protocol, such as WebSocket")
            if isinstance(event, h11.Response):
                exchange.response, self._reply_size = response_of(event, now), 0
            elif isinstance(event, h11.Data):
                self._reply_size = _within_limit(self._reply_size + len(event.data))
                exchange.pieces.append((bytes(event.data), now))
            elif isinstance(event, h11.EndOfMessage) and exchange.response:
                trailers = to_text(event.headers.raw_items())
                exchange.response = exchange.response.model_copy(update={"trailers": trailers})
                self._end("complete", now)
                return parser.trailing_data[0]
            elif not isinstance(event, h11.InformationalResponse):
                break
        return b""

    def _end(self, ending: Ending, at: float) -> None:
        exchange, self._replies = self._unanswered.popleft(), None
        exchange.ending, exchange.ended_at = ending, at
        if exchange.is_whole:
            self._on_end(exchange)

    def caller_ended(self, now: float, *, is_reset: bool) -> None:
        """A caller that only shuts its own side may still be reading, so that ends no exchange."""
        if self._hung_up_at is None:
            self._hung_up_at = now
        if is_reset:
            self._end_unanswered("cancelled", now)

    def agent_ended(self, now: float) -> None:
        self._has_agent_ended = True
        head = self._unanswered[0].response if self._unanswered else None
        if not head and self._replies and self._replies.trailing_data[0]:
            raise Unreadable("a reply is not well-formed HTTP/1")
        # Closing is also how a reply of no stated length ends, unless its caller had left it.
        if head and (self._hung_up_at is None or self._hung_up_at <= head.at):
            with contextlib.suppress(h11.ProtocolError):
                self._read_reply(b"", now)
        self._end_unanswered("dropped", now)

    def finish(self, now: float) -> None:
        """Call it when the connection or the run is over."""
        self._end_unanswered("open", now)
        if self._requests:
            raise Unreadable("it is not HTTP/1, or a request broke off")

    def _end_unanswered(self, ending: Ending, now: float) -> None:
        while self._unanswered:
            if (left_at := self._hung_up_at) is None:
                self._end(ending, now)
                continue
            exchange = self._unanswered[0]
            exchange.pieces = [piece for piece in exchange.pieces if piece[1] <= left_at]
            if exchange.response and exchange.response.at > left_at:
                exchange.response = None
            self._end("cancelled", left_at)


def _within_limit(size: int) -> int:
    if size > limits.BODY_BYTES:
        raise Unreadable(f"a body is past the limit of {limits.megabytes(limits.BODY_BYTES)}")
    return size
