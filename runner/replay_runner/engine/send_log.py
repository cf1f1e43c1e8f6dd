"""Reads the lines that a recorded Python agent leaves on the shared page as it sends.

The layout is that of `send_log` in images/shared_page.h. An entry is written before its bytes are sent,
so it is there by the time that the proxy speaks of them.
"""

import mmap
import struct
from typing import NamedTuple

_SLOTS = 256
_STATES, _SENDS = 8, 8 + _SLOTS
_SEND = struct.Struct("qQIIII480s")
_FREE, _WRITTEN = 0, b"\2"


class Send(NamedTuple):
    at: int
    """Nanoseconds on the real monotonic clock."""
    context: int
    thread: int
    connection: int
    """0 if the thread is about to connect."""
    line: int
    is_new_sender: int
    padded_file: bytes

    @property
    def file(self) -> bytes:
        return self.padded_file.partition(b"\0")[0]


class SendLog:
    def __init__(self, init: int, descriptor: int, offset: int) -> None:
        """Maps the page that the init has open, and lets the agent begin to use it."""
        with open(f"/proc/{init}/fd/{descriptor}", "r+b") as file:
            self._page = mmap.mmap(file.fileno(), offset + _SENDS + _SLOTS * _SEND.size)
        self._states, self._sends = offset + _STATES, offset + _SENDS
        self._page[offset] = 1

    def take(self) -> list[Send]:
        """Returns the new entries, the earliest first, and frees their slots."""
        page, taken, state = self._page, [], self._states
        while (state := page.find(_WRITTEN, state, self._sends)) >= 0:
            start = self._sends + (state - self._states) * _SEND.size
            taken.append(Send._make(_SEND.unpack_from(page, start)))
            page[state] = _FREE
            state += 1
        return sorted(taken)

    def close(self) -> None:
        self._page.close()
