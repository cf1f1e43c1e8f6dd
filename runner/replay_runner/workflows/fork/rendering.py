"""Forks and fault surveys, for a terminal."""

from itertools import groupby

from click import style

from replay_runner.views.report import render
from replay_runner.views.text import count, one_line, table
from replay_runner.workflows.fork.fault_sweep import Survey
from replay_runner.workflows.fork.faults import FAULTS
from replay_runner.workflows.fork.forking import ForkReport, Outcome

_MOST_DETAILS = 20


def _outcome(outcome: Outcome, runs: int) -> list[str]:
    rows = [
        ("tools", ", ".join(outcome.tools_chosen) or "none"),
        ("writes", ", ".join(outcome.writes) or "none"),
        ("runs", ", ".join(outcome.replay_ids)),
    ]
    title = f"  {outcome.times} of {runs}: {one_line(outcome.ending)}"
    return [title, *(f"    {label:<8}{one_line(text, 300)}" for label, text in rows)]


def fork_text(report: ForkReport) -> str:
    variation, runs = report.variation, sum(outcome.times for outcome in report.outcomes)
    title = f"Fork of {report.trace_id} at step {variation.at}: {variation.description}"
    lines = [style(one_line(title, 300), bold=True), render(report)]
    if runs > 1:
        lines += ["", style("Outcomes", bold=True)]
        lines += [line for outcome in report.outcomes for line in _outcome(outcome, runs)]
    if variation.live:
        lines += [
            "",
            f"Live: {count(report.spent.calls, 'call')}, {count(report.spent.tokens, 'token')}.",
        ]
    return "\n".join([*lines, *(f"Note: {one_line(note, 400)}." for note in report.notes)])


def survey_text(survey: Survey, code: str) -> str:
    used = [fault for fault in FAULTS if any(found.fault == fault for found in survey.results)]
    rows = [("step", "call", *used)]
    for (step, call, subject), found in groupby(
        survey.results, lambda f: (f.step, f.call, f.subject)
    ):
        label = f"model call {call} on a WebSocket" if call else one_line(subject, 50)
        cells = {f.fault: f.outcome.upper() if f.is_unsafe else f.outcome for f in found}
        rows.append((str(step), label, *(cells.get(fault, "-") for fault in used)))
    lines = table(rows)
    notable = [f for f in survey.results if f.is_unsafe or f.outcome == "error"]
    for finding in notable[:_MOST_DETAILS]:
        again = f"replay fork {survey.trace_id} --at {finding.step} --fault {finding.fault}"
        again += f" --call {finding.call}" if finding.call else ""
        again += " --code current" * (code == "current")
        lines += ["", style(one_line(finding.detail, 400), fg="red"), f"  {again}"]
    if len(notable) > _MOST_DETAILS:
        lines += ["", f"and {len(notable) - _MOST_DETAILS} more (--json lists all)"]
    if survey.baseline.divergences:
        first = survey.baseline.divergences[0]
        lines += [
            "",
            f"Note: with no fault it diverges too, at step {first.step}: {one_line(first.cause)}.",
        ]
    totals = ", ".join(f"{number} {outcome}" for outcome, number in survey.counts.items())
    return "\n".join(
        [*lines, "", style(f"{count(len(survey.results), 'fault')}: {totals}", bold=True)]
    )
