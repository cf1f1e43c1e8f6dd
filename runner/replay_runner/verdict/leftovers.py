"""Keeps a change from passing when it may only show in a child that outlived the agent.

A recording ends with its agent, as the real run does for its caller, so no trace holds what such a
child did afterwards.
"""

import os
import re
from collections.abc import Iterator

from replay_mocks.protocols import launched_servers
from replay_runner.trace.events import Command, Http
from replay_runner.trace.reader import Trace
from replay_runner.verdict.contrasts import contrasts
from replay_runner.verdict.report import Divergence

_NAME_SIZE = 15
"""Of a process, as the kernel keeps it."""
_ENDING = 1
_WORD = re.compile(r"[\w./-]+")


def _name(path: str) -> str:
    return os.path.basename(path)[:_NAME_SIZE]


def _runs_the_project(trace: Trace, command: Command, files: set[str]) -> bool:
    """Whether a command names a file of the project, or a module of it after `-m`."""
    for word in _WORD.findall(" ".join((command.path, *command.arguments[1:]))):
        for spelled in (word, f"{word.replace('.', '/')}.py"):
            path = os.path.join(trace.run.workspace, command.folder, spelled)
            if os.path.relpath(path, trace.run.workspace) in files:
                return True
    return False


def _of_the_project(trace: Trace) -> Iterator[str]:
    """Yields the names of the leftover processes that ran the project's code and no MCP server."""
    if not (trace.exit and trace.exit.left_running):
        return
    files = {item.path for item in trace.snapshot if item.type == "file"}
    end, commands = trace.exit, trace.of_type(Command)
    servers = launched_servers(trace.of_type(Http))
    for name in end.left_running if end else ():
        named = [command for command in commands if _name(command.path) == name]
        running = [c for c in named if end and c.status is None and c.ended_at >= end.at]
        # A server that is ending with its agent has a status already, and may still be listed.
        running += (
            c for c in named if end and c.owner in servers and c.ended_at > end.at - _ENDING
        )
        is_a_fork = not (running or trace.run.installed_as) and _name(trace.run.command[0]) == name
        own = (command for command in running or named if command.owner not in servers)
        if is_a_fork or any(_runs_the_project(trace, command, files) for command in own):
            yield name


def with_changed_code(recorded: Trace, replayed: Trace) -> Iterator[Divergence]:
    traces = recorded, replayed
    if not all(trace.run.watched and trace.exit for trace in traces):
        return
    names = sorted({name for trace in traces for name in _of_the_project(trace)})
    changes = contrasts(recorded, replayed) if names else ()
    if changed := [each.name for each in changes if each.kind in ("source file", "environment")]:
        assert recorded.exit and replayed.exit
        yield Divergence(
            step=recorded.exit.step, replay_step=replayed.exit.step, kind="extra",
            subject=", ".join(names), cause="a child with changed code outlived the agent",
            detail=f"{changed[0]} has changed, and no trace holds what the child did after the agent's "
            "exit. Have the agent wait for it, or record a script that does",
        )  # fmt: skip
