"""`replay init`"""

from pathlib import Path

import click

from replay_runner.cli.common import print_text


@click.command()
def init() -> None:
    """Write a replay.toml and a Dockerfile for the project in this folder.

    They follow its pyproject.toml, requirements.txt and package.json. No file is overwritten.
    """
    from replay_runner.workflows.scaffold.writing import initialise

    for line in initialise(Path.cwd()):
        print_text(line)


COMMANDS = (init,)
