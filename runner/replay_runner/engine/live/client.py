"""Makes live calls through the forwarder."""

import abc
import asyncio
import os
from itertools import count
from typing import Self
from urllib.parse import urlsplit

from replay_mocks.codecs import compression, rewrite
from replay_mocks.exchange import Body, Request, Response, without_headers
from replay_mocks.matching.fields import split_url
from replay_runner.engine.bodies import encoding_of
from replay_runner.engine.live.keys import Keys
from replay_runner.engine.sandbox_session import Peer
from replay_runner.proxy import messages as m
from replay_runner.proxy.link import Link
from replay_runner.proxy.messages import Message
from replay_runner.trace.redaction.exchanges import redact_response
from replay_runner.trace.redaction.redactor import Redactor

_STREAM = 1
_NUMBERS = count(1)
"""Never used twice, since a forwarder serves one replay after another."""
_FRAMING = ("content-length", "content-encoding", "transfer-encoding", "connection", "set-cookie")


class Channel(abc.ABC):
    """A way to a real server, on which a request gets one whole answer."""

    @abc.abstractmethod
    async def exchange(self, request: Request) -> Response: ...

    def remember(self, request: Request, response: Response) -> None:  # noqa: B027
        """Notes an answer that the agent got, for `with_history`."""

    def with_history(self, request: Request) -> Request:
        """Returns a model call with the part of its conversation that the provider may lack."""
        return request

    async def ask(self, request: Request, keys: Keys, redactor: Redactor) -> Response:
        """Returns the whole answer with no key left in it, since errors quote them.

        Raises ConnectionError if there is none.
        """
        try:
            response = await self.exchange(request)
        except ConnectionError as error:
            said = rewrite.replace(str(error).encode(errors="replace"), keys.used).decode()
            raise ConnectionError(said) from None
        for secret in keys.used:
            redactor.learn(secret)
        return redact_response(redactor, response, response.pieces())


class Connection:
    """A connection through the forwarder, which carries one request."""

    def __init__(self, link: Link, all_open: "dict[int, Connection]") -> None:
        self._link, self._all_open, self._number = link, all_open, next(_NUMBERS)
        self.inbox: asyncio.Queue[Message] = asyncio.Queue()
        all_open[self._number] = self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._all_open.pop(self._number, None):
            self._link.send(m.Close(self._number))

    def write(self, data: bytes) -> None:
        """Sends data once the connection has been upgraded."""
        self._link.send(m.RequestData(self._number, _STREAM, data))

    async def response(self) -> Response:
        """Waits for the whole answer, or for the head of one that upgrades the connection."""
        return await _receive(self.inbox)

    def send(self, request: Request) -> None:
        number = self._number
        url, body, send = urlsplit(request.url), request.body.read(), self._link.send
        is_secure = url.scheme == "https"
        send(m.Dial(number, url.hostname or "", url.port or (443 if is_secure else 80)))
        if is_secure:
            send(m.Secured(number, url.hostname, ["http/1.1"]))
        length = [("Content-Length", str(len(body)))] if body else []
        head = m.RequestHead(
            number,
            _STREAM,
            method=request.method,
            scheme=url.scheme,
            authority=url.netloc,
            target=os.fsencode(split_url(request.url)[1]).decode("latin-1"),
            headers=(("Host", url.netloc), *length, *request.headers),
            is_whole=not body,
        )
        send(head)
        if body:
            send(m.RequestData(number, _STREAM, body))
        send(m.RequestEnd(number, _STREAM))


class LiveClient(Channel):
    """Makes each call over HTTP, on a connection of its own."""

    def __init__(self, forwarder: Peer) -> None:
        self._link = forwarder.link
        self._open: dict[int, Connection] = {}
        forwarder.on_message = self._take

    def _take(self, message: Message) -> None:
        if connection := self._open.get(message.connection):
            connection.inbox.put_nowait(message)

    def connect(self, request: Request) -> Connection:
        connection = Connection(self._link, self._open)
        connection.send(request)
        return connection

    async def exchange(self, request: Request) -> Response:
        with self.connect(request) as connection:
            return await connection.response()


async def _receive(inbox: asyncio.Queue[Message]) -> Response:
    head, chunks = None, list[bytes]()
    while not isinstance(message := await inbox.get(), m.ResponseEnd):
        match message:
            case m.ResponseHead(status=status, reason=reason, headers=headers):
                head = Response(status=status, reason=reason, headers=headers)
                if status == 101:
                    return head
            case m.ResponseData(data=data):
                chunks.append(data)
            case m.Dialled(failure=failure):
                if failure:
                    raise ConnectionError(failure)
            case m.Drop(error=error) | m.Close(error=error) if error:
                raise ConnectionError(error)
            case _:
                raise ConnectionError("it hung up")
    assert head
    if encoding := encoding_of(head.headers):
        if (decoded := compression.decode(encoding, chunks)) is None:
            raise ConnectionError(f"its answer is in the encoding {encoding}, which cannot be read")
        chunks = decoded
    return head.model_copy(
        update={
            "headers": without_headers(head.headers, *_FRAMING),
            "body": Body(b"".join(chunks)),
            "chunks": tuple((len(chunk), 0) for chunk in chunks),
        }
    )
