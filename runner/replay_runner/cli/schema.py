"""`replay schema`"""

import click

from replay_runner.cli.common import print_text
from replay_runner.views import schemas


@click.command()
@click.argument("name", type=click.Choice(schemas.NAMES))
def schema(name: str) -> None:
    """Print the JSON Schema of replay.toml, or of the report."""
    print_text(schemas.path_of(name).read_text(encoding="utf-8").rstrip())


COMMANDS = (schema,)
