"""Finds the descriptors beside the standard streams that a recorded agent inherits."""

import contextlib
import fcntl
import os
import re
import stat
from collections.abc import Iterator, Sequence

_LAST = 511
"""`LAST_SPARE_DESCRIPTOR` in images/init/init.h."""
_NUMBER = re.compile(r"(?<![\w.])[1-9][0-9]{1,2}(?![\w.])")
_NAMES_ONE = re.compile(r"(?:\S*fd[/:]+)?[0-9]+")


def inherited(command: Sequence[str]) -> Iterator[int]:
    """Yields those from 3 to 9, and the higher ones whose number the agent is told.

    Editors and CI runners leak high descriptors. Following one would stop every write of the run.
    """
    values = filter(_NAMES_ONE.fullmatch, os.environ.values())
    told = {int(number) for text in (*command, *values) for number in _NUMBER.findall(text)}
    for number in (*range(3, 10), *sorted(n for n in told if n <= _LAST)):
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
