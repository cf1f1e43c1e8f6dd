"""What a sweep found. These models are stored, and printed by `--json`."""

from typing import Literal

from replay_mocks.exchange import Model
from replay_runner.verdict.report import Report

FORMAT = 1

type Status = Literal["reproduced", "diverged", "flaky", "error"]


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


class Group(Model):
    status: Status
    cause: str
    detail: str = ""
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
    groups: tuple[Group, ...] = ()
    changes: Changes = Changes()
    notes: tuple[str, ...] = ()
    results: tuple[Result, ...] = ()
