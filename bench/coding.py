"""A coding agent's recorded time over its bare time, with a model that takes 1 s a call."""

import multiprocessing
import statistics
import tempfile
from pathlib import Path

from bench import common
from compat import environments
from compat.coding import job, staging
from compat.coding.agents import AGENTS, Agent
from tests.support.project import BIN

ROUNDS = 3
TARGET = 1.15
_RECORD = str(BIN / "replay"), "record", "--"


def _seconds(agent: Agent, path: str, prefix: tuple[str, ...]) -> float:
    """Of one whole command, in a new repository and a new HOME."""
    with (
        tempfile.TemporaryDirectory(prefix="replay-bench-") as folder,
        staging.staged(agent, path, Path(folder), seconds_a_call=1) as project,
    ):
        spent = common.seconds(lambda: common.run(project, *prefix, *agent.command))
        if undone := job.left_undone(project):
            raise SystemExit(f"bench: {agent.name} ended, but {undone}.")
        if prefix and not project.show("last")["complete"]:
            raise SystemExit(f"bench: the trace of {agent.name} is incomplete.")
    return spent


def _measure() -> None:
    try:
        paths = {name: staging.install(agent)[0] for name, agent in AGENTS.items()}
        staging.leave_the_network()
    except environments.SetupError as error:
        raise SystemExit(f"bench: {error}") from None
    rows = [("agent", "bare", "recorded", "ratio", "")]
    for name, agent in AGENTS.items():
        turns = [
            [_seconds(agent, paths[name], prefix) for prefix in ((), _RECORD)]
            for _ in range(ROUNDS)
        ]
        bare, recorded = map(statistics.median, zip(*turns, strict=True))
        verdict = common.against(recorded <= TARGET * bare, str(TARGET))
        rows.append((name, f"{bare:.1f} s", f"{recorded:.1f} s", f"{recorded / bare:.2f}", verdict))
    common.show(rows)


def main() -> None:
    """Measures in a process of its own, as that loses its network."""
    child = multiprocessing.get_context("fork").Process(target=_measure)
    child.start()
    child.join()
    if child.exitcode:
        raise SystemExit(child.exitcode)
