"""`replay demo`"""

from pathlib import Path

import click

from replay_runner.cli.common import backend_option


@click.command()
@click.option(
    "--copy",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Run nothing: put the agent and its services there, for the tutorial.",
)
@backend_option
def demo(folder: Path | None, backend: str | None) -> None:
    """See it work: record a double refund, reproduce it, and try a fix. Needs no API key."""
    from replay_runner.workflows.demo import story

    if folder:
        story.copy_to(folder)
    else:
        story.tell(backend)


COMMANDS = (demo,)
