"""Finds the descriptors from 3 to 9 that a recorded agent inherits."""

import contextlib
import fcntl
import os
import stat
from collections.abc import Iterator, Sequence


def inherited() -> Iterator[int]:
    for number in range(3, 10):
        with contextlib.suppress(OSError):
            if os.get_inheritable(number):
                yield number


def sockets_among(numbers: Sequence[int]) -> tuple[int, ...]:
    return tuple(number for number in numbers if stat.S_ISSOCK(os.fstat(number).st_mode))


def outputs_among(numbers: Sequence[int]) -> dict[int, int]:
    """Returns each descriptor that can be written to, with the lowest one that has the same file."""
    null = os.stat(os.devnull)
    statuses = {
        number: os.fstat(number)
        for number in numbers
        if fcntl.fcntl(number, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR)
    }
    return {
        number: min(n for n, other in statuses.items() if os.path.samestat(status, other))
        for number, status in statuses.items()
        if not os.path.samestat(status, null)
    }
