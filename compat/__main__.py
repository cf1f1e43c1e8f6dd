"""The compatibility suite's command line."""

import sys

import click

from compat import environments, running, trial
from compat.catalogue import ENTRIES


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

    def try_agent(name, folder):
        return trial.run(ENTRIES[name], prepared[name][0], folder, backend, replays)

    versions = {name: version for name, (_, version) in prepared.items()}
    running.try_all(versions, try_agent, trial.CHECKS, replays=replays, jobs=jobs, busy=busy)


main(prog_name="compat/run")
