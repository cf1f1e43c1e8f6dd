"""Makes a live fork's model calls through the forwarder."""

import asyncio
import os
from itertools import count
from urllib.parse import urlsplit

from replay_mocks.codecs import compression
from replay_mocks.exchange import Body, Request, Response, without_headers
from replay_mocks.matching.fields import split_url
from replay_runner.gateway.link import Message
from replay_runner.session.bodies import encoding_of
from replay_runner.session.stage import Peer

_STREAM = 1
_FRAMING = ("content-length", "content-encoding", "transfer-encoding", "connection", "set-cookie")


class Outside:
    def __init__(self, forwarder: Peer) -> None:
        self._link, self._numbers = forwarder.link, count(1)
        self._inboxes: dict[int, asyncio.Queue[Message]] = {}
        forwarder.on_message = self._take

    def _take(self, message: Message) -> None:
        if inbox := self._inboxes.get(message.connection):
            inbox.put_nowait(message)

    async def ask(self, request: Request) -> Response:
        """The whole answer, decoded. Raises ConnectionError if there is none."""
        number = next(self._numbers)
        inbox = self._inboxes[number] = asyncio.Queue()
        try:
            self._send(number, request)
            return await _receive(inbox)
        finally:
            del self._inboxes[number]
            self._link.send("close", number)

    def _send(self, number: int, request: Request) -> None:
        url, body, send = urlsplit(request.url), request.body.read(), self._link.send
        is_secure = url.scheme == "https"
        send("dial", number, host=url.hostname, port=url.port or (443 if is_secure else 80))
        if is_secure:
            send("secured", number, sni=url.hostname, alpn=["http/1.1"])
        framing = [("Host", url.netloc), ("Content-Length", str(len(body)))]
        send(
            "request", number, _STREAM, method=request.method, scheme=url.scheme, authority=url.netloc,
            target=os.fsencode(split_url(request.url)[1]).decode("latin-1"),
            headers=[*framing, *request.headers], is_whole=False, is_http2=False, is_for_proxy=False,
        )  # fmt: skip
        send("data", number, _STREAM, body)
        send("end", number, _STREAM)


async def _receive(inbox: asyncio.Queue[Message]) -> Response:
    head, chunks = None, list[bytes]()
    while (message := await inbox.get()).verb != "end":
        if message.verb == "head":
            head = Response(**message.fields)
        elif message.verb == "data":
            chunks.append(message.data)
        elif message.verb != "dialed" or message.fields["outcome"]:
            fields = message.fields
            raise ConnectionError(fields.get("error") or fields.get("outcome") or "it hung up")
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
