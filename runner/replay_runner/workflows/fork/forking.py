"""Runs a fork, once or many times."""

from collections.abc import Iterator, Sequence

from replay_mocks.exchange import Model
from replay_runner.calls.providers.responses_socket import answers_in
from replay_runner.engine.console import Console
from replay_runner.engine.replay import WhichCode, replay_on
from replay_runner.engine.runner import Runner
from replay_runner.trace.events import Http, Variation
from replay_runner.trace.reader import Trace
from replay_runner.verdict.compare import compare
from replay_runner.verdict.report import Report
from replay_runner.workflows.fork import planning
from replay_runner.workflows.fork.variants import Fork, Plan


class Outcome(Model):
    """What runs have in common: the words of a model's answers are no part of it."""

    ending: str
    tools_chosen: tuple[str, ...]
    writes: tuple[str, ...]
    """From the fork's step on, each with how it stands to the recording."""
    times: int = 1
    replay_ids: tuple[str, ...] = ()


class Spent(Model):
    calls: int = 0
    tokens: int = 0


class ForkReport(Report):
    """That of the first run that diverged, if any did."""

    variation: Variation
    outcomes: tuple[Outcome, ...]
    spent: Spent = Spent()
    notes: tuple[str, ...] = ()


def _outcome(report: Report, forked: Trace, at: int) -> Outcome:
    exchanges = forked.of_type(Http)
    start = next((e.step for e in exchanges if e.answered_from >= at or not e.answered_from), 0)
    # A WebSocket session that was opened earlier may have gone on live.
    varied = (e for e in exchanges if (start and e.step >= start) or e.answered_by == "model")
    said = (call for exchange in varied for call in answers_in(exchange))
    return Outcome(
        ending=report.outcome,
        tools_chosen=tuple(tool.name for call in said for tool in call.tool_calls),
        writes=tuple(
            f"{effect.subject} ({effect.status})"
            for effect in report.effects
            if effect.status != "missing" and (effect.step or at) >= at
        ),
    )


def _tallied(reports: Sequence[Report], forks: Sequence[Trace], at: int) -> tuple[Outcome, ...]:
    """The most frequent first."""
    runs: dict[Outcome, list[str]] = {}
    for report, forked in zip(reports, forks, strict=True):
        runs.setdefault(_outcome(report, forked, at), []).append(forked.id)
    return tuple(
        outcome.model_copy(update={"times": len(ids), "replay_ids": tuple(ids)})
        for outcome, ids in sorted(runs.items(), key=lambda pair: -len(pair[1]))
    )


def _notes(plan: Plan, forks: Sequence[Trace]) -> Iterator[str]:
    yield from dict.fromkeys(plan.refusals)
    if plan.edit and plan.times_edited < len(forks):
        yield f"the agent did not come to step {plan.variation.at}, so nothing was varied"
    if plan.rewriting and not plan.live:
        yield "the model's answers are the recorded ones. To learn its own, add --live model"
    if unused := [str(n + 1) for n in range(len(plan.overrides)) if n not in plan.used_overrides]:
        yield f"no call fitted override {', '.join(unused)} (counting the [[mcp]] rules first)"


def fork(
    runner: Runner, recording: Trace, options: planning.ForkOptions, times: int, console: Console
) -> ForkReport:
    runner.runnable(recording, console)  # a bundle is confirmed before its addresses are read
    plan = planning.plan(options, runner, recording)
    code: WhichCode = "current" if options.has_current_code else "recorded"
    forks: list[Trace] = []
    while len(forks) < times and not plan.refusals:
        runner.discard_sandbox()
        forks.append(replay_on(runner, recording, console, code=code, variant=lambda: Fork(plan)))
    reports = [compare(recording, forked) for forked in forks]
    notes = list(_notes(plan, forks))
    if len(forks) < times:
        notes.append(f"stopped after {len(forks)} of {times} runs")
    budget = options.budget
    return ForkReport(
        **dict(next((r for r in reports if r.verdict == "diverged"), reports[0])),
        variation=forks[0].run.variation or plan.variation,
        outcomes=_tallied(reports, forks, options.at),
        spent=Spent(calls=budget.spent.calls, tokens=budget.spent.tokens) if budget else Spent(),
        notes=tuple(notes),
    )
