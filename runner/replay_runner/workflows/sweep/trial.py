"""One trace's part in a sweep: a replay, and more of them if it fails."""

import faulthandler
import time
import traceback
from dataclasses import dataclass
from typing import NamedTuple

from replay_runner.base.errors import InputError, ReplayError
from replay_runner.engine import line_coverage
from replay_runner.engine.console import Console
from replay_runner.engine.replay import WhichCode, patience_for, replay_on
from replay_runner.engine.runner import Runner
from replay_runner.trace.reader import Trace
from replay_runner.verdict.compare import compare
from replay_runner.verdict.report import Report
from replay_runner.workflows.sweep.report import Result

_RUNNER_ALLOWANCE = 600


@dataclass(frozen=True)
class Rules:
    code: WhichCode = "current"
    retries: int = 1
    timeout: float | None = None
    coverage: str = ""
    """The folder in which each replay leaves the lines that it ran."""


@dataclass(frozen=True)
class Task:
    trace_id: str
    program: str
    warm: bool
    passes: int = 1
    """How many replays must reproduce it."""


@dataclass(frozen=True)
class Outcome:
    result: Result
    obstacle: str = ""
    """Why the agent could not be forked."""


class _Attempt(NamedTuple):
    report: Report
    warm: bool
    forked: bool


def failure(task: Task, error: str) -> Outcome:
    fields = {"trace_id": task.trace_id, "program": task.program, "error": error}
    return Outcome(Result.model_validate(fields | {"verdict": "error", "status": "error"}))


def _attempt(runner: Runner, recording: Trace, rules: Rules, *, warm: bool) -> _Attempt:
    patience = rules.timeout or patience_for(recording)
    # The agent is stopped after `patience`. This ends the worker, should the runner itself hang.
    faulthandler.dump_traceback_later(patience + _RUNNER_ALLOWANCE, exit=True)
    try:
        if not warm:
            runner.discard_sandbox()
        with line_coverage.counting(rules.coverage) as variant:
            replayed = replay_on(
                runner, recording, Console(), code=rules.code, patience=patience,
                may_fork=warm and not rules.coverage, variant=variant,
            )  # fmt: skip
        return _Attempt(compare(recording, replayed), runner.is_used, replayed.run.forked)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _explain(error: Exception) -> str:
    if isinstance(error, ReplayError | OSError):
        return str(error)
    lines = "".join(traceback.format_exception(error, limit=-3))
    return f"this is a bug in Replay Runner. Please report it:\n{lines}"


def try_trace(runner: Runner, task: Task, rules: Rules) -> Outcome:
    started, warm = time.monotonic(), task.warm
    passed: list[_Attempt] = []
    diverged: list[_Attempt] = []
    errors: list[str] = []

    def is_settled() -> bool:
        if diverged:
            return bool(passed) or len(diverged) > rules.retries
        return len(passed) >= task.passes

    while not is_settled() and len(errors) <= max(rules.retries, task.warm):
        try:
            attempt = _attempt(runner, runner.store.open(task.trace_id), rules, warm=warm)
        except Exception as error:
            errors.append(_explain(error))
            if isinstance(error, InputError) and not warm:
                break
            warm = False  # an earlier trace may be to blame
        else:
            (diverged if attempt.report.divergences else passed).append(attempt)
    spent = {
        "attempts": len(passed) + len(diverged) + len(errors),
        "seconds": round(time.monotonic() - started, 3),
    }
    if not (diverged or is_settled()):
        return Outcome(failure(task, errors[-1]).result.model_copy(update=spent))
    shown = (diverged or passed)[0]
    result = Result(
        **dict(shown.report),
        status="reproduced" if not diverged else "flaky" if passed else "diverged",
        program=task.program,
        warm=shown.warm or any(attempt.warm for attempt in passed),
        forked=shown.forked,
    )
    obstacle = runner.templates.obstacle if warm and not shown.forked else ""
    return Outcome(result.model_copy(update=spent), obstacle)
