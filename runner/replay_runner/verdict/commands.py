"""Compares the programs that two runs started, by arguments, folder and exit status."""

import os
import shlex
from collections import defaultdict, deque
from collections.abc import Collection

from replay_mocks.matching.comparer import Comparer, Comparison
from replay_mocks.matching.differences import Difference
from replay_mocks.matching.doubts import Doubt
from replay_mocks.protocols import launched_servers
from replay_runner.calls.ownership import Ownership
from replay_runner.trace.events import Command, Http
from replay_runner.trace.reader import Trace
from replay_runner.verdict.findings import Findings
from replay_runner.verdict.own_state import SHELLS, first_step_of_program, own_state
from replay_runner.verdict.report import Divergence, Place

_PATH = ("command",)
_MOST_TRIED = 8
_REPEATED = "the agent, which is unchanged, repeats it for itself, and it changed nothing"


def _line(command: Command) -> str:
    return shlex.join(command.arguments)


def _fields(command: Command, own_ports: set[str]) -> dict[str, object]:
    """Returns the fields to compare. An own server's port is written as an address, so that it may bind."""
    words = [f"localhost:{word}" if word in own_ports else word for word in command.arguments]
    return {"arguments": words, "folder": command.folder}


def _is_part_of_chromium(command: Command) -> bool:
    """Whether a command is a browser's own process, started when it sees fit, with random handles."""
    if os.path.basename(command.path) == "chrome_crashpad_handler":
        return True
    kind, *rest = command.arguments[1:] or [""]
    has_handle = any(word.startswith("--field-trial-handle=") for word in rest)
    return kind == "--type=zygote" or (kind.startswith("--type=") and has_handle)


def _by_parent(trace: Trace) -> dict[int, list[Command]]:
    """Groups commands by parent, less a browser's parts and MCP servers, which a replay does not run."""
    servers = launched_servers(trace.of_type(Http))
    grouped = defaultdict(list)
    for command in trace.of_type(Command):
        if command.owner not in servers and not _is_part_of_chromium(command):
            grouped[command.parent_step].append(command)
    return grouped


def _outlived(trace: Trace, command: Command) -> bool:
    """Whether the run's end cut it short, so that nothing shows what else it would have done."""
    if command.status is not None or not trace.exit:
        return False
    return (
        bool(trace.exit.stopped_by or trace.exit.left_running) and command.ended_at >= trace.exit.at
    )


class CommandComparer:
    """Compares commands. Siblings may come in any order; below one that differs, none is compared."""

    def __init__(
        self,
        old: Ownership,
        new: Ownership,
        comparer: Comparer,
        findings: Findings,
        allowed: Collection[Doubt],
    ) -> None:
        self._allows_own = Doubt.OWN_COMMAND in allowed
        self._traces = old.trace, new.trace
        self._comparer, self._findings = comparer, findings
        self._ports = {fact.value for trace in self._traces for fact in trace.facts("own port")}
        self._olds, self._news = map(_by_parent, self._traces)
        self._of_tools = old.during_tools(self._olds[0])
        self._last_step = max((event.step for event in old.trace.events), default=1)
        self._is_unchanged = own_state(old.trace.run, new.trace.run) is not None
        started = [
            side[first_step_of_program(trace)]
            for side, trace in zip((self._olds, self._news), self._traces, strict=True)
        ]
        self._own_commands = {id(command) for side in started for command in side}
        self._own_programs = set.intersection(*({c.path for c in side} for side in started))
        self._own_lines = set.intersection(*(set(map(_line, side)) for side in started))

    def compare(self) -> None:
        waiting = deque([(0, 0, False)])
        while waiting:
            old_step, new_step, is_cut_short = waiting.popleft()
            for old, new in self._pair(self._olds[old_step], self._news[new_step], is_cut_short):
                self._compare_status(old, new)
                was_cut = old.status is None or new.status is None
                waiting.append((old.step, new.step, was_cut))

    def _compare(self, old: Command, new: Command) -> Comparison:
        moment = self._comparer.moment(old.at, new.at)
        recorded, replayed = (_fields(command, self._ports) for command in (old, new))
        return self._comparer.compare(recorded, replayed, moment, path=_PATH)

    def _outline(self, command: Command) -> int:
        return self._comparer.outline(_fields(command, self._ports), path=_PATH)

    def _pair(
        self, olds: list[Command], news: list[Command], is_cut_short: bool
    ) -> list[tuple[Command, Command]]:
        """Returns the commands that are the same, and reports the rest."""
        alike: dict[int, deque[Command]] = defaultdict(deque)
        for old in olds:
            alike[self._outline(old)].append(old)
        pairs, extra = [], []
        for new in news:
            candidates = alike[self._outline(new)]
            for index in range(min(len(candidates), _MOST_TRIED)):
                if not (comparison := self._compare(candidates[index], new)).real:
                    self._accept(candidates[index], new, comparison)
                    pairs.append((candidates[index], new))
                    del candidates[index]
                    break
            else:
                extra.append(new)
        left = (old for candidates in alike.values() for old in candidates)
        missing = sorted(
            (old for old in left if old.step not in self._of_tools), key=lambda c: c.step
        )
        return pairs + self._report(missing, extra, is_cut_short)

    def _accept(self, old: Command, new: Command, comparison: Comparison) -> None:
        comparison.moment = None
        self._comparer.accept(comparison, "\n".join(old.arguments))
        self._findings.tolerate(_place(old, new), comparison.tolerated)

    def _report(
        self, missing: list[Command], extra: list[Command], is_cut_short: bool
    ) -> list[tuple[Command, Command]]:
        """Returns those that prove to be the same after all."""
        by_program: dict[str, deque[Command]] = defaultdict(deque)
        for old in missing:
            if self._is_own_query(old, self._olds):
                self._unpaired(old, None, is_cut_short)
            else:
                by_program[os.path.basename(old.path)].append(old)
        pairs = []
        for new in extra:
            same_program = by_program[os.path.basename(new.path)]
            if not same_program or self._is_own_query(new, self._news):
                self._unpaired(None, new, is_cut_short)
            elif not (comparison := self._compare(old := same_program.popleft(), new)).real:
                self._accept(old, new, comparison)
                pairs.append((old, new))
            else:
                self._findings.changed(_place(old, new), comparison.real[0], "command changed")
        for old in (old for commands in by_program.values() for old in commands):
            self._unpaired(old, None, is_cut_short)
        return pairs

    def _is_own_query(self, command: Command, children: dict[int, list[Command]]) -> bool:
        """Whether an unchanged agent only looked something up, as it does on timers of its own.

        What it learned is compared wherever it shows, and what the model asks for runs in a shell.
        """
        return (
            self._is_unchanged
            and (self._allows_own or _line(command) in self._own_lines)
            and id(command) in self._own_commands
            and command.path in self._own_programs
            and os.path.basename(command.path) not in SHELLS
            and not (command.changed or children[command.step])
        )

    def _unpaired(self, old: Command | None, new: Command | None, is_cut_short: bool) -> None:
        command = old or new
        assert command
        line = _line(command)
        step = old.step if old else min(command.step, self._last_step)
        place = Place(step=step, replay_step=new.step if new else None, subject=line)
        values = {"recorded": line} if old else {"replayed": line}
        reason = ""
        if is_cut_short or (_outlived(self._traces[bool(new)], command) and old):
            reason = "the command that would have started it was ended first, in the other run"
        elif self._is_own_query(command, self._olds if old else self._news):
            reason = _REPEATED if line in self._own_lines else Doubt.OWN_COMMAND
        if reason:
            difference = Difference(_PATH, values.get("recorded"), values.get("replayed"), reason)
            self._findings.tolerate(place, [difference])
            return
        kind = {"kind": "missing", "cause": "command not run"}
        if new:
            kind = {"kind": "extra", "cause": "command not in the recording"}
        self._findings.divergences.append(Divergence.model_validate(dict(place) | values | kind))

    def _compare_status(self, old: Command, new: Command) -> None:
        if old.status == new.status or (old.replaced and new.replaced):
            return
        words = ("no exit" if c.status is None else f"exit status {c.status}" for c in (old, new))
        recorded, replayed = words
        was_killed = old.status is None or new.status is None
        if any(map(_outlived, self._traces, (old, new))):
            reason = "it was still running when the agent ended"
        elif was_killed and old.parent_step:
            reason = "a signal ended it, as in a pipeline, and its parent's status is compared"
        elif was_killed and self._is_unchanged and not (old.status or new.status):
            reason = "the agent, which is unchanged, ended it in one run, and all that followed is compared"
        else:
            difference = Difference((*_PATH, "status"), recorded, replayed)
            self._findings.changed(_place(old, new), difference, "command ended differently")
            return
        difference = Difference((*_PATH, "status"), recorded, replayed, reason)
        self._findings.tolerate(_place(old, new), [difference])


def _place(old: Command, new: Command) -> Place:
    return Place(step=old.step, replay_step=new.step, subject=_line(old))
