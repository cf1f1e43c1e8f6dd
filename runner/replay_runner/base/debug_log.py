"""The log that a user can attach to a bug report. It is written only where REPLAY_DEBUG_LOG is set.

Callers give it kinds, numbers and sizes, and never a text that came from the run.
"""

import contextlib
import functools
import os
import time
from typing import TextIO

from replay_runner.base.errors import InputError

VARIABLE = "REPLAY_DEBUG_LOG"


@functools.cache
def _file() -> TextIO | None:
    if not (path := os.environ.get(VARIABLE)):
        return None
    try:
        return open(path, "a", buffering=1, encoding="utf-8")
    except OSError as error:
        raise InputError(
            f"cannot write the debug log {path}: {error.strerror}. Set {VARIABLE} to another path."
        ) from None


def is_on() -> bool:
    return _file() is not None


def write(source: str, event: str) -> None:
    # A full disk must not end a recorded run.
    with contextlib.suppress(OSError):
        if file := _file():
            file.write(f"{time.time():.6f} {os.getpid()} {source} {event}\n")
