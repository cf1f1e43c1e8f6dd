"""Finds out what the caller's standard streams are, and tells the init what the agent's are."""

import os
import signal
import stat
import struct
import termios

from replay_runner.engine.console import Console
from replay_runner.trace.streams import StreamKind, Streams

_KINDS = ("pipe", "terminal", "null")
# Python ignores these two by itself, and undoes that for its children.
_INHERITED = set(signal.Signals) - {signal.SIGPIPE, signal.SIGXFSZ}


def describe(console: Console, *, in_image: bool = False) -> Streams:
    """Describes the streams, which in an image are pipes. Call it before installing signal handlers."""
    if in_image:
        return Streams()
    ignored = tuple(sorted(int(n) for n in _INHERITED if signal.getsignal(n) == signal.SIG_IGN))
    if console.input is None:
        return Streams(kinds=("null", "pipe", "pipe"), ignored_signals=ignored)
    terminal = next((n for n in (1, 2, 0) if os.isatty(n)), None)
    kinds = _kind(0, terminal), _kind(1, terminal), _kind(2, terminal)
    if terminal is None:
        return Streams(kinds=kinds, ignored_signals=ignored)
    rows, columns = termios.tcgetwinsize(terminal)
    *flags, _, _, characters = termios.tcgetattr(terminal)
    modes = *flags, *(ord(c) if isinstance(c, bytes) else c for c in characters)
    return Streams(kinds=kinds, rows=rows, columns=columns, modes=modes, ignored_signals=ignored)


def _kind(descriptor: int, terminal: int | None) -> StreamKind:
    status = os.fstat(descriptor)
    if terminal is not None and os.isatty(descriptor) and _is_one_terminal(descriptor, terminal):
        return "terminal"
    return "null" if descriptor == 0 and stat.S_ISCHR(status.st_mode) else "pipe"


def _is_one_terminal(first: int, second: int) -> bool:
    """Whether two descriptors are one terminal, which may be open by its name and as /dev/tty."""
    if os.path.sameopenfile(first, second):
        return True
    try:
        return os.tcgetpgrp(first) == os.tcgetpgrp(second)
    except OSError:
        return False


def numbers_for_init(streams: Streams) -> tuple[int, ...]:
    ignored = sum(1 << number for number in set(streams.ignored_signals) if 0 < number < 32)
    return *map(_KINDS.index, streams.kinds), streams.rows, streams.columns, ignored


def modes_for_init(streams: Streams) -> bytes:
    return b"".join(struct.pack("<I", number & 0xFFFFFFFF) for number in streams.modes)
