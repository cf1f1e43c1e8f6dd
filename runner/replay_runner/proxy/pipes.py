"""Non-blocking ends of a child's standard streams."""

import asyncio
import os
from collections.abc import Callable

_READ_SIZE = 1 << 16


class Source:
    """Reads a pipe into `on_data`, which gets b"" at the end."""

    def __init__(self, descriptor: int, on_data: Callable[[bytes], None]) -> None:
        self._descriptor, self._on_data = descriptor, on_data
        self._loop = asyncio.get_running_loop()
        self.is_closed = False
        os.set_blocking(descriptor, False)
        self.resume()

    def _read(self) -> None:
        try:
            data = os.read(self._descriptor, _READ_SIZE)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.close()
        self._on_data(data)

    def pause(self) -> None:
        if not self.is_closed:
            self._loop.remove_reader(self._descriptor)

    def resume(self) -> None:
        if not self.is_closed:
            self._loop.add_reader(self._descriptor, self._read)

    def close(self) -> None:
        if not self.is_closed:
            self.pause()
            os.close(self._descriptor)
            self.is_closed = True


class Sink:
    """Writes to a pipe. Its `feeder` is paused while it is full, and closed when its reader goes."""

    def __init__(self, descriptor: int, on_progress: Callable[[], None]) -> None:
        self._descriptor, self._on_progress = descriptor, on_progress
        self._loop = asyncio.get_running_loop()
        self._unsent = bytearray()
        self._is_ending = self._is_closed = False
        self.feeder: Source | None = None
        os.set_blocking(descriptor, False)

    def write(self, data: bytes) -> None:
        if not self._is_ending:
            self._unsent += data
            self._send()

    def close(self) -> None:
        """Closes the pipe once all that was written has been sent."""
        self._is_ending = True
        self._send()

    def _send(self) -> None:
        if self._is_closed:
            return
        self._on_progress()
        try:
            del self._unsent[: os.write(self._descriptor, self._unsent) if self._unsent else 0]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()
            self._is_ending = True
            if self.feeder:
                self.feeder.close()
        if self._unsent:
            self._loop.add_writer(self._descriptor, self._send)
        else:
            self._loop.remove_writer(self._descriptor)
        if self.feeder:
            (self.feeder.pause if self._unsent else self.feeder.resume)()
        if self._is_ending and not self._unsent:
            self._is_closed = True
            os.close(self._descriptor)
