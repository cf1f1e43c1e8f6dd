"""A connection to a tool container. The proxy only carries its bytes."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import cast

from replay_runner.proxy import messages as m
from replay_runner.proxy.link import Link
from replay_runner.proxy.messages import Message


class PlainConnection(asyncio.Protocol):
    def __init__(self, number: int, link: Link, on_gone: Callable[[], object]) -> None:
        self._number, self._link, self._on_gone = number, link, on_gone

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._link.send(m.Raw(self._number, data))

    def connection_lost(self, exc: Exception | None) -> None:
        self._link.send(m.Close(self._number))
        self._on_gone()

    def handle(self, message: Message) -> None:
        if isinstance(message, m.Raw) and message.data:
            self._transport.write(message.data)
        elif isinstance(message, m.Raw):
            with contextlib.suppress(OSError):  # the container has hung up already
                self._transport.write_eof()
        else:
            self._transport.close()

    def flush(self) -> None:
        pass  # it writes at once
