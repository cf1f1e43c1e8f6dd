"""A run's report and trace, with the members that the runner's Python API gives them."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, Literal


class Trace:
    """The trace of a replay."""

    def __init__(self, fields: dict[str, Any], ask: Callable[..., Any], /) -> None:
        self._ask = ask
        self._folder: str = fields["folder"]
        """The runner's API opens this, if it is given the trace."""
        self.id: str = fields["id"]
        self.complete: bool = fields["complete"]
        self.exit_status: int | None = fields["exit_status"]
        self.stdout: str = fields["stdout"]

    def __repr__(self) -> str:
        return f"<Trace {self.id}>"

    def to_dict(self, *, step: int | None = None) -> dict[str, Any]:
        """What `replay show --json` prints. With `step`, that event alone, with its bodies."""
        return dict(self._ask("show", folder=self._folder, step=step))


@dataclasses.dataclass(frozen=True)
class Divergence:
    """A place at which the replay parted from the recording."""

    step: int
    kind: Literal["changed", "missing", "extra", "order", "blocked"]
    cause: str
    subject: str
    path: str
    recorded: Any
    replayed: Any


class Report:
    """The comparison of two traces. `str()` gives the text that the command line prints."""

    def __init__(self, document: dict[str, Any], text: str, /) -> None:
        self._document, self._text = document, text
        self.verdict: Literal["identical", "equivalent", "diverged"] = document["verdict"]
        self.reproduced: bool = self.verdict in ("identical", "equivalent")
        self.trace_id: str = document["trace_id"]
        self.replay_id: str = document["replay_id"]
        names = [field.name for field in dataclasses.fields(Divergence)]
        self.divergences: tuple[Divergence, ...] = tuple(
            Divergence(*(found[name] for name in names)) for found in document["divergences"]
        )

    def __repr__(self) -> str:
        return f"<Report {self.verdict}: {self.trace_id} → {self.replay_id}>"

    def __str__(self) -> str:
        return self._text

    def __bool__(self) -> bool:
        """Whether the run was reproduced, so that `assert run.report` can fail."""
        return self.reproduced

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return copy.deepcopy(self._document)
