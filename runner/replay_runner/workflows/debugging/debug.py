"""Replays under a debugger, again from the start whenever the user goes to another step."""

import contextlib
import os
import re
import socket
from dataclasses import replace

from replay_runner.base.errors import InputError
from replay_runner.engine.console import Console
from replay_runner.engine.replay import WhichCode, code_for, replay_on
from replay_runner.engine.runner import Runner
from replay_runner.trace.events import Command, Event, Exit
from replay_runner.trace.outcome import outcome
from replay_runner.trace.reader import Trace
from replay_runner.workflows.debugging import port, prompt, steps
from replay_runner.workflows.debugging.goal import Goal
from replay_runner.workflows.debugging.node import NodeDebugging
from replay_runner.workflows.debugging.python import PythonDebugging

_NODE = re.compile(r"node(js)?[\d.]*")


def _is_node(recording: Trace) -> bool:
    """Whether the agent is Node, or a script that became Node, as `#!/usr/bin/env node` does."""
    agent = next(
        (f.value.split()[0] for f in recording.facts("process") if " agent" in f.value), ""
    )
    became = (c.path for c in recording.of_type(Command) if str(c.process) == agent)
    return any(_NODE.fullmatch(os.path.basename(p)) for p in (*recording.run.command[:1], *became))


def _other_ways(recording: Trace) -> str:
    return (
        f"`replay shell {recording.id} --at STEP` stops any agent at a step, and "
        f"`replay-run {recording.id} --show-output` shows its output."
    )


def debug(
    runner: Runner,
    recording: Trace,
    console: Console,
    *,
    step: int | None,
    code: WhichCode,
    port_number: int | None,
) -> bool:
    """Returns False if the replay ended without coming to the step."""
    event = None if step is None else steps.find(recording, step, steps.suits_a_debugger)
    is_node, code = _is_node(recording), code_for(recording, code)
    if is_node and (event or port_number is None):
        raise InputError(
            f"the agent is Node, and {'--at' if event else 'pdb'} is for Python. "
            f"`replay debug {recording.id} --port 9229` opens Node's inspector. "
            + _other_ways(recording)
        )
    if port_number is None and not (os.isatty(0) and os.isatty(1)):
        raise InputError(
            "pdb needs a terminal. Without one, `--port N` lets a DAP client attach, "
            f"`replay shell {recording.id} --at STEP -- COMMAND` runs a command at a step, and "
            f"`replay-run {recording.id} --show-output` shows the agent's output."
        )
    with contextlib.ExitStack() as stack:
        if port_number is None:
            stack.enter_context(prompt.editing_lines())
        listener = None if port_number is None else stack.enter_context(port.listen(port_number))
        if not (is_node and listener):
            return _debug_python(runner, recording, console, event, code, listener)
        goal = Goal(recording, None, by_python=False, is_edited=False)
        node = NodeDebugging(goal, console, listener)
        replayed = replay_on(runner, recording, console, code=code, variant=lambda: node)
        console.say(f"the replay has ended: {outcome(replayed.exit)}")
        return True


def _debug_python(
    runner: Runner,
    recording: Trace,
    console: Console,
    event: Event | None,
    code: WhichCode,
    listener: socket.socket | None,
) -> bool:
    def run(event: Event | None) -> tuple[PythonDebugging, Trace]:
        goal = Goal(recording, event, by_python=True, is_edited=code == "current")
        python = PythonDebugging(recording, goal, console, listener)
        watched = replace(console, output=goal.watching(console.output))
        return python, replay_on(runner, recording, watched, code=code, variant=lambda: python)

    python, replayed = run(event)
    while python.next_goal:
        python, replayed = run(event := python.next_goal)
    if not python.first_python:
        raise InputError(
            "the agent ran no Python that a debugger can enter. `replay debug` takes CPython 3.9 "
            "or later, and with --port also Node. " + _other_ways(recording)
        )
    if python.was_quit:
        return True
    console.say(f"the replay has ended: {outcome(replayed.exit)}")
    if event and not python.goal.is_reached:
        what = "did not crash" if isinstance(event, Exit) else f"did not come to step {event.step}"
        console.say(
            f"its Python code {what}. `replay-run {recording.id} --code {code}` shows whether "
            f"it went another way, and `replay shell {recording.id} --at {event.step}` also stops "
            "at steps that other programs make"
        )
        return False
    if not (python.has_prompted or listener):
        console.say("nothing stopped it. Add --at STEP, or breakpoint() with --code current")
    return True
