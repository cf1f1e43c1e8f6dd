"""Reads one stream of gRPC into calls, and reads or makes up the server's side of it."""

import re
import zlib
from collections import deque
from collections.abc import Callable
from typing import Any

from replay_mocks.codecs import protobuf
from replay_mocks.codecs.byte_text import to_text
from replay_mocks.exchange import Headers, header, without_headers
from replay_mocks.protocols.conversation import (
    LONGEST_MESSAGE,
    Host,
    Incoming,
    Listener,
    Server,
    Unreadable,
    Waiting,
    WireCall,
)

_AFTER_THE_END = "after_the_end"
"""The line before those that came only when the client had no more to send."""
_WINDOWS = {"gzip": 31, "deflate": 15}
_SECRET_MANAGER = re.compile(r"/google\.cloud\.secretmanager\..*/(Access|Add)SecretVersion")
_REFUSALS = ("3", "5", "6", "7", "8", "9", "11", "12", "16")
_CONTENT_TYPE = ("content-type", "application/grpc")


def is_grpc(headers: Headers) -> bool:
    return header(headers, "content-type").partition("+")[0] == _CONTENT_TYPE[1]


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


def as_headers(listed: list[dict[str, str]]) -> Headers:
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
            self.learn(message)
            self.ask({"message": message})

    def learn(self, message: Any) -> None:
        self.host.learn(protobuf.labelled(message))
        is_secret = _SECRET_MANAGER.fullmatch(self._path) and isinstance(message, dict)
        if is_secret and isinstance(payload := message.get("2"), dict | str):
            # Its checksum is left out, since a guess could be tested against that.
            data = protobuf.first_field(protobuf.encode(payload))
            message["2"] = {"1": (text := to_text(data))}
            self.host.learn([("password", text.strip())] if "{" not in text else [])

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
            self.learn(message)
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
            self._begin(as_headers(value))
        elif kind == "trailers" and self._has_head:
            self._send_end(without_headers(as_headers(value), "content-type"))
        elif kind == "trailers":
            self._begin((_CONTENT_TYPE, *without_headers(as_headers(value), "content-type")))
            self._send_end(())

    def _begin(self, headers: Headers) -> None:
        if not self._has_head:
            self._has_head, status = True, int(header(headers, ":status") or 200)
            self._send_head(status, without_headers(headers, ":status", "content-length"))
