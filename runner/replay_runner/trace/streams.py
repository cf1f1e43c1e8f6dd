"""What a trace holds of the agent's standard streams, beside their bytes."""

import json
import re
from collections.abc import Callable
from typing import Literal, Self

from replay_mocks.exchange import Model

type StreamKind = Literal["pipe", "terminal", "null"]
type Position = tuple[int, int]
"""In a stream: the line ends before it, and the bytes since the last. Unlike an offset, it still
holds when redaction has changed the length of an earlier line."""

_LINE_END = re.compile(rb"[\r\n]")


class Streams(Model):
    """What the agent's standard input, output and error were."""

    kinds: tuple[StreamKind, StreamKind, StreamKind] = ("pipe", "pipe", "pipe")
    rows: int = 0
    columns: int = 0
    modes: tuple[int, ...] = ()
    """The terminal's four sets of flags, and then its control characters, as on Linux."""
    ignored_signals: tuple[int, ...] = ()

    @property
    def has_terminal(self) -> bool:
        return "terminal" in self.kinds

    @property
    def shown(self) -> Literal["stdout", "stderr"]:
        """The stream that holds all that the terminal showed; with no terminal, stdout."""
        return "stderr" if self.has_terminal and self.kinds[1] != "terminal" else "stdout"


class Signal(Model):
    """A signal that the agent got from outside, as at Ctrl-C."""

    kind: Literal["signal"] = "signal"
    step: int = 0
    at: float = 0
    number: int
    to_group: bool = True
    """Whether the programs that the agent had started got it too."""


class Cue(Model):
    """The arrival of keys, a new size or a signal. It is the value of a `cue` fact, as JSON."""

    output: Position = (0, 0)
    """How far the output had got, in the stream that `Streams.shown` names."""
    output_at: float = 0
    keys_end: Position | None = None
    """In stdin. The keys begin where those of the cue before ended."""
    keys: int = 0
    """How many bytes were typed."""
    typed: str = ""
    """The keys themselves, where stdin is not the terminal."""
    size: tuple[int, int] | None = None
    signal_step: int = 0

    def text(self) -> str:
        return json.dumps(self.model_dump(exclude_defaults=True))

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls.model_validate(json.loads(text))


def advanced(position: Position, data: bytes) -> Position:
    ends = data.count(b"\n") + data.count(b"\r")
    rest = len(data) - 1 - max(data.rfind(b"\n"), data.rfind(b"\r"))
    return position[0] + ends, rest if ends else position[1] + rest


def offsets_in(data: bytes) -> Callable[[Position], int]:
    """Returns a map from position to offset. A position past its line's end stands for that end."""
    starts = [0, *(found.end() for found in _LINE_END.finditer(data)), len(data) + 1]

    def offset(position: Position) -> int:
        line, column = position
        if line + 1 >= len(starts):
            return len(data)
        return min(starts[line] + column, starts[line + 1] - 1)

    return offset
