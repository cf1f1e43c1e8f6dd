"""A replay of a Node agent, under its inspector."""

import re
import socket
import time
from dataclasses import replace
from pathlib import Path

from replay_runner.base.tasks import spawn
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.console import Console
from replay_runner.engine.replaying.clock import ReplayClock
from replay_runner.engine.sandbox_session import SandboxSession
from replay_runner.sandbox.layout import RUN_FOLDER
from replay_runner.sandbox.spec import RunSpec
from replay_runner.workflows.debugging.goal import Goal
from replay_runner.workflows.debugging.port import Relay
from replay_runner.workflows.debugging.stopping import Debugging

_OPTION = f" --require {RUN_FOLDER}/inspect.cjs"
# It takes itself out of NODE_OPTIONS, so that the agent's children do not wait for a client too.
_SCRIPT = """
if (require("worker_threads").isMainThread) {{
  process.env.NODE_OPTIONS = process.env.NODE_OPTIONS.replace("{option}", "");
  if (!process.env.NODE_OPTIONS) delete process.env.NODE_OPTIONS;
  const inspector = require("inspector");
  process.on("exit", () => inspector.close());
  inspector.open({port}, "127.0.0.1", true);
  inspector.console.debug("{started}");
}}
"""
_PAUSE_OR_END_OF_ONE = re.compile(rb'\{"method":"Debugger\.(paused|resumed)"')
_OVERLAP = 32
_THE_START = 0
_LONGEST_DELAY = 0.25
"""The inspector's socket keeps a message back until TCP has acknowledged the one before it."""
_STARTED = "The replay begins."


class _Inspector(Relay):
    """Stops the agent's clock while the inspector reports a pause. Its messages are plain JSON."""

    def __init__(
        self, listener: socket.socket, replayer: Answerer, clock: ReplayClock, console: Console
    ) -> None:
        super().__init__(listener, replayer)
        self._clock, self._console = clock, console
        self._paused_for: set[int] = set()
        self._sessions: set[int] = set()
        self._tails: dict[int, bytes] = {}

    def on_ready(self) -> None:
        self._paused_for.add(_THE_START)
        self._clock.set_stopped(True)
        self._console.say(f"waiting for an inspector client to attach to 127.0.0.1:{self.port}")

    def on_data(self, connection: int, data: bytes) -> None:
        self._clock.no_skip_before = time.monotonic() + _LONGEST_DELAY
        text = self._tails.pop(connection, b"") + data
        if data:
            self._tails[connection] = text[-_OVERLAP:]
        events = _PAUSE_OR_END_OF_ONE.findall(text)
        if not data or events[-1:] == [b"resumed"]:
            self._paused_for.discard(connection)
        elif events:
            self._paused_for.add(connection)
        # A client's own messages are masked, so its word to start is seen only by what follows it.
        if events or _STARTED.encode() in text or (not data and connection in self._sessions):
            self._paused_for.discard(_THE_START)
        if text.startswith(b"HTTP/1.1 101"):
            self._sessions.add(connection)
        self._clock.set_stopped(bool(self._paused_for))


class NodeDebugging(Debugging):
    def __init__(self, goal: Goal, console: Console, listener: socket.socket) -> None:
        super().__init__(goal, console)
        self._listener = listener

    def adapt(self, spec: RunSpec, run_folder: Path) -> RunSpec:
        script = _SCRIPT.format(
            option=_OPTION, started=_STARTED, port=self._listener.getsockname()[1]
        )
        (run_folder / "inspect.cjs").write_text(script)
        options = spec.environment.get("NODE_OPTIONS", "") + _OPTION
        return replace(spec, environment={**spec.environment, "NODE_OPTIONS": options})

    def attach(self, answerer: Answerer, clock: ReplayClock, session: SandboxSession) -> None:
        super().attach(answerer, clock, session)
        spawn(_Inspector(self._listener, answerer, clock, self._console).serve())
