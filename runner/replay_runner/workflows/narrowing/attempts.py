"""The replays of a search."""

from collections.abc import Mapping
from functools import partial
from typing import Literal

from replay_runner.base.errors import MachineError
from replay_runner.engine.console import Console
from replay_runner.engine.replay import WhichCode, patience_for, replay_on
from replay_runner.engine.runner import Runner
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store
from replay_runner.verdict.compare import compare
from replay_runner.verdict.report import Report

type StartMode = Literal["cold", "warm", "forked"]


def attempt(runner: Runner, recording: Trace, code: WhichCode, start_mode: StartMode) -> Trace:
    """Replays a recording. A machine failure says nothing of the agent: it is retried once, then raised."""
    replay = partial(replay_on, runner, recording, code=code, patience=patience_for(recording))
    if start_mode == "cold":
        runner.discard_sandbox()
    try:
        return replay(Console(), may_fork=start_mode == "forked")
    except MachineError:  # it has left the runner cold
        return replay(Console())


class Replays:
    """Runs replays of the recorded and of the current code, each on a runner of its own."""

    def __init__(self, runners: Mapping[WhichCode, Runner]) -> None:
        self._runners, self.store = runners, runners["recorded"].store
        self.start_mode: StartMode = "cold"
        self.count = 0

    def run(self, trace: Trace, code: WhichCode = "recorded") -> Trace:
        self.count += 1
        return attempt(self._runners[code], trace, code, self.start_mode)

    def compared(self, trace: Trace, code: WhichCode = "recorded") -> tuple[Trace, Report]:
        replayed = self.run(trace, code)
        return replayed, compare(trace, replayed)


def keep(store: Store, trial: Trace) -> str:
    """Moves a trial into the real store, and returns its id."""
    return store.adopt(trial.folder, trial.id).name
