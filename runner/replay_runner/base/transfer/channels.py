"""Several sockets carried over one pair of streams. Both ends run this."""

import contextlib
import selectors
import socket
import struct
from collections.abc import Callable, Sequence
from typing import BinaryIO

CONTROL, PROXY, FILES = range(3)
_HEAD = struct.Struct("<BI")
_CHUNK = 1 << 18


class Channels:
    """Multiplexes sockets. `send` and `receive` each take a thread, and never buffer. b"" is an end."""

    def __init__(self, ends: Sequence[socket.socket], listening: int | None = None) -> None:
        """The end numbered `listening` is replaced by the first connection that it accepts."""
        self.ends, self._listening = list(ends), listening

    def send(self, write: Callable[[bytes], object]) -> None:
        with selectors.DefaultSelector() as selector:
            for number, end in enumerate(self.ends):
                selector.register(end, selectors.EVENT_READ, number)
            while selector.get_map():
                # Control first, so that output stays ahead of the request that followed it.
                for number in sorted(key.data for key, _ in selector.select()):
                    end, data = self.ends[number], b""
                    if number == self._listening:
                        self.ends[number], self._listening = end.accept()[0], None
                        selector.unregister(end)
                        selector.register(self.ends[number], selectors.EVENT_READ, number)
                        end.close()
                        continue
                    with contextlib.suppress(OSError):
                        data = end.recv(_CHUNK)
                    write(_HEAD.pack(number, len(data)) + data)
                    if not data:
                        selector.unregister(end)

    def receive(self, stream: BinaryIO) -> None:
        """Returns when the other side has gone, and has then ended every channel."""
        try:
            while len(head := stream.read(_HEAD.size)) == _HEAD.size:
                number, size = _HEAD.unpack(head)
                data = stream.read(size)
                with contextlib.suppress(OSError):  # its reader has left
                    if size:
                        self.ends[number].sendall(data)
                    else:
                        self.ends[number].shutdown(socket.SHUT_WR)
        finally:
            self.shut()

    def shut(self) -> None:
        for end in self.ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
