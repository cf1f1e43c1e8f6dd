"""One trace's part in a sweep: a replay, and more of them if it fails."""

import faulthandler
import functools
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from replay_runner.base.errors import InputError, ReplayError
from replay_runner.calls import cost
from replay_runner.calls.providers.responses_socket import may_call_a_model
from replay_runner.engine import line_coverage
from replay_runner.engine.console import Console
from replay_runner.engine.replay import WhichCode, patience_for, replay_on
from replay_runner.engine.replaying.variant import Variant
from replay_runner.engine.runner import Runner
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from replay_runner.verdict.behaviour import Behaviour, Lack, final_answer, judge
from replay_runner.verdict.compare import find, report_of
from replay_runner.verdict.report import Report
from replay_runner.workflows.sweep import variance
from replay_runner.workflows.sweep.live_calls import LiveCalls, LiveOptions, ledger_of
from replay_runner.workflows.sweep.live_replay import LiveReplay
from replay_runner.workflows.sweep.passes import Keys, Pass
from replay_runner.workflows.sweep.report import Live, Result, Times

_RUNNER_ALLOWANCE = 600
_MODEL_ALLOWANCE = 1800
_MOST_RESTARTS = 20
_LONGEST_ANSWER = 2000


@dataclass(frozen=True)
class Rules:
    code: WhichCode = "current"
    retries: int = 1
    timeout: float | None = None
    live: LiveOptions | None = None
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
    used: Pass | None = None
    """What its replay used, if it passed."""


class _Attempt(NamedTuple):
    report: Report
    warm: bool
    forked: bool
    behaviour: Behaviour
    stale_answers: int
    live: Live | None
    used: Pass | None


def failure(task: Task, error: str) -> Outcome:
    fields = {"trace_id": task.trace_id, "program": task.program, "error": error}
    return Outcome(Result.model_validate(fields | {"verdict": "error", "status": "error"}))


@functools.cache
def keys_for(runner: Runner, rules: Rules) -> Keys:
    return Keys(runner, rules.timeout, is_current=rules.code == "current")


def _live_fields(recording: Trace, replayed: Trace) -> Live:
    exchanges = [trace.of_type(Http) for trace in (recording, replayed)]
    return Live(
        answers=sum(e.answered_by in ("model", "server") for e in exchanges[1]),
        answer_before=final_answer(recording)[:_LONGEST_ANSWER],
        answer_after=final_answer(replayed)[:_LONGEST_ANSWER],
        cost_before=cost.of_exchanges(exchanges[0]),
        cost_after=cost.of_exchanges(exchanges[1]),
    )


def _replay(
    runner: Runner, recording: Trace, rules: Rules, variant: Callable[[], Variant], *, warm: bool
) -> Trace:
    patience = rules.timeout or patience_for(recording) + _MODEL_ALLOWANCE * bool(rules.live)
    # The agent is stopped after `patience`. This ends the worker, should the runner itself hang.
    faulthandler.dump_traceback_later(patience + _RUNNER_ALLOWANCE, exit=True)
    try:
        if not warm:
            runner.discard_sandbox()
        return replay_on(
            runner, recording, Console(), code=rules.code, patience=patience,
            may_fork=warm and not rules.coverage, variant=variant,
        )  # fmt: skip
    finally:
        faulthandler.cancel_dump_traceback_later()


def _live_replay(
    runner: Runner, recording: Trace, rules: Rules, run: int, *, warm: bool
) -> tuple[Trace, Lack | None]:
    """Begins again if a rate limit outlasted the agent's patience. What was answered is then free."""
    assert rules.live
    live, variants = LiveCalls(runner, recording, rules.live), list[LiveReplay]()

    def variant() -> Variant:
        variants.append(LiveReplay(live, f"{recording.id} {run}"))
        return variants[-1]

    while True:
        replayed = _replay(runner, recording, rules, variant, warm=warm)
        if not variants[-1].was_kept_waiting or len(variants) > _MOST_RESTARTS:
            return replayed, variants[-1].refused
        time.sleep(max(0, ledger_of(rules.live).paused_until - time.time()))


def _attempt(runner: Runner, recording: Trace, rules: Rules, run: int, *, warm: bool) -> _Attempt:
    if rules.live:
        replayed, refused = _live_replay(runner, recording, rules, run, warm=warm)
    else:
        with line_coverage.counting(rules.coverage) as variant:
            replayed, refused = _replay(runner, recording, rules, variant, warm=warm), None
    findings = find(recording, replayed, replayed.run.rules)
    wording = runner.project.config.sweep.wording
    may_keep = runner.notes_inputs and not findings.divergences
    return _Attempt(
        report_of(recording, replayed, findings),
        runner.is_used,
        replayed.run.forked,
        judge(recording, replayed, findings.divergences, wording, refused),
        sum(e.borrowed and may_call_a_model(e.request) for e in recording.of_type(Http)),
        _live_fields(recording, replayed) if rules.live else None,
        keys_for(runner, rules).of_replay(recording, replayed) if may_keep else None,
    )


def _explain(error: Exception) -> str:
    if isinstance(error, ReplayError | OSError):
        return str(error)
    lines = "".join(traceback.format_exception(error, limit=-3))
    return f"this is a bug in Replay Runner. Please report it:\n{lines}"


def _try_once(runner: Runner, task: Task, rules: Rules, run: int) -> Outcome:
    started, warm = time.monotonic(), task.warm
    passed: list[_Attempt] = []
    diverged: list[_Attempt] = []
    errors: list[str] = []

    def is_settled() -> bool:
        if diverged:
            # Another try would get the same live answers, and send each live read again.
            was_live = bool(diverged[0].live and diverged[0].live.answers)
            return bool(passed) or was_live or len(diverged) > rules.retries
        return len(passed) >= task.passes

    while not is_settled() and len(errors) <= max(rules.retries, task.warm):
        try:
            attempt = _attempt(runner, runner.store.open(task.trace_id), rules, run, warm=warm)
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
        behaviour=shown.behaviour.verdict,
        changes=shown.behaviour.changes,
        undecided=shown.behaviour.undecided,
        stale_answers=shown.stale_answers,
        live=shown.live,
    )
    obstacle = runner.templates.obstacle if warm and not shown.forked else ""
    return Outcome(result.model_copy(update=spent), obstacle, shown.used)


def _of_several_runs(runner: Runner, results: list[Result], options: LiveOptions) -> Result:
    """Returns the result of the run that stands for them all."""
    changed = [result for result in results if result.behaviour == "changed"]
    same = [result for result in results if result.behaviour == "same"]
    others = [result for result in results if result.behaviour not in ("changed", "same")]
    shown, times = (changed or others or same)[0], Times(runs=len(results), changed=len(changed))
    if changed and same and not others:
        recording = runner.store.open(shown.trace_id)
        replays = [runner.store.open(result.replay_id or "") for result in changed]
        live = LiveCalls(runner, recording, options)
        times = variance.control(runner, live, recording, replays, len(results))
        if variance.is_the_models_own(times):
            shown = same[0].model_copy(update={"changes": changed[0].changes})
    return shown.model_copy(
        update={
            "live": shown.live and shown.live.model_copy(update={"times": times}),
            "warm": any(result.warm for result in results),
            "attempts": sum(result.attempts for result in results),
            "seconds": round(sum(result.seconds for result in results), 3),
        }
    )


def try_trace(runner: Runner, task: Task, rules: Rules) -> Outcome:
    first = _try_once(runner, task, rules, 0)
    live = first.result.live
    if not (rules.live and rules.live.times > 1 and live and live.answers):
        return first
    more = (_try_once(runner, task, rules, run).result for run in range(1, rules.live.times))
    return Outcome(_of_several_runs(runner, [first.result, *more], rules.live), first.obstacle)
