"""One trace's part in a sweep: a replay, and more of them if it fails."""

import faulthandler
import time
import traceback
from dataclasses import dataclass

from replay_runner.compare.report import Report
from replay_runner.compare.verdict import compare
from replay_runner.errors import InputError, ReplayError
from replay_runner.session.console import Console
from replay_runner.session.replay import WhichCode, patience_for, replay_on
from replay_runner.session.rig import Rig
from replay_runner.sweep.report import Result, Status
from replay_runner.trace.reader import Trace

_RUNNER_ALLOWANCE = 600


@dataclass(frozen=True)
class Rules:
    code: WhichCode = "current"
    retries: int = 1
    timeout: float | None = None


@dataclass(frozen=True)
class Task:
    trace_id: str
    program: str
    warm: bool


@dataclass(frozen=True)
class Outcome:
    result: Result
    obstacle: str = ""
    """Why the agent could not be forked."""


def failure(task: Task, error: str) -> Outcome:
    return Outcome(
        Result(
            verdict="error",
            status="error",
            trace_id=task.trace_id,
            program=task.program,
            error=error,
        )
    )


def _attempt(rig: Rig, recording: Trace, rules: Rules, *, warm: bool) -> tuple[Report, bool, bool]:
    """The report, whether the sandbox had been used, and whether the agent was forked."""
    patience = rules.timeout or patience_for(recording)
    # The agent is stopped after `patience`. This ends the worker, should the runner itself hang.
    faulthandler.dump_traceback_later(patience + _RUNNER_ALLOWANCE, exit=True)
    try:
        if not warm:
            rig.cool()
        replayed = replay_on(
            rig, recording, Console(), code=rules.code, may_fork=warm, patience=patience
        )
        return compare(recording, replayed), rig.is_used, replayed.run.forked
    finally:
        faulthandler.cancel_dump_traceback_later()


def _explain(error: Exception) -> str:
    if isinstance(error, ReplayError | OSError):
        return str(error)
    lines = "".join(traceback.format_exception(error, limit=-3))
    return f"this is a bug in Replay Runner. Please report it:\n{lines}"


def try_trace(rig: Rig, task: Task, rules: Rules) -> Outcome:
    started, warm = time.monotonic(), task.warm
    verdicts: list[tuple[Report, bool, bool]] = []
    errors: list[str] = []
    while len(verdicts) <= rules.retries and len(errors) <= max(rules.retries, task.warm):
        try:
            verdicts.append(_attempt(rig, rig.store.open(task.trace_id), rules, warm=warm))
        except Exception as error:
            errors.append(_explain(error))
            if isinstance(error, InputError) and not warm:
                break
            warm = False  # an earlier trace may be to blame
            continue
        if verdicts[-1][0].verdict != "diverged":
            break
    spent = {
        "attempts": len(verdicts) + len(errors),
        "seconds": round(time.monotonic() - started, 3),
    }
    if not verdicts:
        return Outcome(failure(task, errors[-1]).result.model_copy(update=spent))
    report, was_used, was_forked = verdicts[0]
    status: Status = "reproduced"
    if report.verdict == "diverged":
        status = "diverged" if verdicts[-1][0].verdict == "diverged" else "flaky"
    result = Result(
        **dict(report), status=status, program=task.program, warm=was_used, forked=was_forked
    )
    obstacle = rig.templates.obstacle if warm and not was_forked else ""
    return Outcome(result.model_copy(update=spent), obstacle)
