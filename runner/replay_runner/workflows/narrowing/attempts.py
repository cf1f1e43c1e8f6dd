"""The replays of a search."""

from collections.abc import Mapping
from typing import Literal

from replay_runner.base.errors import MachineError
from replay_runner.engine.console import Console
from replay_runner.engine.replay import WhichCode, patience_for, replay_on
from replay_runner.engine.runner import Rig
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store
from replay_runner.verdict.compare import compare
from replay_runner.verdict.report import Report

type Heat = Literal["cold", "warm", "forked"]


def attempt(rig: Rig, recording: Trace, code: WhichCode, heat: Heat) -> Trace:
    """A failure of the machine says nothing of the agent. It is tried again once, then raised."""
    patience = patience_for(recording)
    if heat == "cold":
        rig.cool()
    try:
        return replay_on(
            rig, recording, Console(), code=code, may_fork=heat == "forked", patience=patience
        )
    except MachineError:  # it has left the rig cold
        return replay_on(rig, recording, Console(), code=code, patience=patience)


class Replays:
    """Of the recorded and of the current code, each on a rig of its own."""

    def __init__(self, rigs: Mapping[WhichCode, Rig]) -> None:
        self._rigs, self.store = rigs, rigs["recorded"].store
        self.heat: Heat = "cold"
        self.count = 0

    def run(self, trace: Trace, code: WhichCode = "recorded") -> Trace:
        self.count += 1
        return attempt(self._rigs[code], trace, code, self.heat)

    def compared(self, trace: Trace, code: WhichCode = "recorded") -> tuple[Trace, Report]:
        replayed = self.run(trace, code)
        return replayed, compare(trace, replayed)


def keep(store: Store, trial: Trace) -> str:
    """Moves a trial into the real store, and returns its id."""
    return store.adopt(trial.folder, trial.id).name
