"""The everyday commands, in a store of 10,000 traces."""

import functools

from bench import common
from replay_runner.trace.store import Store
from tests.support.sweeps import copy_trace

TRACES = 10_000
_TARGETS = {"list": 0.5, "list --json": 0.5, "show t5000": 0.5, "show last": 0.5, "--help": 0.2}


def main() -> None:
    with common.project_with("growing.py") as (project, _):
        project.record("python", "growing.py", 3)
        store = Store(project.store)
        trace = store.open("run")
        for number in range(1, TRACES):
            copy_trace(store, trace, f"t{number}")
        first = common.seconds(lambda: project.cli("list"))
        commands = {words: functools.partial(project.cli, *words.split()) for words in _TARGETS}
        times = common.medians(commands, rounds=7)
    rows = [
        (
            f"replay {words}",
            f"{times[words]:.2f} s",
            common.against(times[words] < most, f"{most} s"),
        )
        for words, most in _TARGETS.items()
    ]
    common.show([*rows, ("the first list, with no index", f"{first:.2f} s", "")])
