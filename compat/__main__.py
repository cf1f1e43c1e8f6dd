"""The compatibility suite's command line."""

import contextlib
import shutil
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from compat import environments, load, table, trial
from compat.catalogue import ENTRIES

_COLUMNS = (
    "agent",
    "library",
    "replays passed",
    "verdicts",
    "one-word change",
    "warm sweep",
    "seconds a replay",
)
_MAX_SECONDS_A_RUN = 240


def _prepare(entry):
    """The agent's environment, if it needs one, and the versions that it runs on."""
    environment, versions = None, []
    if entry.program:
        versions.append(f"{entry.program} {environments.program_version(entry.program)}")
    if entry.requirements:
        environment = environments.prepare(entry.requirements)
        versions.append(
            f"{entry.package} {environments.package_version(environment, entry.package)}"
        )
    return environment, ", ".join(versions)


def _print_result(name, versions, result, replays):
    table.print_row(
        name,
        versions,
        f"{result.passed} of {replays}",
        table.tally(result.verdicts),
        result.located or "not located",
        result.warm or "disagreed",
        f"{statistics.median(result.seconds):.1f}" if result.seconds else "",
    )
    for miss in result.misses:
        click.echo(f"{name}, {miss}", err=True)


@click.command()
@click.option("--replays", type=click.IntRange(min=1), default=20, show_default=True)
@click.option("--busy", is_flag=True, help="Keep every core busy meanwhile.")
@click.option("--jobs", type=click.IntRange(min=1), default=1, help="Agents at a time.")
@click.option("--backend", type=click.Choice(["auto", "docker", "local"]), default="auto")
@click.argument("names", nargs=-1, type=click.Choice(list(ENTRIES)), metavar="[NAME]...")
def main(replays, busy, jobs, backend, names):
    """Record each named agent, or all, replay it cold and in a warm sweep, and change one word of its prompt.

    Prints a Markdown table. Exits 1 on any miss, and 3 if an agent cannot be set up.
    """
    try:
        prepared = {name: _prepare(ENTRIES[name]) for name in names or ENTRIES}
    except environments.SetupError as error:
        click.echo(f"compat: {error}", err=True)
        sys.exit(3)
    folder, missed = Path(tempfile.mkdtemp(prefix="replay-compat-")), False
    table.print_head(*_COLUMNS)
    limit = len(prepared) * (replays + 14) * _MAX_SECONDS_A_RUN

    def try_agent(name):
        return trial.run(ENTRIES[name], prepared[name][0], folder / name, backend, replays)

    spinners = load.busy_cores(limit) if busy else contextlib.nullcontext()
    with spinners, ThreadPoolExecutor(jobs) as pool:
        for name, result in zip(prepared, pool.map(try_agent, prepared), strict=True):
            _print_result(name, prepared[name][1], result, replays)
            if result.misses:
                missed = True
                click.echo(f"{name}: its traces are in {folder / name / 'project'}", err=True)
            else:
                shutil.rmtree(folder / name)
    if missed:
        sys.exit(1)
    folder.rmdir()


main(prog_name="compat/run")
