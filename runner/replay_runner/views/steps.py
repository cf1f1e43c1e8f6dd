"""A trace's steps as the rows of `replay show`, with each effect under the call that led to it."""

import os
import shlex
import signal
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from replay_runner.verdict.words import as_text
from replay_runner.views import Document
from replay_runner.views.text import count, one_line

_MOST_OWN_COMMANDS = 5
_MOST_UNCAUSED = 2
_MOST_FILES = 20
_MOST_NAMES = 4
_DIFF_LINES = 12

type _Key = tuple[int, int | None]


class Row(NamedTuple):
    text: str
    event: Document | None = None
    """None for a line that stands for several steps, or that continues the one above."""
    depth: int = 0


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"


def ending_of(command: Document) -> str:
    if command["status"] is not None:
        return f"status {command['status']}"
    return "became another program" if command["replaced"] else "no exit status"


def command_summary(event: Document) -> str:
    """Returns a command and its ending. The model's wording is preferred to the agent's long wrapper."""
    line = f"$ {event['asked_as']}" if "asked_as" in event else shlex.join(event["arguments"])
    return f"{one_line(line, 80)} → {ending_of(event)}"


def _program(command: Document) -> str:
    return os.path.basename(str(next(iter(command["arguments"]), command["path"])))


def _most_common(names: Iterator[str]) -> str:
    times = Counter(names)
    common = (name if n == 1 else f"{name} ({n})" for name, n in times.most_common(_MOST_NAMES))
    return one_line(", ".join(common) + (", …" if len(times) > _MOST_NAMES else ""), 120)


class _Folding:
    def __init__(self, document: Document, summary_of: Callable[[Document], str]) -> None:
        self._summary_of = summary_of
        self._home = document["run"]["environment"].get("HOME", "\0").rstrip("/")
        self._has_model = any("llm" in event for event in document["events"])
        self._below: dict[int, list[Document]] = defaultdict(list)
        self._housekeeping: list[Document] = []
        self._led: dict[_Key, list[Document]] = defaultdict(list)
        self._top: list[Document] = []
        for event in document["events"]:
            if event.get("setup") and (event["status"] or 400) < 400:
                continue
            if event.get("part_of"):
                self._below[event["part_of"]].append(event)
            elif event.get("housekeeping"):
                self._housekeeping.append(event)
            elif cause := event.get("led_by"):
                self._led[cause["step"], cause["tool_call"]].append(event)
            else:
                self._top.append(event)

    def rows(self) -> Iterator[Row]:
        uncaused: list[Document] = []
        for event in self._top:
            if "led_by" in event:
                uncaused.append(event)
                continue
            yield from self._effects(uncaused, 0)
            uncaused = []
            yield Row(self._summary_of(event), event)
            calls = event.get("llm", {}).get("tool_calls", ())
            for number, call in enumerate(calls):
                if (effects := self._led.get((event["step"], number))) and len(calls) > 1:
                    yield Row(one_line(f"{call['name']}({as_text(call['arguments'])})"), depth=1)
                yield from self._effects(effects or [], 1 + (len(calls) > 1))
            yield from self._effects(self._led.get((event["step"], None), []), 1)
        yield from self._effects(uncaused, 0)
        if self._housekeeping:
            places = _most_common(self._place(event["path"]) for event in self._housekeeping)
            changes = count(len(self._housekeeping), "change")
            yield Row(f"({changes} to programs' own files: {places})")

    def _place(self, path: str) -> str:
        if path.startswith(f"{self._home}/"):
            return "~/" + path.removeprefix(f"{self._home}/").partition("/")[0]
        return "/".join(path.split("/")[: 2 if path.startswith("/") else 1])

    def _effects(self, events: list[Document], depth: int) -> Iterator[Row]:
        commands = [event for event in events if event["kind"] == "command"]
        own = [command for command in commands if "asked_as" not in command]
        is_crowded = len(own) > (_MOST_OWN_COMMANDS if depth else _MOST_UNCAUSED) or len(own) < len(
            commands
        )
        folded = own if self._has_model and is_crowded else []
        files = [event for event in events if event["kind"] == "file"][_MOST_FILES:]
        hidden = {event["step"] for event in (*folded, *files)}
        if folded:
            programs = _most_common(map(_program, folded))
            yield Row(
                f"({count(len(folded), 'command')} of the agent's own: {programs})", None, depth
            )
        for event in (event for event in events if event["step"] not in hidden):
            text = self._summary_of(event)
            if below := self._below.get(event["step"]):
                text += f" [ran {_most_common(map(_program, below))}]"
            yield Row(text, event, depth)
            yield from (Row(line, None, depth + 1) for line in _details(event))
        if files:
            places = _most_common(self._place(event["path"]) for event in files)
            yield Row(f"({count(len(files), 'more file')}: {places})", None, depth)


def _details(event: Document) -> Iterator[str]:
    lines = (event.get("diff") or "").split("\n")[:-1]
    for commit in event.get("commits", ()):
        paths = ", ".join(each["path"] for each in commit["paths"][:_MOST_FILES])
        title = commit["message"].partition("\n")[0]
        lines.append(f"{commit['id'][:12]} {title}" + (f" ({paths})" if paths else ""))
    yield from (one_line(line.expandtabs(4), 110) for line in lines[:_DIFF_LINES])
    if len(lines) > _DIFF_LINES:
        yield f"… (--step {event['step']} shows all)"


def rows(document: Document, summary_of: Callable[[Document], str], *, folded: bool) -> list[Row]:
    if folded:
        return list(_Folding(document, summary_of).rows())
    return [Row(summary_of(event), event) for event in document["events"]]
