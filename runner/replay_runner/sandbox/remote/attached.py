"""A connection that the Engine API has turned into a process's standard streams."""

import contextlib
import io
import socket
import struct
from typing import Any

_FRAME_HEAD = struct.Struct(">BxxxI")
_STDOUT = 1
_ERRORS_KEPT = 2048


class Attached(io.RawIOBase):
    """Reads the standard output, out of the frames in which the engine mixes it with errors."""

    def __init__(self, given: Any) -> None:
        # The SDK gives a file over the socket for some transports, and the socket for others.
        self.socket: socket.socket = getattr(given, "_sock", given)
        self.socket.settimeout(None)
        self._owner = getattr(given, "_response", given)
        self._left, self._errors = 0, b""

    @property
    def last_words(self) -> str:
        return self._errors.decode(errors="replace").strip().rpartition("\n")[2]

    def readable(self) -> bool:
        return True

    def _exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self.socket.recv(size - len(data))):
                raise EOFError
            data += more
        return data

    def readinto(self, buffer: Any) -> int:
        with contextlib.suppress(EOFError, OSError):
            while not self._left:
                stream, size = _FRAME_HEAD.unpack(self._exactly(_FRAME_HEAD.size))
                if stream == _STDOUT:
                    self._left = size
                else:
                    self._errors = (self._errors + self._exactly(size))[-_ERRORS_KEPT:]
            data = self.socket.recv(min(self._left, len(buffer)))
            buffer[: len(data)] = data
            self._left -= len(data)
            return len(data)
        return 0

    def hang_up(self) -> None:
        """Wakes the threads that use it."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._owner.close()
        super().close()
