"""The command line of the coding agents' trial."""

import sys
from pathlib import Path

import click

from compat import environments, running
from compat.coding import staging, trial
from compat.coding.agents import AGENTS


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

    def try_agent(name: str, folder: Path) -> running.Result:
        path = installed[name][0]
        return trial.run(AGENTS[name], path, folder, backend, replays, in_a_clone=clone)

    versions = {name: version for name, (_, version) in installed.items()}
    checks = [change.name for change in trial.CHANGES]
    running.try_all(versions, try_agent, checks, replays=replays, jobs=jobs, busy=busy)


main(prog_name="compat/run-coding")
