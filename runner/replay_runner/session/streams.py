"""Finds out what the caller's standard streams are, and tells the init what the agent's are."""

from replay_runner.session.console import Console
from replay_runner.trace.streams import Streams

_KINDS = ("pipe", "terminal", "null")


def describe(console: Console) -> Streams:
    return Streams()


def numbers_for_init(streams: Streams) -> tuple[int, ...]:
    return *map(_KINDS.index, streams.kinds), streams.rows, streams.columns


def modes_for_init(streams: Streams) -> bytes:
    return b""
