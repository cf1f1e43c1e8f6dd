"""Runs a handler of whole requests as an HTTP server."""

import asyncio
import logging
import os
import socket
from collections.abc import Awaitable, Callable
from typing import Any

import uvicorn

from replay_mocks.exchange import Body, Headers, Request, header
from replay_mocks.server.data import MockError

type _Event = dict[str, Any]
type _Send = Callable[[_Event], Awaitable[None]]


class Reply:
    """A reply that its handler does not end is cut off."""

    def __init__(self, send: _Send) -> None:
        self._send = send
        self.has_started = False

    async def start(self, status: int, headers: Headers) -> None:
        self.has_started = True
        raw = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
        await self._send({"type": "http.response.start", "status": status, "headers": raw})

    async def write(self, data: bytes) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def end(self) -> None:
        await self._send({"type": "http.response.body"})

    async def whole(self, status: int, headers: Headers = (), body: bytes = b"") -> None:
        length = () if status in (204, 304) else (("content-length", str(len(body))),)
        await self.start(status, (*headers, *length))
        await self.write(body)
        await self.end()


type Handler = Callable[[Request, Reply], Awaitable[None]]


def listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "no such address"
        raise MockError(
            f"cannot listen on {host} port {port}: {cause}. Choose another with --http or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _request(scope: _Event, body: bytes) -> Request:
    headers = tuple((k.decode("latin-1"), v.decode("latin-1")) for k, v in scope["headers"])
    query = b"?" + scope["query_string"] if scope["query_string"] else b""
    target = (scope["raw_path"] + query).decode(errors="replace")
    url = f"http://{header(headers, 'host')}{target}"
    return Request(method=scope["method"], url=url, headers=headers, body=Body(body))


async def serve(handler: Handler, listener: socket.socket) -> None:
    async def app(scope: _Event, receive: Callable[[], Awaitable[_Event]], send: _Send) -> None:
        parts = [await receive()]
        while parts[-1].get("more_body"):
            parts.append(await receive())
        if parts[-1]["type"] == "http.disconnect":
            return
        request = _request(scope, b"".join(part["body"] for part in parts))
        work = asyncio.ensure_future(handler(request, Reply(send)))
        hang_up = asyncio.ensure_future(receive())
        await asyncio.wait([work, hang_up], return_when=asyncio.FIRST_COMPLETED)
        hang_up.cancel()
        if not work.cancel():
            work.result()

    # Returning early is how a recorded cut-off is made.
    logging.getLogger("uvicorn.error").addFilter(
        lambda record: "without completing response" not in record.getMessage()
    )
    config = uvicorn.Config(
        app, interface="asgi3", http="h11", ws="none", lifespan="off", log_config=None,
        access_log=False, proxy_headers=False, server_header=False, date_header=False,
        timeout_keep_alive=600, timeout_graceful_shutdown=1,
    )  # fmt: skip
    await uvicorn.Server(config).serve([listener])
