"""The command line of the coding agents' trial."""

import contextlib
import shutil
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from compat import environments, load, table
from compat.coding import staging, trial
from compat.coding.agents import AGENTS

_CHANGES = tuple(change.name for change in trial.CHANGES)
_COLUMNS = ("agent", "package", "replays passed", "verdicts", *_CHANGES, "seconds a replay")
_MAX_SECONDS_A_RUN = 240


def _print_result(name: str, package: str, result: trial.Result, replays: int) -> None:
    table.print_row(
        name,
        package,
        f"{result.passed} of {replays}",
        table.tally(result.verdicts),
        *(result.located.get(change, "not located") for change in _CHANGES),
        f"{statistics.median(result.seconds):.1f}" if result.seconds else "",
    )
    for miss in result.misses:
        click.echo(f"{name}, {miss}", err=True)


@click.command()
@click.option("--replays", type=click.IntRange(min=1), default=20, show_default=True)
@click.option("--clone", is_flag=True, help="Replay in a fresh clone, with an empty HOME.")
@click.option("--busy", is_flag=True, help="Keep every core busy meanwhile.")
@click.option("--jobs", type=click.IntRange(min=1), default=1, help="Agents at a time.")
@click.option("--backend", type=click.Choice(["auto", "docker", "local"]), default="auto")
@click.argument("names", nargs=-1, type=click.Choice(list(AGENTS)), metavar="[NAME]...")
def main(
    replays: int, clone: bool, busy: bool, jobs: int, backend: str, names: tuple[str, ...]
) -> None:
    """Record each named coding agent, or all, as it fixes a bug and commits, and replay it.

    Then change one word of its instructions, break a test, and make its commit fail. Prints a
    Markdown table. Exits 1 on any miss, and 3 if an agent cannot be set up.
    """
    if not names and backend == "docker":
        names = tuple(name for name, agent in AGENTS.items() if not agent.has_own_sandbox)
        left_out = ", ".join(name for name in AGENTS if name not in names)
        click.echo(f"compat: {left_out} is left out, as it needs the local backend.", err=True)
    try:
        installed = {name: staging.install(AGENTS[name]) for name in names or AGENTS}
        staging.leave_the_network()
    except environments.SetupError as error:
        click.echo(f"compat: {error}", err=True)
        sys.exit(3)
    folder, missed = Path(tempfile.mkdtemp(prefix="replay-compat-")), False
    table.print_head(*_COLUMNS)
    limit = len(installed) * (replays + 5) * _MAX_SECONDS_A_RUN

    def try_agent(name: str) -> trial.Result:
        path = installed[name][0]
        return trial.run(AGENTS[name], path, folder / name, backend, replays, in_a_clone=clone)

    spinners = load.busy_cores(limit) if busy else contextlib.nullcontext()
    with spinners, ThreadPoolExecutor(jobs) as pool:
        for name, result in zip(installed, pool.map(try_agent, installed), strict=True):
            _print_result(name, installed[name][1], result, replays)
            if result.misses:
                missed = True
                click.echo(f"{name}: its repository and traces are under {folder / name}", err=True)
            else:
                shutil.rmtree(folder / name)
    if missed:
        sys.exit(1)
    folder.rmdir()


main(prog_name="compat/run-coding")
