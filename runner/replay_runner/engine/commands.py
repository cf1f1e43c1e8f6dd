"""Logs each program that the agent starts as a step."""

import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

from replay_mocks.exchange import Body
from replay_runner.engine.log import RunLog
from replay_runner.sandbox.sandbox import Sandbox
from replay_runner.sandbox.workspace.tree import is_bookkeeping
from replay_runner.trace.events import Command, Exit

type Report = tuple[str, list[str], bytes]
REPORTS = "command", "command-output", "command-changed", "command-ended"

_MOST_CHANGED = 200


@dataclass(eq=False)
class _Running:
    command: Command
    parent: "_Running | None"
    replaces_parent: bool
    status: int | None = None
    ended_at: float | None = None
    is_replaced: bool = False
    output: bytearray = field(default_factory=bytearray)
    writers: set["_Running"] = field(default_factory=set)
    has_writing_threads: bool = False
    line_writers: list[int] = field(default_factory=list)
    changed: dict[str, None] = field(default_factory=dict)

    def descends_from(self, other: "_Running") -> bool:
        above = self.parent
        while above and above is not other:
            above = above.parent
        return above is other

    def wrote_in_parallel(self) -> bool:
        in_turn = sorted(self.writers, key=lambda writer: writer.command.step)
        return self.has_writing_threads or any(
            (first.ended_at or second.command.at) > second.command.at
            and not second.descends_from(first)
            for first, second in pairwise(in_turn)
        )


def _is_setuid(path: str) -> bool:
    try:
        return bool(os.stat(path).st_mode & stat.S_ISUID)
    except OSError:
        return False


class CommandLog:
    """Logs commands. Each gets its step as it starts, and is written when the run ends."""

    def __init__(self, log: RunLog, warn: Callable[[str], None] | None = None) -> None:
        """`warn` is told of a program that cannot gain the privileges that it would gain unrecorded."""
        self._log, self._warn = log, warn
        self._all: list[_Running] = []
        self._of_template: list[_Running] = []
        self._by_number: dict[str, _Running] = {}
        self._starts = Counter[str]()
        self.processes: dict[str, int] = {}
        """Each process's id, by a key that the same process has in another run."""

    def attach(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        for verb in REPORTS:
            sandbox.handlers[verb] = partial(self._hear, verb)

    def add_earlier(self, reports: Iterable[Report], template: int) -> None:
        """Takes the commands that a warm agent's libraries ran as they were loaded."""
        for report in reports:
            self._hear(*report)
        self._of_template = [each for each in self._all if each.command.process == template]

    def end_with_agent(self, ended: Exit) -> None:
        """What the template itself executed, as `env` does Python, lived on in the forked agent."""
        templates = {running.command.process for running in self._of_template}
        for key in [key for key, process in self.processes.items() if process in templates]:
            self.processes[key] = self._sandbox.agent_process
        for running in self._of_template:
            running.command = running.command.model_copy(
                update={"process": self._sandbox.agent_process}
            )
            running.status, running.ended_at = None if ended.signal else ended.status, ended.at

    def _hear(self, verb: str, words: list[str], data: bytes) -> None:
        if not self._log.gap:
            with self._log.sparing_the_run():
                self._take(verb, words, data)

    def _take(self, verb: str, words: list[str], data: bytes) -> None:
        if verb == "command":
            self._start(words, os.fsdecode(data).split("\0")[:-1])
        elif not (running := self._by_number.get(words[0])):
            return
        elif verb == "command-output":
            running.output += data
            running.writers.add(self._by_number.get(words[1], running))
            running.has_writing_threads |= words[2] == "0"
            running.line_writers += [int(words[2])] * data.count(b"\n")
        elif verb == "command-changed":
            path = os.fsdecode(data)
            if len(running.changed) < _MOST_CHANGED and not is_bookkeeping(path):
                running.changed[path] = None
        else:
            self._end(running, int(words[1]))

    def _start(self, words: list[str], strings: list[str]) -> None:
        number, process, parent_number, replaces, tap, subshell = words
        path, folder, *arguments = strings
        parent = self._by_number.get(parent_number)
        self._log.redactor.learn_command(arguments)
        if self._warn and os.getuid() and _is_setuid(path):
            self._warn(f"`{os.path.basename(path)}` cannot gain privileges while it is recorded")
            self._warn = None
        command = Command(
            step=self._log.next_step(), at=self._log.now(), arguments=tuple(arguments), path=path,
            folder=folder, process=int(process), parent_step=parent.command.step if parent else 0,
            owner=int(tap), where=self._log.source_lines.of_program(int(process), arguments),
        )  # fmt: skip
        above = parent.command if parent else None
        self._log.source_lines.note_command(command, above)
        running = self._by_number[number] = _Running(command, parent, replaces == "1")
        self._all.append(running)
        if parent and running.replaces_parent:
            parent.is_replaced = True
        if not running.replaces_parent:
            self._name_process(os.path.basename(path), process, subshell)

    def _name_process(self, program: str, process: str, subshell: str) -> None:
        self._starts[program] += 1
        key = f"{self._log.redactor.text(program)}#{self._starts[program]}"
        self.processes[key] = int(process)
        # After `a && b &`, `$!` is a copy of the shell that never executes a program.
        if subshell != "0":
            self.processes[f"parent of {key}"] = int(subshell)

    def _end(self, running: _Running | None, status: int) -> None:
        while running:
            running.status, running.ended_at = status, self._log.now()
            running = running.parent if running.replaces_parent else None

    @property
    def programs(self) -> list[str]:
        """The names of those that have been started."""
        return [os.path.basename(program) for program in self._starts]

    def family_of(self, processes: Iterable[int]) -> set[int]:
        """Returns these processes, and those of the commands below them."""
        family = set(processes)
        for running in self._all if family else ():
            if running.parent and running.parent.command.process in family:
                family.add(running.command.process)
        return family

    def lineages(self, agent: tuple[str, ...]) -> Callable[[int], Iterator[tuple[str, ...]]]:
        """Returns what yields the arguments of a process's command, and of each command above it."""
        by_process = {running.command.process: running for running in self._all}

        def lineage(process: int) -> Iterator[tuple[str, ...]]:
            running = by_process.get(process)
            while running:
                yield running.command.arguments
                running = running.parent
            yield agent

        return lineage

    def last_of_agent(self) -> Command | None:
        """Returns the program that the agent's own process last became, as a wrapper's does."""
        own = (r.command for r in self._all if r.command.process == self._sandbox.agent_process)
        return max(own, key=lambda command: command.step, default=None)

    def finish(self) -> None:
        log = self._log
        if self._all or self._sandbox.agent_process:
            log.fact("process", f"{self._sandbox.agent_process} agent")
        # One key for each, whichever of its children came first.
        keys = {process: key for key, process in sorted(self.processes.items(), reverse=True)}
        for process, key in keys.items():
            log.fact("process", f"{process} {key}")
        for running in self._all:
            command, is_parallel = running.command, running.wrote_in_parallel()
            ending = {
                "status": running.status, "replaced": running.is_replaced,
                "ended_at": log.now() if running.ended_at is None else running.ended_at,
                "output": Body(log.redactor.data(bytes(running.output))),
                "parallel": is_parallel, "changed": tuple(running.changed),
                "line_writers": tuple(running.line_writers) if is_parallel else (),
                "where": log.source_lines.of_child(command.process) or command.where,
            }  # fmt: skip
            for word in command.arguments:
                log.redactor.scan(os.fsencode(word))
            log.append(command.model_copy(update=ending))
