"""What a trace holds of the agent's standard streams, beside their bytes."""

from typing import Literal

from replay_mocks.exchange import Model

type StreamKind = Literal["pipe", "terminal", "null"]


class Streams(Model):
    """What the agent's standard input, output and error were."""

    kinds: tuple[StreamKind, StreamKind, StreamKind] = ("pipe", "pipe", "pipe")
    rows: int = 0
    columns: int = 0


class Signal(Model):
    """A signal that the agent got from outside, as at Ctrl-C."""

    kind: Literal["signal"] = "signal"
    step: int = 0
    at: float = 0
    number: int
