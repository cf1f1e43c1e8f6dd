"""Length-prefixed frames on a stream, as the runner, init, proxy and forwarder exchange them."""

import asyncio
from collections.abc import Callable
from typing import cast


class FramedStream(asyncio.Protocol):
    """A frame is a line, then any bytes. Frames sent in one turn of the loop leave together."""

    def __init__(
        self, on_frame: Callable[[bytes, bytes], None], on_end: Callable[[], None]
    ) -> None:
        self._on_frame = on_frame
        self._on_end = on_end
        self._transport: asyncio.Transport | None = None
        self._received = bytearray()
        self._outgoing: list[bytes] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.flush()

    def data_received(self, data: bytes) -> None:
        buffer, start = self._received, 0
        buffer += data
        frames = []
        held = len(buffer)
        while (end := start + 4 + int.from_bytes(buffer[start : start + 4], "little")) <= held:
            frames.append(bytes(buffer[start + 4 : end]))
            start = end
        del buffer[:start]
        for frame in frames:
            line, _, payload = frame.partition(b"\n")
            try:
                self._on_frame(line, payload)
            except OSError as error:  # asyncio would take a full disk for a broken connection
                report = {"message": "a frame could not be dealt with", "exception": error}
                asyncio.get_running_loop().call_exception_handler(report)
                raise

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_end()

    def send(self, line: bytes, payload: bytes = b"") -> None:
        if not self._outgoing:
            asyncio.get_running_loop().call_soon(self.flush)
        self._outgoing += [
            (len(line) + 1 + len(payload)).to_bytes(4, "little"),
            line,
            b"\n",
            payload,
        ]

    def flush(self) -> None:
        if self._transport and self._outgoing:
            data, self._outgoing = b"".join(self._outgoing), []
            if not self._transport.is_closing():
                self._transport.write(data)

    def close(self) -> None:
        if self._transport:
            self._transport.abort()
