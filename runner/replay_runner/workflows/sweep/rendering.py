"""A sweep's report: for a terminal, as Markdown, and as JUnit XML."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from xml.etree import ElementTree

from click import style, unstyle

from replay_runner.calls.cost import total
from replay_runner.verdict.behaviour import said_of
from replay_runner.verdict.wording import field_of
from replay_runner.views.report import render
from replay_runner.views.text import count, for_xml, one_line, safe
from replay_runner.workflows.sweep.report import Group, Result, Sweep

_MOST_GROUPS = 20
_MOST_IDS = 8
_MOST_CAUSES = 6
_MOST_ANSWERS = 2
_COLUMN = 46
_AFTER_AN_ERROR = "(its held write got an error) "
_COLOURS = {
    "diverged": "red", "flaky": "yellow", "error": "magenta",
    "changed": "red", "undecided": "yellow", "same": "green",
}  # fmt: skip
_JUDGED = {
    "same": "the same tools, writes and end, on the recorded answers",
    "undecided": "undecided, since the recording lacks an answer. Try --live model,reads",
}


def _behaviours(sweep: Sweep) -> Iterator[str]:
    same = sweep.behaviours.get("same", 0)
    yield f"{same} behave{'s' * (same == 1)} as before"
    changed = [group for group in sweep.groups if group.behaviour == "changed"]
    if len(changed) == 1:
        yield f"{len(changed[0].trace_ids)} {one_line(changed[0].cause, 200)}"
    elif changed:
        yield f"{sweep.behaviours['changed']} changed, in {len(changed)} ways"
    if undecided := sweep.behaviours.get("undecided"):
        yield f"{undecided} undecided"


def _statuses(sweep: Sweep) -> Iterator[str]:
    yield f"{sweep.counts.get('reproduced', 0)} reproduced"
    if diverged := sweep.counts.get("diverged"):
        causes = sum(group.status == "diverged" for group in sweep.groups)
        yield f"{diverged} diverged, {count(causes, 'cause')}"
    if skipped := sweep.counts.get("skipped"):
        yield f"{skipped} skipped as unchanged"
    if flaky := sweep.counts.get("flaky"):
        yield f"{flaky} flaky"


def _headline(sweep: Sweep) -> str:
    parts = list(_behaviours(sweep) if sweep.live else _statuses(sweep))
    if errors := sweep.counts.get("error"):
        parts.append(f"{errors} could not be replayed")
    shard = f" of shard {sweep.shard}" if sweep.shard else ""
    return (
        f"{count(len(sweep.results), 'trace')}{shard} in {sweep.seconds:.1f} s: {'; '.join(parts)}"
    )


def _costs(results: Iterable[Result]) -> str:
    lives = [result.live for result in results if result.live and not result.lacks_an_answer]
    before, after = total(e.cost_before for e in lives), total(e.cost_after for e in lives)
    return f"{before} before; {after} after" if before.calls or after.calls else ""


def _summary(sweep: Sweep) -> Iterator[str]:
    """Yields the sentences on cost, and on the answers that were made for another prompt."""
    if sweep.spent and "model" in sweep.live:
        if costs := _costs(sweep.results):
            whole = " that got all its answers" * any(r.lacks_an_answer for r in sweep.results)
            yield f"One run of each trace{whole}: {costs}."
        yield f"This sweep made {count(sweep.spent.calls, 'live model call')}: {sweep.spent}."
    fresh = [r for r in sweep.results if r.has_passed and r.live and r.live.answers]
    if sweep.stale and not (fresh and "model" in sweep.live):
        yield (
            f"{count(sweep.stale, 'baseline')} {'has' if sweep.stale == 1 else 'have'} model answers "
            "that were made for another prompt. To refresh them, run `replay sweep --live model`, "
            "and then `replay accept --all`."
        )
    elif sweep.stale:
        yield f"{count(sweep.stale, 'baseline')} had model answers that were made for another prompt."
    if fresh:
        yield f"`replay accept --all` keeps the live answers of the {len(fresh)} that passed."
    elif not sweep.live and any(g.behaviour == "same" and _is_of_a_prompt(g) for g in sweep.groups):
        yield "The model's answers were the recorded ones. `replay sweep --live model` asks it anew."


def _is_of_a_prompt(group: Group) -> bool:
    return any(re.search("prompt|message|model|tool (?:list|defin)", c.cause) for c in group.causes)


def _listed(ids: Sequence[str]) -> str:
    more = f" and {len(ids) - _MOST_IDS} more" if len(ids) > _MOST_IDS else ""
    return ", ".join(ids[:_MOST_IDS]) + more


def _changes(sweep: Sweep) -> Iterator[tuple[str, Sequence[str]]]:
    changes = sweep.changes
    if changes.since:
        yield from (("new", changes.new), ("fixed", changes.fixed))
        yield "still failing", changes.still_failing


def _members(sweep: Sweep, group: Group) -> list[Result]:
    """Returns a group's results, its example first."""
    ids = set(group.trace_ids)
    members = (result for result in sweep.results if result.trace_id in ids)
    return sorted(members, key=lambda result: result.trace_id != group.example)


def _how_often(members: Sequence[Result]) -> str:
    counts = [r.live.times for r in members if r.live and r.live.times and r.live.times.changed]
    if not counts:
        return ""
    said = f"in {sum(t.changed for t in counts)} of {sum(t.runs for t in counts)} runs"
    if runs := sum(t.control_runs for t in counts):
        said += (
            f"; with the recorded request, in {sum(t.control_changed for t in counts)} of {runs}"
        )
    return said


def _other_causes(group: Group) -> Iterator[str]:
    others = [c for c in group.causes if (c.cause, c.detail) != (group.cause, group.detail)]
    for cause in others[:_MOST_CAUSES]:
        share = f" (in {cause.traces})" * (cause.traces < len(group.trace_ids))
        yield ": ".join(filter(None, (cause.cause + share, cause.detail)))
    if others[_MOST_CAUSES:]:
        yield f"{len(others) - _MOST_CAUSES} more (--json lists them)"


def _advice_on_wording(members: Sequence[Result]) -> str:
    """Names the fields to declare, where all that changed in the writes is prose."""
    writes = [change for result in members for change in result.changes if change.kind == "write"]
    if not (writes and all(change.is_prose for change in writes)):
        return ""
    fields = json.dumps(sorted({field_of(change.path) for change in writes}))
    return one_line(f"if no meaning can change there, set wording = {fields} under [sweep]", 400)


def _rows(sweep: Sweep, group: Group) -> list[tuple[str, str]]:
    members = _members(sweep, group) if sweep.live else []
    rows = [
        ("at", one_line(group.detail, 400)),
        *(("also", one_line(cause, 400)) for cause in _other_causes(group)),
        ("behaviour", "" if sweep.live else _JUDGED.get(group.behaviour or "", "")),
        ("how often", _how_often(members)),
        ("traces", one_line(_listed(group.trace_ids), 400)),
        ("cost", _costs(members)),
        ("hint", _advice_on_wording(members)),
        ("compare" if " diff " in group.reproduce else "reproduce", safe(group.reproduce)),
        ("accept", safe(group.accept)),
    ]
    return [(label, text) for label, text in rows if text]


def _answers(sweep: Sweep, group: Group) -> list[tuple[str, str, str]]:
    """Returns the final answers, before and after, of a few traces in which they differ."""
    members = _members(sweep, group) if sweep.live and group.behaviour != "undecided" else []
    found = (
        (
            r.trace_id,
            r.live.answer_before,
            _AFTER_AN_ERROR * r.lacks_an_answer + r.live.answer_after,
        )
        for r in members
        if r.live
    )
    return [answers for answers in found if answers[1] != answers[2]][:_MOST_ANSWERS]


def _side_by_side(name: str, before: str, after: str) -> Iterator[str]:
    columns = [
        [title, *textwrap.wrap(safe(" ".join(text.split())) or "(nothing)", _COLUMN, max_lines=6)]
        for title, text in ((f"before ({one_line(name, 30)})", before), ("after", after))
    ]
    for number, (left, right) in enumerate(zip_longest(*columns, fillvalue="")):
        line = f"    {left:<{_COLUMN}} │ {right}".rstrip()
        yield line if number else style(line, dim=True)


def _title(sweep: Sweep, group: Group) -> str:
    size = len(group.trace_ids)
    if group.status == "error" or not sweep.live:
        return f"{size} {'not replayed' if group.status == 'error' else group.status}"
    if group.behaviour != "same":
        return f"{size} {group.behaviour}"
    if _members(sweep, group)[0].changes:
        return f"{size} {'varies' if size == 1 else 'vary'} as the model did before"
    return f"{size} behave{'s' * (size == 1)} as before"


def _colour(sweep: Sweep, group: Group) -> str:
    return _COLOURS[group.behaviour if sweep.live and group.behaviour else group.status]


def _more(sweep: Sweep) -> list[str]:
    hidden = len(sweep.groups) - _MOST_GROUPS
    return ["", f"and {count(hidden, 'more cause')} (--json lists all)"] if hidden > 0 else []


def text(sweep: Sweep) -> str:
    lines = []
    for group in sweep.groups[:_MOST_GROUPS]:
        title = style(_title(sweep, group), fg=_colour(sweep, group), bold=True)
        lines.append(f"{title}: {style(one_line(group.cause, 600), bold=True)}")
        lines += (f"  {label:<11}{value}" for label, value in _rows(sweep, group))
        lines += [*(line for each in _answers(sweep, group) for line in _side_by_side(*each)), ""]
    lines += [*_more(sweep)[1:], *(f"Note: {one_line(note, 400)}." for note in sweep.notes)]
    lines += _summary(sweep)
    if changes := list(_changes(sweep)):
        parts = (
            f"{len(ids)} {name}"
            + (f" ({one_line(_listed(ids), 200)})" if ids and name == "new" else "")
            for name, ids in changes
        )
        lines.append(f"Since the last sweep: {', '.join(parts)}.")
    colour = "green" if all(result.has_passed for result in sweep.results) else "red"
    lines.append(style(safe(_headline(sweep)), fg=colour, bold=True))
    return "\n".join(lines)


def _code(value: str) -> str:
    """A code span, in which Markdown and HTML mean nothing."""
    line = one_line(value, 600) or " "
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def markdown(sweep: Sweep) -> str:
    headline = _code(_headline(sweep)) if sweep.live else _headline(sweep)  # it may name a request
    lines = ["## Replay sweep", "", f"**{headline}**"]
    lines += (line for sentence in _summary(sweep) for line in ("", sentence.replace("$", "\\$")))
    if changes := list(_changes(sweep)):
        lines += ["", "Since the last sweep:", ""]
        lines += [
            f"- {len(ids)} {name}" + (f": {_code(_listed(ids))}" if ids else "")
            for name, ids in changes
        ]
    for group in sweep.groups[:_MOST_GROUPS]:
        lines += ["", f"### {_title(sweep, group)}: {_code(group.cause)}", ""]
        lines += [f"- {label}: {_code(value)}" for label, value in _rows(sweep, group)]
        for name, before, after in _answers(sweep, group):
            lines += [
                f"- {_code(name)} said before: {_code(before)}",
                f"  - and now: {_code(after)}",
            ]
    lines += _more(sweep)
    if sweep.notes:
        lines += ["", "### Notes", "", *(f"- {_code(note)}" for note in sweep.notes)]
    return "\n".join(lines) + "\n"


def junit(sweep: Sweep) -> str:
    failures = sum(not r.has_passed and r.status != "error" for r in sweep.results)
    totals = {
        "name": "replay sweep", "tests": str(len(sweep.results)), "failures": str(failures),
        "errors": str(sweep.counts.get("error", 0)), "time": f"{sweep.seconds:.3f}",
    }  # fmt: skip
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        totals,
        skipped=str(sweep.counts.get("skipped", 0)),
        timestamp=for_xml(sweep.created[:19]),
    )
    for result in sweep.results:
        case = ElementTree.SubElement(
            suite, "testcase", name=for_xml(result.trace_id),
            classname=for_xml(result.program or "replay"), time=f"{result.seconds:.3f}",
        )  # fmt: skip
        if result.status == "error":
            ElementTree.SubElement(case, "error", message=for_xml(result.error))
        elif result.status == "skipped":
            ElementTree.SubElement(case, "skipped", message="unchanged since its last pass")
        elif not result.has_passed:
            kind, cause = (
                str(result.status),
                result.divergences[0].cause if result.divergences else "",
            )
            if result.live:
                kind, cause = (
                    str(result.behaviour),
                    result.undecided or said_of(1, result.changes[0].what),
                )
            failure = ElementTree.SubElement(case, "failure", type=kind, message=for_xml(cause))
            failure.text = for_xml(unstyle(render(result)))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=False) + "\n"
