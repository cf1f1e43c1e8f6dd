"""A sweep's report: for a terminal, as Markdown, and as JUnit XML."""

import re
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from click import style, unstyle

from replay_runner.views.report import render
from replay_runner.views.text import count, for_xml, one_line, safe
from replay_runner.workflows.sweep.report import Group, Sweep

_MOST_GROUPS = 20
_MOST_IDS = 8
_COLOURS = {"diverged": "red", "flaky": "yellow", "error": "magenta"}


def _headline(sweep: Sweep) -> str:
    parts = [f"{sweep.counts.get('reproduced', 0)} reproduced"]
    if diverged := sweep.counts.get("diverged"):
        causes = sum(group.status == "diverged" for group in sweep.groups)
        parts.append(f"{diverged} diverged, {count(causes, 'cause')}")
    if flaky := sweep.counts.get("flaky"):
        parts.append(f"{flaky} flaky")
    if errors := sweep.counts.get("error"):
        parts.append(f"{errors} could not be replayed")
    shard = f" of shard {sweep.shard}" if sweep.shard else ""
    return (
        f"{count(len(sweep.results), 'trace')}{shard} in {sweep.seconds:.1f} s: {'; '.join(parts)}"
    )


def _listed(ids: Sequence[str]) -> str:
    more = f" and {len(ids) - _MOST_IDS} more" if len(ids) > _MOST_IDS else ""
    return ", ".join(ids[:_MOST_IDS]) + more


def _changes(sweep: Sweep) -> Iterator[tuple[str, Sequence[str]]]:
    changes = sweep.changes
    if changes.since:
        yield from (("new", changes.new), ("fixed", changes.fixed))
        yield "still failing", changes.still_failing


def _rows(group: Group) -> list[tuple[str, str]]:
    rows = [
        ("at", group.detail), ("traces", _listed(group.trace_ids)),
        ("reproduce", group.reproduce), ("accept", group.accept),
    ]  # fmt: skip
    return [(label, one_line(text, 400)) for label, text in rows if text]


def _title(group: Group) -> str:
    return f"{len(group.trace_ids)} {'not replayed' if group.status == 'error' else group.status}"


def _more(sweep: Sweep) -> list[str]:
    hidden = len(sweep.groups) - _MOST_GROUPS
    return ["", f"and {count(hidden, 'more cause')} (--json lists all)"] if hidden > 0 else []


def text(sweep: Sweep) -> str:
    lines = []
    for group in sweep.groups[:_MOST_GROUPS]:
        title = style(_title(group), fg=_COLOURS[group.status], bold=True)
        lines.append(f"{title}: {style(one_line(group.cause, 600), bold=True)}")
        lines += [*(f"  {label:<11}{value}" for label, value in _rows(group)), ""]
    lines += [*_more(sweep)[1:], *(f"Note: {one_line(note, 400)}." for note in sweep.notes)]
    if changes := list(_changes(sweep)):
        parts = (
            f"{len(ids)} {name}"
            + (f" ({one_line(_listed(ids), 200)})" if ids and name == "new" else "")
            for name, ids in changes
        )
        lines.append(f"Since the last sweep: {', '.join(parts)}.")
    lines.append(style(safe(_headline(sweep)), fg="red" if sweep.groups else "green", bold=True))
    return "\n".join(lines)


def _code(value: str) -> str:
    """A code span, in which Markdown and HTML mean nothing."""
    line = one_line(value, 600) or " "
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def markdown(sweep: Sweep) -> str:
    lines = ["## Replay sweep", "", f"**{_headline(sweep)}**"]
    if changes := list(_changes(sweep)):
        lines += ["", "Since the last sweep:", ""]
        lines += [
            f"- {len(ids)} {name}" + (f": {_code(_listed(ids))}" if ids else "")
            for name, ids in changes
        ]
    for group in sweep.groups[:_MOST_GROUPS]:
        lines += ["", f"### {_title(group)}: {_code(group.cause)}", ""]
        lines += [f"- {label}: {_code(value)}" for label, value in _rows(group)]
    lines += _more(sweep)
    if sweep.notes:
        lines += ["", "### Notes", "", *(f"- {_code(note)}" for note in sweep.notes)]
    return "\n".join(lines) + "\n"


def junit(sweep: Sweep) -> str:
    failures = sweep.counts.get("diverged", 0) + sweep.counts.get("flaky", 0)
    totals = {
        "name": "replay sweep", "tests": str(len(sweep.results)), "failures": str(failures),
        "errors": str(sweep.counts.get("error", 0)), "time": f"{sweep.seconds:.3f}",
    }  # fmt: skip
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(
        root, "testsuite", totals, skipped="0", timestamp=for_xml(sweep.created[:19])
    )
    for result in sweep.results:
        case = ElementTree.SubElement(
            suite, "testcase", name=for_xml(result.trace_id),
            classname=for_xml(result.program or "replay"), time=f"{result.seconds:.3f}",
        )  # fmt: skip
        if result.status == "error":
            ElementTree.SubElement(case, "error", message=for_xml(result.error))
        elif result.divergences:
            cause = for_xml(result.divergences[0].cause)
            failure = ElementTree.SubElement(case, "failure", type=result.status, message=cause)
            failure.text = for_xml(unstyle(render(result)))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=False) + "\n"
