"""What a run's programs waited for, read from the wall clock and got by chance.

`images/observations.h` writes the log. A list that overflowed proves nothing by what it lacks.
"""

import base64
import binascii
import struct
import zlib
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

_HEAD, _WAIT = struct.Struct("<q4I"), struct.Struct("<3i")
_MOST = 32768
_LARGEST = _HEAD.size + (_WAIT.size + 8) * _MOST
_PORT_MARK, _KERNELS_UUID_MARK = 1 << 24, 1 << 25
_SLEEP_MARK, _CONSTANT_MARK, _AFTER_POLL_MARK = 1 << 28, 1 << 29, 1 << 30
_LEAST_LONG_WAIT = 90


class Wait(NamedTuple):
    """A sleep or a timeout that ran out. Times are Unix times on the run's clock."""

    start: float
    end: float
    process: int
    is_main_thread: bool
    is_a_sleep: bool = False
    is_constant: bool = False
    """It is a short sleep of whole milliseconds, which was hardly worked out from the clock."""
    is_after_a_poll: bool = False
    """Its thread had just found that a child was still running."""


def _wait(end: int, length: int, marked_process: int) -> Wait:
    marks = abs(marked_process)
    return Wait(
        (end - length) / 1000, end / 1000, marks % _SLEEP_MARK, marked_process > 0,
        bool(marks & _SLEEP_MARK), bool(marks & _CONSTANT_MARK), bool(marks & _AFTER_POLL_MARK),
    )  # fmt: skip


def packed(log: bytes) -> str:
    return base64.b64encode(zlib.compress(log)).decode()


def _digest(uuid: str) -> int:
    digest = 14695981039346656037
    for index, byte in enumerate(bytes.fromhex(uuid.replace("-", ""))):
        if index not in (6, 8):
            digest = (digest ^ byte) * 1099511628211 % 2**64
    return (digest >> 20) % _PORT_MARK


@dataclass
class Observations:
    waits: tuple[Wait, ...] = ()
    readings: list[int] | None = None
    """Sorted Unix times in milliseconds. None if they are not all known."""
    draws: frozenset[int] | None = None
    short_waits: tuple[Wait, ...] | None = None
    """Those under 90 ms, which `waits` lacks. None if they are not all known."""

    @classmethod
    def unpacked(cls, text: str) -> Self:
        """Reads what `packed` wrote. A run that has no log, or an erased one, has no observations."""
        try:
            log = zlib.decompressobj().decompress(base64.b64decode(text), _LARGEST)
            start, wait_count, reading_count, draw_count, short_count = _HEAD.unpack_from(log)
            end = _HEAD.size + _WAIT.size * min(wait_count, _MOST)
            waits = list(_WAIT.iter_unpack(log[_HEAD.size : end]))
            count = min(reading_count, _MOST)
            numbers = struct.unpack_from(f"<{count + min(draw_count, _MOST)}i", log, end)
        except (binascii.Error, zlib.error, struct.error):
            return cls()
        long, short = list[Wait](), list[Wait]()
        for at, length, process in waits:
            (short if length < _LEAST_LONG_WAIT else long).append(
                _wait(start + at, length, process)
            )
        return cls(
            tuple(long),
            sorted({start + at for at in numbers[:count]}) if count == reading_count else None,
            frozenset(numbers[count:]) if draw_count <= _MOST else None,
            tuple(short) if wait_count <= _MOST and short_count <= _MOST // 2 else None,
        )

    def with_draws_of(self, other: Self) -> Self:
        if self.draws is not None:
            self.draws |= other.draws or frozenset()
        return self

    def drew(self, uuid: str) -> bool:
        return _digest(uuid) in (self.draws or ())

    @property
    def asked_the_kernel_for_a_uuid(self) -> bool:
        return _KERNELS_UUID_MARK in (self.draws or ())

    def was_given_port(self, port: str) -> bool:
        return _PORT_MARK | int(port) in (self.draws or ())

    @cached_property
    def readings_by_millisecond(self) -> dict[int, list[int]]:
        """The readings, by their last three digits."""
        grouped = defaultdict(list)
        for reading in self.readings or ():
            grouped[reading % 1000].append(reading)
        return grouped
