"""The outcome of a check. The text, the JSON and the JUnit file all render this."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from replay_mocks.exchange import Model
from replay_runner.views.text import count
from replay_runner.workflows.contracts.format import Contract, Place

type Rating = Literal["breaking", "compatible"]
type Kind = Literal[
    "protocol", "tool", "argument", "annotation", "schema", "call", "result", "error",
    "invalid input", "read-only", "approval", "request", "file",
]  # fmt: skip


@dataclass(frozen=True)
class Change:
    """A change in a server. Equal changes, met in several calls, become one finding."""

    rating: Rating
    kind: Kind
    what: str
    detail: str = ""


class Finding(Model):
    rating: Rating
    kind: Kind
    tool: str
    """Empty for the server as a whole."""
    message: str
    detail: str
    calls: int
    traces: tuple[str, ...]


class ToolOutcome(Model):
    name: str
    status: Literal["passed", "compatible", "breaking", "not called"]
    recorded_calls: int
    checked_calls: int
    invalid_calls: int


class Report(Model):
    verdict: Literal["passed", "compatible", "breaking", "error"]
    server: str = ""
    backend: str = ""
    """Empty for a running server."""
    tools: tuple[ToolOutcome, ...] = ()
    findings: tuple[Finding, ...] = ()
    not_checked: tuple[str, ...] = ()
    error: str = ""


class Tally:
    """Gathers a report while the check runs."""

    def __init__(self, contract: Contract) -> None:
        self._contract = contract
        self._changes: dict[tuple[Rating, str, Kind, str], tuple[str, set[Place]]] = {}
        self._not_checked: dict[str, None] = {}
        self.checked: dict[str, set[Place]] = defaultdict(set)
        self.invalid_calls: dict[str, int] = {}

    def add(self, tool: str, change: Change, places: Iterable[Place] = ()) -> None:
        key = change.rating, tool, change.kind, change.what
        self._changes.setdefault(key, (change.detail, set()))[1].update(places)

    def not_checked(self, what: str) -> None:
        self._not_checked[what] = None

    def report(self, backend: str, redact: Callable[[str], str]) -> Report:
        findings = [
            Finding(
                rating=rating, kind=kind, tool=tool, message=redact(what + _reach(rating, places)),
                detail=redact(detail), calls=len(places),
                traces=tuple(sorted({place.trace for place in places})),
            )
            for (rating, tool, kind, what), (detail, places) in sorted(self._changes.items())
        ]  # fmt: skip
        tools = []
        for name in self._contract.tools:
            worst = next((f.rating for f in findings if f.tool == name), None)
            is_unseen = not self.checked[name] and worst != "breaking"
            tools.append(
                ToolOutcome(
                    name=name, status="not called" if is_unseen else worst or "passed",
                    recorded_calls=len(list(self._contract.calls(name))),
                    checked_calls=len(self.checked[name]),
                    invalid_calls=self.invalid_calls.get(name, 0),
                )
            )  # fmt: skip
        return Report(
            verdict=findings[0].rating if findings else "passed", server=self._contract.server,
            backend=backend, tools=tuple(tools), findings=tuple(findings),
            not_checked=tuple(map(redact, self._not_checked)),
        )  # fmt: skip


def _reach(rating: Rating, places: set[Place]) -> str:
    if not places:
        return ""
    reach = f"{count(len(places), 'call')} in {count(len({p.trace for p in places}), 'trace')}"
    return f" {'breaks' if rating == 'breaking' else 'touches'} {reach}"
