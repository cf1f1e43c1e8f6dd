"""Tells the files in which an installed agent keeps its own sessions, logs and settings."""

import os
import re

from replay_runner.trace.events import Command, Run
from replay_runner.trace.reader import Trace

SHELLS = frozenset({"sh", "bash", "dash", "zsh", "fish", "ksh", "env"})


def _commands_of_agent(trace: Trace) -> list[Command]:
    """Returns the programs that the agent's own process became."""
    own = {fact.value for fact in trace.facts("process")}
    return [command for command in trace.of_type(Command) if f"{command.process} agent" in own]


def first_step_of_program(trace: Trace) -> int:
    """Returns the step at which a wrapper became the installed agent, or 0 if there was none."""
    commands = _commands_of_agent(trace)
    name = trace.run.installed_as
    if os.path.basename(trace.run.command[0] if trace.run.command else "") == name:
        return 0
    return next((c.step for c in commands if os.path.basename(c.path) == name), 0)


def changed_through_shells(trace: Trace) -> set[str]:
    """Returns the absolute paths that the agent's shells, and the programs below them, changed."""
    own = {command.step for command in _commands_of_agent(trace)}
    in_shells, paths = set(), set[str]()
    for command in sorted(trace.of_type(Command), key=lambda command: command.step):
        is_shell = os.path.basename(command.path) in SHELLS and command.step not in own
        if is_shell or command.parent_step in in_shells:
            in_shells.add(command.step)
            paths.update(os.path.join(trace.run.workspace, path) for path in command.changed)
    return paths


def program_of(run: Run) -> object:
    """Returns what is equal in two runs of the very same program."""
    name = run.installed_as
    versions = {key: version for key, version in run.packages.items() if key.startswith(name)}
    return name, versions, [pin.digest for pin in run.pins if os.path.basename(pin.called) == name]


def _spellings(name: str) -> list[str]:
    """Returns a name's spellings: a program `code-puppy` may keep its state in `.code_puppy`."""
    return sorted({name, name.replace("-", "_")} - {""})


def own_paths(run: Run) -> tuple[str, ...]:
    """Returns how such paths begin, outside the workspace."""
    variables = run.environment
    home = variables.get("HOME", "/").rstrip("/")
    folders = [
        variables.get("XDG_CONFIG_HOME") or f"{home}/.config",
        variables.get("XDG_DATA_HOME") or f"{home}/.local/share",
        variables.get("XDG_STATE_HOME") or f"{home}/.local/state",
        variables.get("XDG_CACHE_HOME") or f"{home}/.cache",
        variables.get("TMPDIR") or "/tmp",
    ]
    starts = [f"{home}/.", *(os.path.join(folder, "") for folder in folders)]
    return tuple(start + name for name in _spellings(run.installed_as) for start in starts)


def own_state(recorded: Run, replayed: Run) -> re.Pattern[str] | None:
    """Returns what matches the start of such a path, if both runs had the very same program.

    The program's inputs are all compared, so what it writes there itself differs only by its own
    noise. Its shells can write there too: see `changed_through_shells`.
    """
    if not recorded.installed_as or program_of(recorded) != program_of(replayed):
        return None
    name = recorded.installed_as
    starts = [re.escape(start) for start in (f".{name}", *own_paths(recorded))]
    # Some programs put their maker's domain before the name, as in io.datasette.llm.
    folders = (
        start.removesuffix(name) for start in own_paths(recorded) if start.endswith(f"/{name}")
    )
    starts += (rf"{re.escape(folder)}(?:[a-z]+\.){{2}}{re.escape(name)}" for folder in folders)
    return re.compile(rf"(?:{'|'.join(starts)})(?:[._-][^/]*)?(?=/|$)")
