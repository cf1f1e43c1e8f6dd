"""One replay of a search."""

from typing import Literal

from replay_runner.errors import MachineError
from replay_runner.session.console import Console
from replay_runner.session.replay import WhichCode, replay_on
from replay_runner.session.rig import Rig
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store

type Heat = Literal["cold", "warm", "forked"]

_LEAST_PATIENCE = 120
_PATIENCE_FACTOR = 3


def attempt(rig: Rig, recording: Trace, code: WhichCode, heat: Heat) -> Trace:
    """A failure of the machine says nothing of the agent. It is tried again once, then raised."""
    duration = recording.exit.at if recording.exit else 0
    patience = max(_LEAST_PATIENCE, _PATIENCE_FACTOR * duration)
    if heat == "cold":
        rig.cool()
    try:
        return replay_on(
            rig, recording, Console(), code=code, may_fork=heat == "forked", patience=patience
        )
    except MachineError:  # it has left the rig cold
        return replay_on(rig, recording, Console(), code=code, patience=patience)


def keep(store: Store, trial: Trace) -> str:
    """Moves a trial into the real store, and returns its id."""
    return store.adopt(trial.folder, trial.id).name
