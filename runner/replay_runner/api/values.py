"""What the API returns. Each shows a few fields, and the rest as the command line's JSON."""

import json
from dataclasses import dataclass
from typing import Any, Literal, cast

import click

from replay_runner.base.errors import InputError
from replay_runner.trace import reader
from replay_runner.verdict import report as reports
from replay_runner.views.documents import trace_document
from replay_runner.views.report import render
from replay_runner.views.text import strict_json


class Trace:
    """A stored run. Get one from `record` or `open_trace`."""

    def __init__(self, stored: reader.Trace, /) -> None:
        self._stored = stored

    def __repr__(self) -> str:
        return f"<Trace {self.id}>"

    @property
    def id(self) -> str:
        return self._stored.id

    @property
    def complete(self) -> bool:
        """Whether the run was recorded to its end, and not cut off."""
        return self._stored.complete

    @property
    def exit_status(self) -> int | None:
        """The agent's exit status, or None where the trace did not see the agent's end."""
        return self._stored.exit.status if self._stored.exit else None

    @property
    def stdout(self) -> str:
        """The agent's standard output, redacted. A byte that is not UTF-8 becomes U+FFFD."""
        return self._stored.stream_bytes("stdout").decode(errors="replace")

    def to_dict(self, *, step: int | None = None) -> dict[str, Any]:
        """What `replay show --json` prints. With `step`, that event alone, with its bodies."""
        if step is not None and all(event.step != step for event in self._stored.events):
            steps = self._stored.step_count
            raise InputError(f"trace {self.id} has no step {step}. It has {steps}, from 1.")
        return dict(json.loads(strict_json(trace_document(self._stored, step))))


def stored(trace: Trace) -> reader.Trace:
    return trace._stored


@dataclass(frozen=True, kw_only=True)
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

    def __init__(self, report: reports.Report, /) -> None:
        self._report = report

    def __repr__(self) -> str:
        return f"<Report {self.verdict}: {self.trace_id} → {self.replay_id}>"

    def __str__(self) -> str:
        return click.unstyle(render(self._report))

    def __bool__(self) -> bool:
        """Whether the run was reproduced, so that `assert run(...)` can fail."""
        return self.reproduced

    @property
    def verdict(self) -> Literal["identical", "equivalent", "diverged"]:
        return cast("Literal['identical', 'equivalent', 'diverged']", self._report.verdict)

    @property
    def reproduced(self) -> bool:
        return self.verdict in ("identical", "equivalent")

    @property
    def trace_id(self) -> str:
        return self._report.trace_id

    @property
    def replay_id(self) -> str:
        return self._report.replay_id or ""

    @property
    def divergences(self) -> tuple[Divergence, ...]:
        """The divergences, with the first cause first."""
        return tuple(
            Divergence(**{name: found[name] for name in Divergence.__dataclass_fields__})
            for found in self.to_dict()["divergences"]
        )

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return dict(json.loads(strict_json(self._report.model_dump())))
