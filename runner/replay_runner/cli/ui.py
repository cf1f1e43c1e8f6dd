"""`replay ui`"""

import click

from replay_runner.cli.common import open_store, print_text, say


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="The port on 127.0.0.1. The default is a free one.",
)
def ui(port: int) -> None:
    """Play traces in the browser. Prints the URL to open."""
    from replay_runner.player.server import serve

    store = open_store()

    def announce(url: str) -> None:
        print_text(url)
        say(f"playing the traces in {store.root}. Press Ctrl-C to stop.")

    serve(store, port, announce)


COMMANDS = (ui,)
