"""Makes live calls through the forwarder."""

import asyncio
import os
from itertools import count
from urllib.parse import urlsplit

from replay_mocks.codecs import compression, rewrite
from replay_mocks.exchange import Body, Request, Response, without_headers
from replay_mocks.matching.fields import split_url
from replay_runner.engine.bodies import encoding_of
from replay_runner.engine.live.keys import Keys
from replay_runner.engine.sandbox_session import Peer
from replay_runner.proxy import messages as m
from replay_runner.proxy.messages import Message
from replay_runner.trace.redaction.exchanges import redact_response
from replay_runner.trace.redaction.redactor import Redactor

_STREAM = 1
_NUMBERS = count(1)
"""Never used twice, since a forwarder serves one replay after another."""
_FRAMING = ("content-length", "content-encoding", "transfer-encoding", "connection", "set-cookie")


class LiveClient:
    def __init__(self, forwarder: Peer) -> None:
        self._link = forwarder.link
        self._inboxes: dict[int, asyncio.Queue[Message]] = {}
        forwarder.on_message = self._take

    def _take(self, message: Message) -> None:
        if inbox := self._inboxes.get(message.connection):
            inbox.put_nowait(message)

    async def ask(self, request: Request, keys: Keys, redactor: Redactor) -> Response:
        """Returns the whole answer with no key left in it, since errors quote them.

        Raises ConnectionError if there is none.
        """
        try:
            response = await self._ask(request)
        except ConnectionError as error:
            said = rewrite.replace(str(error).encode(errors="replace"), keys.used).decode()
            raise ConnectionError(said) from None
        for secret in keys.used:
            redactor.learn(secret)
        return redact_response(redactor, response, response.pieces())

    async def _ask(self, request: Request) -> Response:
        number = next(_NUMBERS)
        inbox = self._inboxes[number] = asyncio.Queue()
        try:
            self._send(number, request)
            return await _receive(inbox)
        finally:
            del self._inboxes[number]
            self._link.send(m.Close(number))

    def _send(self, number: int, request: Request) -> None:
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
        )
        send(head)
        if body:
            send(m.RequestData(number, _STREAM, body))
        send(m.RequestEnd(number, _STREAM))


async def _receive(inbox: asyncio.Queue[Message]) -> Response:
    head, chunks = None, list[bytes]()
    while not isinstance(message := await inbox.get(), m.ResponseEnd):
        match message:
            case m.ResponseHead(status=status, reason=reason, headers=headers):
                head = Response(status=status, reason=reason, headers=headers)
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
