"""One of the forwarder's connections.

asyncio's streams will not do: on a reset they throw away what has arrived and is not read yet.
"""

import asyncio
import ssl
from typing import cast

_RECHECK = 0.005


class UpstreamSocket(asyncio.Protocol):
    def __init__(self) -> None:
        self.unread = bytearray()
        self.has_ended = self.speaks_http2 = False
        self.verified_chain: list[bytes] = []
        self.certificate = b""
        self._error: OSError | None = None
        self._changed = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._plain = self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.unread += data
        self._changed.set()

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.has_ended and isinstance(exc, OSError):
            self._error = exc
        self.has_ended = True
        self._changed.set()

    @property
    def is_quiet(self) -> bool:
        return not (self.unread or self.has_ended)

    @property
    def is_flushed(self) -> bool:
        return not self._plain.get_write_buffer_size()

    async def secure(self, context: ssl.SSLContext, name: str) -> None:
        if self.has_ended:
            raise ConnectionError("the server closed the connection")
        loop = asyncio.get_running_loop()
        secured = await loop.start_tls(self._transport, self, context, server_hostname=name)
        if secured is None or (tls := secured.get_extra_info("ssl_object")) is None:
            raise ConnectionError("the server closed the connection")
        self._transport, self.speaks_http2 = secured, tls.selected_alpn_protocol() == "h2"
        self.verified_chain = tls.get_verified_chain()
        self.certificate = tls.getpeercert(binary_form=True) or b""

    async def wait(self) -> None:
        """Waits until there is something to read, or the connection has ended."""
        while self.is_quiet:
            self._changed.clear()
            await self._changed.wait()

    async def read(self) -> bytes:
        """Returns the unread bytes, or b"" at the end. A failure is raised only after earlier data."""
        await self.wait()
        if not self.unread and self._error:
            raise self._error
        data = bytes(self.unread)
        self.unread.clear()
        return data

    def write(self, data: bytes) -> None:
        if data and not self.has_ended and not self._plain.is_closing():
            self._transport.write(data)

    def throttle(self, is_on: bool) -> None:
        if not self.has_ended:
            (self._transport.pause_reading if is_on else self._transport.resume_reading)()

    def write_end(self) -> None:
        if not self.has_ended and self._transport.can_write_eof():
            self._transport.write_eof()

    async def flush(self) -> None:
        """Waits until the kernel has every byte, so that they outlive this process."""
        while not self.is_flushed:
            await asyncio.sleep(_RECHECK)

    def close(self) -> None:
        if not self.has_ended:
            self._transport.close()
        self.connection_lost(None)
