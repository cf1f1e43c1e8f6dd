"""The one report that the terminal and JSON both render."""

import hashlib
from typing import Any, Literal

from pydantic import Field

from replay_mocks.exchange import Model
from replay_mocks.matching.differences import ABSENT
from replay_mocks.matching.fields import Number


class Place(Model):
    step: int
    """In the recorded trace. For something that it lacks, the step that was due."""
    replay_step: int | None = None
    path: str = ""
    subject: str = ""
    """The request, file or address concerned."""


class Nearest(Model):
    step: int
    subject: str


class Divergence(Place):
    kind: Literal["changed", "missing", "extra", "order", "blocked"]
    recorded: Any = None
    replayed: Any = None
    cause: str
    detail: str = ""
    nearest: Nearest | None = None
    where: str | None = None
    """The agent's line that made the step: in the replay, or for a missing step in the recording."""
    echoes: tuple[Place, ...] = ()
    """Later places at which the same change shows again."""
    replayed_without_noise: str | None = Field(default=None, exclude=True)


class Tolerated(Place):
    recorded: Any = None
    replayed: Any = None
    reason: str


class Effect(Model):
    kind: Literal["request", "file", "connection", "tool", "hosted tool", "git"]
    subject: str
    status: Literal["recorded", "changed", "new", "missing"]
    step: int | None = None
    replay_step: int | None = None
    evidence: str = ""
    """For a request or a tool: why it counts as a write."""
    rolled_back: bool = False
    """Its transaction was rolled back, or never committed."""


class Contrast(Model):
    """Something outside the verdict that differs between the two runs."""

    kind: Literal[
        "source file", "package", "program", "image", "environment", "command", "stdin", "commit"
    ]
    name: str = ""
    recorded: str | None = None
    replayed: str | None = None


class Report(Model):
    verdict: Literal["identical", "equivalent", "diverged", "error"]
    trace_id: str
    replay_id: str | None = None
    backend: str | None = None
    divergences: tuple[Divergence, ...] = ()
    tolerated: tuple[Tolerated, ...] = ()
    effects: tuple[Effect, ...] = ()
    contrasts: tuple[Contrast, ...] = ()
    not_compared: tuple[str, ...] = ()
    secret_notes: tuple[str, ...] = ()
    """What the replay lacked of the recording's secrets, where that matters."""
    unmatched_rules: tuple[str, ...] = ()
    """The `[match]` rules that fit nothing in either run."""
    exchanges: int = 0
    outcome: str = ""
    """How the replayed agent ended."""
    stderr_end: str = ""
    """Where the exit has changed, the last lines of the replay's standard error."""
    next_command: str = ""
    error: str = ""


def plain(value: Any) -> Any:
    """A compared value as JSON can hold it."""
    if value is ABSENT:
        return None
    if isinstance(value, Number):
        if value.text.lstrip("-").isdigit() and len(value.text) < 100:
            return int(value.text)
        is_exact = value.value.is_finite() and str(float(value.value)) == value.text
        return float(value.value) if is_exact else value.text
    if isinstance(value, bytes):
        return f"{len(value)} bytes, sha256 {hashlib.sha256(value).hexdigest()[:16]}"
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value
