"""The usual report, with what a search found."""

from typing import Literal

from replay_mocks.exchange import Model
from replay_runner.verdict.report import Report


class Commit(Model):
    commit: str
    subject: str
    finding: Literal["good", "bad", "skipped", "flaky", "untried"]
    reason: str = ""


class Bisection(Report):
    """The report is that of the earliest commit that is known to be bad."""

    status: Literal["found", "ambiguous", "flaky"]
    commit: str | None
    suspects: tuple[Commit, ...]
    tried: tuple[Commit, ...]
    good_replay_id: str | None
    replays: int
    notes: tuple[str, ...]


class Kept(Model):
    """The failure that a minimized trace still has."""

    kind: str
    step: int
    """In the original."""
    description: str


class ResultCut(Model):
    step: int
    """In the original."""
    subject: str
    parts: tuple[str, ...]


class Cut(Model):
    after_step: int | None = None
    exchanges: int = 0
    files: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    results: tuple[ResultCut, ...] = ()


class Size(Model):
    exchanges: int
    files: int
    variables: int
    bytes: int
    """Of bodies and files, not compressed."""


class Minimization(Report):
    """The report is that of the minimized trace's own replay."""

    parent: str
    failure: Kept
    cut: Cut
    borrowed: tuple[int, ...]
    before: Size
    after: Size
    replays: int
    notes: tuple[str, ...]
