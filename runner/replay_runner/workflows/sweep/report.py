"""What a sweep found. These models are stored, and printed by `--json`."""

from typing import Literal

from replay_mocks.exchange import Model
from replay_runner.calls.cost import Cost
from replay_runner.verdict.behaviour import Change, Verdict
from replay_runner.verdict.report import Report

FORMAT = 1

type Status = Literal["reproduced", "diverged", "flaky", "error", "skipped"]


class Times(Model):
    """How often a trace changed its behaviour in the runs of `--times`."""

    runs: int
    changed: int
    control_runs: int = 0
    control_changed: int = 0
    """How often the model departed in the same way when it was sent the recorded request again."""


class Live(Model):
    """What a live sweep adds to a trace's result."""

    answers: int = 0
    """How many came from real servers, in the replay that is reported."""
    answer_before: str = ""
    answer_after: str = ""
    cost_before: Cost = Cost()
    cost_after: Cost = Cost()
    times: Times | None = None


class Result(Report):
    """One trace's result. For a flaky trace, the report is that of a replay that diverged."""

    status: Status
    attempts: int = 1
    warm: bool = False
    """The status rests on a replay in a sandbox that had been used before."""
    forked: bool = False
    """Its agent was forked from a process that had the libraries loaded."""
    program: str = ""
    seconds: float = 0
    behaviour: Verdict | None = None
    """None where there is no verdict."""
    changes: tuple[Change, ...] = ()
    """Those of its behaviour, the writes first."""
    undecided: str = ""
    stale_answers: int = 0
    """How many of the baseline's model answers were made for another request."""
    live: Live | None = None

    @property
    def lacks_an_answer(self) -> bool:
        """Whether its agent went on from an error of ours, so that the rest of its run says nothing."""
        return bool(self.undecided) or (
            self.behaviour == "changed" and any(change.is_unanswered for change in self.changes)
        )

    @property
    def has_passed(self) -> bool:
        if self.live:
            return self.behaviour == "same" and self.status != "error"
        return self.status in ("reproduced", "skipped")


class Cause(Model):
    cause: str
    detail: str = ""
    traces: int
    is_write: bool = False


class Group(Model):
    status: Status
    behaviour: Verdict | None = None
    cause: str
    detail: str = ""
    causes: tuple[Cause, ...] = ()
    """All that any of its traces shows, the changed writes first."""
    trace_ids: tuple[str, ...]
    example: str
    """The trace with the fewest exchanges."""
    replay_id: str | None = None
    reproduce: str
    accept: str = ""


class Changes(Model):
    """Trace ids, against what earlier sweeps last found for each."""

    since: str = ""
    new: tuple[str, ...] = ()
    fixed: tuple[str, ...] = ()
    still_failing: tuple[str, ...] = ()


class Sweep(Model):
    format: int = FORMAT
    id: str
    created: str
    """ISO 8601, in UTC."""
    seconds: float = 0
    git_commit: str = ""
    code: Literal["recorded", "current"] = "current"
    shard: str = ""
    counts: dict[Status, int] = {}
    behaviours: dict[Verdict, int] = {}
    stale: int = 0
    """How many baselines have model answers that were made for another request."""
    live: tuple[str, ...] = ()
    spent: Cost | None = None
    """What its live calls cost."""
    groups: tuple[Group, ...] = ()
    changes: Changes = Changes()
    notes: tuple[str, ...] = ()
    results: tuple[Result, ...] = ()
