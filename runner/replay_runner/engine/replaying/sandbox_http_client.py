"""Speaks HTTP to a tool container or a server agent, over a connection that the init opens."""

import asyncio
import contextlib
import os
from collections.abc import AsyncGenerator, Callable
from itertools import count

from replay_mocks.codecs import compression
from replay_mocks.exchange import Headers, Request, Response, header, without_headers
from replay_mocks.matching.fields import split_url
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.bodies import encoding_of
from replay_runner.proxy import messages as m
from replay_runner.proxy.link import to_bytes, to_text
from replay_runner.proxy.messages import Message

_FIRST_NUMBER = 1 << 31  # apart from the numbers of connections and of stdio proxies
_FRAMING = ("host", "connection", "content-length", "transfer-encoding", "content-encoding",
            "upgrade")  # fmt: skip


def for_one_connection(request: Request, *, may_be_encoded: bool = False) -> Request:
    """Frames a request anew, plainly and for a connection of its own."""
    headers = (
        ("Host", split_url(request.url)[0].partition("://")[2]),
        *without_headers(request.headers, *_FRAMING, "" if may_be_encoded else "accept-encoding"),
        ("Content-Length", str(request.body.size)),
        ("Connection", "close"),
    )
    return request.model_copy(update={"headers": headers})


def _on_the_wire(request: Request, version: str) -> bytes:
    """Returns a request encoded and framed as its headers say. h11 could not send HTTP/1.0."""
    body = request.body.read()
    if body and (encoding := encoding_of(request.headers)) not in ("", "identity"):
        body = b"".join(compression.encode(encoding, [body]))
    headers = [
        (name, str(len(body)) if name.lower() == "content-length" else value)
        for name, value in request.headers
    ]
    if header(request.headers, "transfer-encoding"):
        body = (b"%x\r\n%b\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n"
    start = os.fsencode(f"{request.method} {split_url(request.url)[1]} HTTP/{version}")
    return b"\r\n".join([start, *map(b": ".join, to_bytes(headers)), b"", body])


class SandboxConnection:
    """One connection, which may carry several requests in turn."""

    def __init__(
        self, number: int, send: Callable[[Message], None], on_closed: Callable[[], object]
    ) -> None:
        self.number, self._send, self._on_closed = number, send, on_closed
        self.inbox: asyncio.Queue[bytes] = asyncio.Queue()
        self.trailers: Headers = ()
        """Those of the last answer."""
        self._is_between_requests = False

    @property
    def can_be_used_again(self) -> bool:
        return self._is_between_requests and self.inbox.empty()

    async def ask(self, request: Request, version: str = "1.1") -> AsyncGenerator[Response | bytes]:
        """The answer's head, then its body in chunks. Raises ConnectionError if it fails."""
        import h11  # slow to import, and few replays call into the sandbox

        from replay_runner.engine.reply_parser import reply_parser, response_of

        self._is_between_requests = False
        try:
            parser = reply_parser(request.method)
            self._send(m.Raw(self.number, _on_the_wire(request, version)))
            while not isinstance(event := parser.next_event(), h11.EndOfMessage):
                if event is h11.NEED_DATA:
                    parser.receive_data(await self.inbox.get())
                elif isinstance(event, h11.Response):
                    yield response_of(event)
                elif isinstance(event, h11.Data):
                    yield bytes(event.data)
                elif not isinstance(event, h11.InformationalResponse):
                    raise ConnectionError("closed the connection")
        except h11.ProtocolError as error:
            raise ConnectionError(f"broke off its answer: {error}") from None
        self.trailers = to_text(event.headers.raw_items())
        self._is_between_requests = parser.trailing_data == (b"", False)

    def write(self, data: bytes) -> None:
        self._send(m.Raw(self.number, data))

    def close(self) -> None:
        self._on_closed()
        self._send(m.Close(self.number))


class SandboxHttpClient:
    def __init__(self, answerer: Answerer) -> None:
        self._answerer = answerer
        self._numbers = count(_FIRST_NUMBER)
        self._connections: dict[int, SandboxConnection] = {}

    def takes(self, message: Message) -> bool:
        if connection := self._connections.get(message.connection):
            connection.inbox.put_nowait(message.data if isinstance(message, m.Raw) else b"")
        return message.connection >= _FIRST_NUMBER

    def new_connection(self) -> SandboxConnection:
        """Returns a connection that has yet to be dialled, under its number."""
        number = next(self._numbers)
        self._connections[number] = SandboxConnection(
            number, self._answerer.proxy.send, lambda: self._connections.pop(number, None)
        )
        return self._connections[number]

    async def ask(self, port: int, request: Request) -> AsyncGenerator[Response | bytes]:
        """Asks over a connection of its own, as `SandboxConnection.ask` does."""
        with contextlib.closing(self.new_connection()) as connection:
            if not await self._answerer.sandbox.dial(connection.number, port):
                raise ConnectionError("does not listen any more")
            async for part in connection.ask(for_one_connection(request)):
                yield part
