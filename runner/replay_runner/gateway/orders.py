"""What the gateway asks of its writer, the process that redacts and writes.

Each order is answered, in turn, with a `WriteResult`. Both ends are ours, so they are pickled.
"""

from dataclasses import dataclass, field
from pathlib import Path

from replay_runner.base.config import RedactSettings
from replay_runner.gateway.raw_exchange import RawExchange


@dataclass(frozen=True)
class WriterConfig:
    """The writer's settings, which are sent first."""

    store: Path
    redact: RedactSettings
    tags: tuple[str, ...]
    meta: dict[str, str]
    token: str = field(repr=False)


@dataclass(frozen=True)
class EpisodeHeader:
    """Names an episode. Every order has it, so that a new writer can take over."""

    serial: int
    run_id: str
    is_labelled: bool
    started: float
    """Unix time."""
    origin: float
    """The same moment on the monotonic clock."""


@dataclass(frozen=True)
class Write:
    episode_header: EpisodeHeader
    raw: RawExchange | None = None


@dataclass(frozen=True)
class Seal:
    episode_header: EpisodeHeader
    gaps: tuple[str, ...]
    failure: str


@dataclass(frozen=True)
class Discard:
    episode_header: EpisodeHeader


type Order = Write | Seal | Discard


@dataclass(frozen=True)
class WriteResult:
    trace_id: str = ""
    error: str = ""
    gaps: tuple[str, ...] = ()
    """Those of a trace that was sealed."""
