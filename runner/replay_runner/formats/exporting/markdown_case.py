"""A test case for a tracker. Recorded text stands only in code spans and fences."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from replay_runner.formats.exporting.faults_seen import duplicated_writes, unapproved_tools
from replay_runner.trace.outcome import outcome
from replay_runner.trace.reader import Trace
from replay_runner.views import Document
from replay_runner.views.documents import trace_document
from replay_runner.views.steps import rows
from replay_runner.views.text import count, one_line, safe
from replay_runner.views.trace import lacks_in_words, summary_of

_MOST_STEPS = 200
_LONGEST_BLOCK = 4000
_SETTING = (
    "agent_name",
    "release_version",
    "environment",
    "model",
    "prompt_version",
    "feature_flags",
)
_LINKS = {
    "Requirement": "linked_requirement",
    "Incident": "linked_incident",
    "Test case": "linked_test_case",
}


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _span(value: object) -> str:
    text = one_line(str(value), 300).strip() or "(empty)"
    ticks, gap = _ticks(text, 1), " " if "`" in text else ""
    return f"{ticks}{gap}{text}{gap}{ticks}"


def _block(label: str, text: str) -> Iterator[str]:
    if text.strip():
        shown = safe(text[:_LONGEST_BLOCK].rstrip())
        cut = f", the first {_LONGEST_BLOCK} characters" if len(text) > _LONGEST_BLOCK else ""
        yield from ("", f"{label}{cut}:", "", f"{_ticks(shown, 3)}text", shown, _ticks(shown, 3))


def _preconditions(trace: Trace, document: Document) -> Iterator[str]:
    run, audit = trace.run, document["audit"]
    facts = {
        "Recorded": document["run"]["created"],
        "Replay of": run.parent if run.role == "replay" else "",
        "Source": run.source,
        "Command": shlex.join(run.command),
        "Commit": run.git_commit,
        "Image": run.image,
        **{name.replace("_", " ").capitalize(): audit.get(name) for name in _SETTING},
    }
    yield from (f"- {label}: {_span(value)}" for label, value in facts.items() if value)
    yield from _block("Standard input", trace.stream_bytes("stdin").decode(errors="replace"))
    yield from _block("The user's request", str(audit.get("user_prompt") or ""))


def _steps(trace: Trace, document: Document) -> Iterator[str]:
    events = [row.event for row in rows(document, summary_of, folded=True) if row.event]
    command = f"replay-run {trace.id}" + (" -- COMMAND" if trace.run.source else "")
    yield from (f"To repeat them offline, run {_span(command)}.", "")
    for event in events[:_MOST_STEPS]:
        yield f"{event['step']}. {_span(event['kind'] + ': ' + summary_of(event))}"
    if left_out := len(document["events"]) - len(events[:_MOST_STEPS]):
        command = f"replay show {trace.id}" + (" --all" if trace.run.watched else "")
        yield from ("", f"{_span(command)} lists {count(left_out, 'more step')}.")


def _expected(trace: Trace) -> list[str]:
    lines = [
        f"- {_span(duplicate.name)} makes {count(duplicate.intended, 'write')}, and repeats none."
        for duplicate in duplicated_writes(trace)
    ]
    lines += [f"- {_span(name)} runs only with its approval." for name in unapproved_tools(trace)]
    if trace.exit and trace.exit.status and trace.exit.stopped_by != "replay":
        lines.append("- The agent ends with exit status 0.")
    return lines or ["- The run is reproduced: every step above happens again, and nothing else."]


def _actual(trace: Trace, document: Document) -> Iterator[str]:
    for flag in document["flags"]:
        yield f"- Step {flag['step']}, {flag['kind'].replace('_', ' ')}: {_span(flag['message'])}"
    yield from (f"- {_span(name)} ran without its approval." for name in unapproved_tools(trace))
    yield from (f"- It failed: {_span(reason)}" for reason in document["failures"])
    yield f"- Ending: {_span(outcome(trace.exit))}"
    if not trace.complete:
        yield "- The trace is incomplete."
    if trace.run.lacks:
        yield f"- Not seen: {_span('; '.join(lacks_in_words(trace.run.lacks)))}"
    yield from _block("Output", document["audit"]["final_agent_output"])
    yield from _block("Error", document["audit"]["user_visible_error"] or "")


def _links(trace: Trace, audit: Document) -> Iterator[str]:
    for label, name in _LINKS.items():
        yield f"- {label}: {_span(audit[name]) if audit.get(name) else 'none given'}"
    yield f"- Trace: {_span(trace.id)}, with the head {_span(trace.head)}"


def write(trace: Trace, path: Path) -> None:
    document = trace_document(trace)
    sections = {
        "Preconditions": _preconditions(trace, document),
        "Steps": _steps(trace, document),
        "Expected": _expected(trace),
        "Actual": _actual(trace, document),
        "Links": _links(trace, document["audit"]),
    }
    lines = [f"# Test case {_span(trace.id)}"]
    for title, content in sections.items():
        lines += ["", f"## {title}", "", *content]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
