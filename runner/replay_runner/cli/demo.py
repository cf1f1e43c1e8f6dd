"""`replay demo`"""

import click

from replay_runner.cli.common import backend_option


@click.command()
@backend_option
def demo(backend: str | None) -> None:
    """See it work: record a double refund, reproduce it, and try a fix. Needs no API key."""
    from replay_runner.demo.story import tell

    tell(backend)


COMMANDS = (demo,)
