"""What a format's reader gives back."""

from dataclasses import dataclass, field

from replay_runner.trace.events import Http


@dataclass
class Reading:
    source: str
    exchanges: list[Http] = field(default_factory=list)
    """Not yet redacted or numbered. Their times count from `started`."""
    started: float | None = None
    """Unix time, where the file tells it."""
    lacks: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    meta: dict[str, str] = field(default_factory=dict)

    def lacks_content(self, note: str) -> None:
        self.lacks.add("content")
        self.notes.append(note)
