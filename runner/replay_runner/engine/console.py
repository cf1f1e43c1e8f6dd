"""Where a run's output and our own remarks go."""

from collections.abc import Callable
from dataclasses import dataclass


def _drop(_stream: int, _data: bytes) -> None:
    pass


@dataclass(frozen=True)
class Console:
    say: Callable[[str], None] = lambda _: None
    output: Callable[[int, bytes], None] = _drop
    """Takes the agent's standard output (1) and standard error (2)."""
    input: int | None = None
    """The descriptor from which a recorded agent's standard input is read."""

    @property
    def shows_output(self) -> bool:
        return self.output is not _drop
