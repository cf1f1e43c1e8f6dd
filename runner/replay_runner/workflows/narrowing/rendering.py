"""What a search found, for a terminal."""

from collections.abc import Iterator, Sequence

from click import style

from replay_runner.views.report import render
from replay_runner.views.text import count, one_line, table
from replay_runner.workflows.narrowing.reports import Bisection, Minimization

_NAMED = 6
_ROWS = 20


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(one_line(name, 50) for name in names[:_NAMED]) + more


def _rows(rows: Sequence[tuple[str, ...]]) -> Iterator[str]:
    yield from table(rows[:_ROWS], "  ")
    if len(rows) > _ROWS:
        yield f"  and {len(rows) - _ROWS} more (--json lists all)"


def _with_report(lines: list[str], found: Bisection | Minimization) -> str:
    notes = [f"Note: {one_line(note, 300)}" for note in found.notes]
    return "\n".join([*lines, *notes, "", render(found)])


def bisection(found: Bisection) -> str:
    spent = count(found.replays, "replay")
    if found.status == "found":
        title = style("FIRST BAD COMMIT", bold=True)
        culprit = found.suspects[0]
        return _with_report(
            [f"{title}  {culprit.commit[:12]} {one_line(culprit.subject)}  ({spent})"], found
        )
    headline = {
        "ambiguous": "some commits fail in another way, so it is one of these",
        "flaky": f"the same code gave two verdicts. Try `replay calibrate {found.trace_id}`",
    }[found.status]
    rows = [
        (c.commit[:12], c.finding, one_line(c.subject, 50), one_line(c.reason, 120))
        for c in found.suspects
    ]
    title = style(found.status.upper(), fg="yellow", bold=True)
    return _with_report([f"{title}  {headline}  ({spent})", *_rows(rows)], found)


def _cut_rows(found: Minimization) -> Iterator[tuple[str, str]]:
    cut = found.cut
    if cut.after_step is not None:
        yield count(cut.exchanges, "exchange"), f"after step {cut.after_step}"
    if cut.files:
        yield count(len(cut.files), "file"), _some(cut.files)
    if cut.variables:
        yield count(len(cut.variables), "variable"), _some(cut.variables)
    for result in cut.results:
        yield f"of step {result.step}", f"{one_line(result.subject, 80)}: {_some(result.parts)}"


def minimization(found: Minimization) -> str:
    failure, before, after = found.failure, found.before, found.after
    what = "" if failure.kind == "step" else f"{failure.kind.replace('_', ' ')} at "
    lines = [
        f"{style('MINIMIZED', bold=True)}  {found.parent} → {found.trace_id}: "
        f"{before.exchanges} → {count(after.exchanges, 'exchange')}, "
        f"{before.files} → {count(after.files, 'file')}, "
        f"{before.bytes:,} → {after.bytes:,} bytes  ({count(found.replays, 'replay')})",
        "",
        style("Kept", bold=True),
        f"  {what}step {failure.step}: {one_line(failure.description, 300)}",
        "",
        style("Cut", bold=True),
        *_rows(list(_cut_rows(found)) or [("nothing",)]),
    ]
    if found.borrowed:
        steps = _some(list(map(str, found.borrowed)))
        lines += ["", f"Answers that were recorded for a fuller request: step {steps}"]
    return _with_report(lines, found)
