"""gRPC. Each message from the client is a call, and its answer is what the server sent until the next."""

import math
import re
import zlib
from collections import deque
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote

from replay_mocks.codecs import protobuf
from replay_mocks.exchange import Exchange, Headers, Response, header, without_headers
from replay_mocks.protocols import wire
from replay_mocks.protocols.base import Operation, Path
from replay_mocks.protocols.conversation import (
    LONGEST_MESSAGE,
    Host,
    Incoming,
    Line,
    Listener,
    Server,
    Unreadable,
    Waiting,
    WireCall,
)

_AFTER_THE_END = "after_the_end"
"""The line before those that came only when the client had no more to send."""
_WINDOWS = {"gzip": 31, "deflate": 15}
_UNITS = {"H": 3600, "M": 60, "S": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9}
_REFUSALS = ("3", "5", "6", "7", "8", "9", "11", "12", "16")
_FAILED_PRECONDITION = "9"
_KNOWN_READS = ("/grpc.health.", "/grpc.reflection.")
_LOOKS_LIKE_A_READ = re.compile(
    r"/(?:Batch)?(?:Get|List|Search|Query|Read|Count|Scroll|Watch)\w*\Z"
)
_CONTENT_TYPE = ("content-type", "application/grpc")


def is_grpc(headers: Headers) -> bool:
    return header(headers, "content-type").partition("+")[0] == _CONTENT_TYPE[1]


def deadline_of(exchange: Exchange) -> float:
    """Returns the seconds that the client said it would wait."""
    given = re.fullmatch(r"(\d{1,9})([HMSmun])", header(exchange.request.headers, "grpc-timeout"))
    return int(given[1]) * _UNITS[given[2]] if given else math.inf


def _method(exchange: Exchange) -> str:
    return "/" + exchange.request.url.split("/", 3)[-1]


def _read_message(incoming: Incoming, encoding: Callable[[], str]) -> Waiting[Any]:
    head = yield from incoming.take(5)
    data = yield from incoming.take(int.from_bytes(head[1:]))
    if head[0]:
        if encoding() not in _WINDOWS:
            raise Unreadable(f"its messages are compressed by {encoding() or 'an unnamed method'}")
        unpacker = zlib.decompressobj(_WINDOWS[encoding()])
        data = unpacker.decompress(data, LONGEST_MESSAGE)
        if not unpacker.eof:
            raise Unreadable("a message is cut off, or too large once unpacked")
    return protobuf.decode(data)


def _as_json(headers: Headers) -> list[dict[str, str]]:
    return [dict([pair]) for pair in without_headers(headers, "grpc-encoding")]


def _as_headers(listed: list[dict[str, str]]) -> Headers:
    return tuple(pair for each in listed for pair in each.items())


class _Client:
    """The part that a listener and a server share. It serves one stream."""

    def __init__(self, host: Host, path: str, headers: Headers) -> None:
        self.host, self._path, self._headers = host, path, headers
        self._incoming = Incoming(self._read)
        self.last: WireCall | None = None
        self.has_ended = False

    def from_client(self, data: bytes) -> None:
        self._incoming.feed(data)

    def _read(self, incoming: Incoming) -> Waiting[None]:
        while True:
            message = yield from _read_message(
                incoming, lambda: header(self._headers, "grpc-encoding")
            )
            self.host.learn(protobuf.labelled(message))
            self.ask({"message": message})

    def ask(self, fields: dict[str, Any]) -> None:
        headers = () if self.last else self._headers
        self.last = WireCall(self._path, fields, follows=self.last, headers=headers)
        self.on_call(self.last)
        self.host.ask(self.last)

    def on_call(self, call: WireCall) -> None:
        raise NotImplementedError

    def open(self) -> None:
        """Begins the call with no message, for a server that speaks first or a client that says nothing."""
        if not self.last:
            self.ask({})

    def client_ended(self) -> None:
        self.open()
        self.has_ended = True


class GrpcListener(_Client, Listener):
    def __init__(self, host: Host, path: str, headers: Headers) -> None:
        super().__init__(host, path, headers)
        self._from_server = Incoming(self._read_server)
        self._head: Headers = ()
        self._is_marked = False

    def on_call(self, call: WireCall) -> None:
        if call.follows:
            self.host.finish(call.follows)

    def _note(self, kind: str, value: Any) -> WireCall:
        self.open()
        assert self.last
        if self.has_ended and not self._is_marked:
            self._is_marked = True
            self.host.note(self.last, _AFTER_THE_END, True)
        self.host.note(self.last, kind, value)
        return self.last

    def server_began(self, status: int, headers: Headers) -> None:
        self._head = headers if status == 200 else ((":status", str(status)), *headers)
        if not header(headers, "grpc-status"):  # or else they are the trailers too
            self._note("headers", _as_json(self._head))

    def from_server(self, data: bytes) -> None:
        if is_grpc(self._head):  # a proxy's error page is of no use to the client
            self._from_server.feed(data)

    def _read_server(self, incoming: Incoming) -> Waiting[None]:
        while True:
            message = yield from _read_message(
                incoming, lambda: header(self._head, "grpc-encoding")
            )
            self.host.learn(protobuf.labelled(message))
            self._note("message", message)

    def server_ended(self, trailers: Headers) -> None:
        trailers = self._head if header(self._head, "grpc-status") else trailers
        call, code = self._note("trailers", _as_json(trailers)), header(trailers, "grpc-status")
        self.host.finish(call, 200 if code == "0" else 400 if code in _REFUSALS else 500)


class GrpcServer(_Client, Server):
    def __init__(
        self,
        host: Host,
        path: str,
        headers: Headers,
        send_head: Callable[[int, Headers], None],
        send_end: Callable[[Headers], None],
    ) -> None:
        super().__init__(host, path, headers)
        self._send_head, self._send_end = send_head, send_end
        self._calls: deque[WireCall] = deque()
        self._has_head = False

    def on_call(self, call: WireCall) -> None:
        self._calls.append(call)

    def client_ended(self) -> None:
        super().client_ended()
        self.advance()

    def advance(self) -> None:
        while self._calls:
            lines = self._calls[0].lines
            while lines and (self.has_ended or lines[0][0] != _AFTER_THE_END):
                self._send(*lines.popleft())
            if lines or not self._calls[0].is_answered:
                return
            self._calls.popleft()

    def _send(self, kind: str, value: Any) -> None:
        if kind == "message":
            self._begin((_CONTENT_TYPE,))
            data = protobuf.encode(value)
            self.host.to_client(b"\0" + len(data).to_bytes(4) + data)
        elif kind == "headers":
            self._begin(_as_headers(value))
        elif kind == "trailers" and self._has_head:
            self._send_end(without_headers(_as_headers(value), "content-type"))
        elif kind == "trailers":
            self._begin((_CONTENT_TYPE, *without_headers(_as_headers(value), "content-type")))
            self._send_end(())

    def _begin(self, headers: Headers) -> None:
        if not self._has_head:
            self._has_head, status = True, int(header(headers, ":status") or 200)
            self._send_head(status, without_headers(headers, ":status", "content-length"))


class Grpc(wire.WireProtocol):
    scheme = kind = "grpc"
    keeps_order = False

    def subject(self, exchange: Exchange) -> str:
        return f"gRPC {_method(exchange)}"

    def name(self, exchange: Exchange) -> str:
        return f"GRPC {_method(exchange)}"

    def effect(self, fields: dict[str, Any], exchange: Exchange) -> Operation:
        path = _method(exchange)
        if path.startswith(_KNOWN_READS):
            return Operation("read", "it asks gRPC about the server")
        looks = bool(_LOOKS_LIKE_A_READ.search(path))
        return Operation("unknown", "a gRPC method may do anything", looks_like_a_read=looks)

    def operation(self, exchange: Exchange) -> Operation:
        """Adds the metadata that may be an idempotency key."""
        operation = super().operation(exchange)
        keys = {name: value for name, value in exchange.request.headers if "idempoten" in name}
        return operation._replace(arguments=[operation.arguments, keys])

    def outcome(self, exchange: Exchange) -> str:
        lines = dict(wire.last_lines(exchange))
        listed = lines.get("trailers")
        trailers = (
            _as_headers(listed) if isinstance(listed, list) and dict in map(type, listed) else ()
        )
        if (code := header(trailers, "grpc-status")) not in ("", "0"):
            return f"status {code}: {unquote(header(trailers, 'grpc-message'))}"
        return wire.as_json(lines["message"]).decode() if "message" in lines else "ok"

    def error(self, message: str) -> list[Line]:
        return [
            ("trailers", [{"grpc-status": _FAILED_PRECONDITION}, {"grpc-message": quote(message)}])
        ]

    def with_result(self, exchange: Exchange, result: Any) -> Response:
        given = result if isinstance(result, list) else [result]
        try:
            for message in given:
                protobuf.encode(message)
        except ValueError:
            raise ValueError('give a message by its field numbers, such as {"1": "paid"}') from None
        ends = any(kind == "trailers" for kind, _ in wire.last_lines(exchange))
        trailers = [("trailers", [{"grpc-status": "0"}])] if ends or not exchange.response else []
        return wire.answer_of([*(("message", message) for message in given), *trailers])

    def part_at(self, fields: dict[str, Any], path: Path) -> str:
        inner = tuple(key for key in path[1:] if key != protobuf.BY_KEY)
        return f"field {wire.spelled(inner)}" if inner else "message"
