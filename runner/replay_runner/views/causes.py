"""Finds the tool call that led to each command, changed file and commit of a run.

A trace does not record that link. It is read from the order of the steps and from what the calls
say, and it is no part of the verdict.
"""

import os
import re
import shlex
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from replay_mocks.exchange import Exchange
from replay_runner.calls.providers.joining import join
from replay_runner.calls.providers.shape import ModelCall
from replay_runner.sandbox.workspace.tree import is_in_left_out_folder
from replay_runner.trace.events import Command, FileChange
from replay_runner.trace.git import RefChange
from replay_runner.trace.reader import Trace
from replay_runner.views import Document

_CALLS_AT_ONCE = 64
_COMMAND_FIELDS = ("command", "cmd", "script", "code")
_TEMPORARY = ("/tmp/", "/var/tmp/", "/dev/shm/", "/run/")


def _words(text: str) -> str:
    """Returns a text's words, without the quoting that a shell's wrapper adds."""
    return f" {' '.join(re.findall(r'[\w./-]+', text))} "


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value


def _script(command: Command) -> str:
    """What a shell was given to run, or else the whole command."""
    arguments = command.arguments
    return arguments[-1] if arguments[-2:-1] in (("-c",), ("-lc",)) else shlex.join(arguments)


@dataclass(frozen=True, eq=False)
class _Request:
    """A tool call, or an answer that has none."""

    step: int
    number: int | None
    name: str
    arguments: Any
    open_until: float

    @cached_property
    def command(self) -> str:
        fields = self.arguments if isinstance(self.arguments, dict) else {}
        return " ".join(_texts(next((fields[n] for n in _COMMAND_FIELDS if n in fields), "")))

    @cached_property
    def command_words(self) -> str:
        return _words(self.command)

    @cached_property
    def words(self) -> str:
        return _words(" ".join(_texts(self.arguments)))

    def names(self, path: str) -> bool:
        name = _words(PurePosixPath(path).name).strip()
        return bool(name) and (f" {name} " in self.words or f"/{name} " in self.words)


@dataclass(frozen=True)
class _Place:
    request: _Request | None
    is_asked: bool = False
    part_of: int = 0


def _requests(calls: Sequence[tuple[Exchange, ModelCall]]) -> list[_Request]:
    returned = {id(use.call): use.returned_in for use in join(calls)}
    found = []
    for index, (exchange, call) in enumerate(calls):
        following = calls[index + 1][0].step if index + 1 < len(calls) else float("inf")
        for number, made in enumerate(call.tool_calls):
            end = result.step if (result := returned.get(id(made))) else following
            found.append(_Request(exchange.step, number, made.name, made.arguments, end))
        if not call.tool_calls:
            found.append(_Request(exchange.step, None, "", call.text, following))
    return found


class Causes:
    def __init__(self, trace: Trace, calls: Sequence[tuple[Exchange, ModelCall]]) -> None:
        self._run = trace.run
        self._requests = _requests(calls)
        self._steps = [request.step for request in self._requests]
        self._places: dict[int, _Place] = {}
        self._writers: dict[str, int] = {}
        self._place_commands(trace.of_type(Command))

    def _recent(self, step: int) -> list[_Request]:
        end = bisect_right(self._steps, step)
        return self._requests[max(0, end - _CALLS_AT_ONCE) : end]

    def _open_at(self, step: int) -> list[_Request]:
        """Returns the open requests, tool calls first: an agent may ask for a title while a tool runs."""
        found = [request for request in self._recent(step) if step < request.open_until]
        return sorted(found, key=lambda request: (request.number is None, -request.step))

    def _place_commands(self, commands: list[Command]) -> None:
        best: dict[_Request, tuple[int, int]] = {}
        for command in commands:
            above = self._places.get(command.parent_step)
            # A launcher or a shell that stays open is above commands that later calls ask for.
            is_same_turn = bisect_right(self._steps, command.parent_step) == bisect_right(
                self._steps, command.step
            )
            if above and is_same_turn:
                top = above.part_of or command.parent_step
                self._places[command.step] = _Place(above.request, part_of=top)
            else:
                self._places[command.step] = self._place_of(command, best)
            self._writers |= dict.fromkeys(command.changed, command.step)
        for _, step in best.values():
            self._places[step] = replace(self._places[step], is_asked=True)

    def _place_of(self, command: Command, best: dict[_Request, tuple[int, int]]) -> _Place:
        """Finds a command's tool call. `best` keeps each call's shortest command, with its length."""
        line, candidates = _words(" ".join(command.arguments)), self._open_at(command.step)
        holding = [r for r in candidates if r.command_words.strip() and r.command_words in line]
        if holding:
            request = max(holding, key=lambda r: (len(r.command_words), r not in best))
            own = len(line), command.step
            best[request] = min(best.get(request, own), own)
            return _Place(request)
        script = _words(_script(command))
        # An agent with no tools takes its commands from an answer, which may not be the last.
        answers = (r for r in reversed(self._recent(command.step)) if r.number is None)
        if script.strip() and (answer := next((r for r in answers if script in r.words), None)):
            return _Place(answer, is_asked=True)
        return _Place(candidates[0] if candidates else None)

    def _place_of_file(self, change: FileChange) -> _Place:
        candidates = self._open_at(change.after_step)
        writer = self._places.get(self._writers.get(change.path, 0))
        if writer and (writer.request in candidates or not candidates):
            return _Place(writer.request)
        naming = [request for request in candidates if request.names(change.path)]
        return _Place(next(iter(naming or candidates), None))

    def _is_housekeeping(self, change: FileChange, place: _Place) -> bool:
        """Whether it is in a place that programs keep for themselves, and no call names it."""
        run, path = self._run, change.path
        if place.request and place.request.names(path):
            return False
        if not path.startswith("/"):
            own = f".{os.path.basename(run.command[0])}" if run.command else "\0"
            return is_in_left_out_folder(path) or path.startswith(own)
        home = run.environment.get("HOME", "\0").rstrip("/")
        if path.startswith(f"{home}/"):
            return path.startswith(f"{home}/.")
        is_beside_project = path.split("/")[:3] == run.workspace.split("/")[:3]
        return path.startswith(_TEMPORARY) and not is_beside_project

    def of(self, event: Command | FileChange | RefChange) -> Document:
        """The fields to add to the step's document."""
        fields: Document = {}
        if isinstance(event, Command):
            place = self._places[event.step]
            fields["part_of"] = place.part_of or None
            if place.is_asked and place.request:
                fields["asked_as"] = place.request.command or _script(event)
        elif isinstance(event, FileChange):
            place = self._place_of_file(event)
            fields["housekeeping"] = self._is_housekeeping(event, place)
        else:
            place = _Place(next(iter(self._open_at(event.after_step)), None))
        request = place.request
        cause = request and {
            "step": request.step,
            "tool_call": request.number,
            "name": request.name,
        }
        return fields | {"led_by": cause}
