"""Speaks HTTP to a tool container or a server agent, over a connection that the init opens."""

import asyncio
from collections.abc import AsyncGenerator
from itertools import count

import h11

from replay_mocks.exchange import Request, Response, without_headers
from replay_mocks.matching.fields import split_url
from replay_runner.engine.answerer import Answerer
from replay_runner.proxy import messages as m
from replay_runner.proxy.link import to_bytes, to_text
from replay_runner.proxy.messages import Message

_FIRST_NUMBER = 1 << 31  # apart from the numbers of connections and of stdio proxies
_FRAMING = ("host", "connection", "content-length", "transfer-encoding", "content-encoding",
            "upgrade")  # fmt: skip


class SandboxHttpClient:
    def __init__(self, answerer: Answerer) -> None:
        self._answerer = answerer
        self._numbers = count(_FIRST_NUMBER)
        self._inboxes: dict[int, asyncio.Queue[bytes]] = {}

    def takes(self, message: Message) -> bool:
        if inbox := self._inboxes.get(message.connection):
            inbox.put_nowait(message.data if isinstance(message, m.Raw) else b"")
        return message.connection >= _FIRST_NUMBER

    async def ask(
        self, port: int, request: Request, *, may_be_encoded: bool = False
    ) -> AsyncGenerator[Response | bytes]:
        """The answer's head, then its body in chunks. Raises ConnectionError if it fails."""
        sandbox, proxy = self._answerer.sandbox, self._answerer.proxy
        number, parser = next(self._numbers), h11.Connection(h11.CLIENT)
        inbox = self._inboxes[number] = asyncio.Queue()
        origin, target = split_url(request.url)
        body = request.body.read()
        headers = [
            ("Host", origin.partition("://")[2]),
            *without_headers(
                request.headers, *_FRAMING, "" if may_be_encoded else "accept-encoding"
            ),
        ]
        headers += [("Content-Length", str(len(body))), ("Connection", "close")]
        try:
            if not await sandbox.dial(number, port):
                raise ConnectionError("does not listen any more")
            head = h11.Request(
                method=request.method, target=target.encode(), headers=to_bytes(headers)
            )
            parts = (parser.send(event) for event in (head, h11.Data(body), h11.EndOfMessage()))
            proxy.send(m.Raw(number, b"".join(filter(None, parts))))
            while not isinstance(event := parser.next_event(), h11.EndOfMessage):
                if event is h11.NEED_DATA:
                    parser.receive_data(await inbox.get())
                elif isinstance(event, h11.Response):
                    kept = without_headers(to_text(event.headers.raw_items()), "connection")
                    yield Response(
                        status=event.status_code,
                        reason=event.reason.decode("latin-1"),
                        headers=kept,
                    )
                elif isinstance(event, h11.Data):
                    yield bytes(event.data)
                elif not isinstance(event, h11.InformationalResponse):
                    raise ConnectionError("closed the connection")
        except h11.ProtocolError as error:
            raise ConnectionError(f"broke off its answer: {error}") from None
        finally:
            del self._inboxes[number]
            proxy.send(m.Close(number))
