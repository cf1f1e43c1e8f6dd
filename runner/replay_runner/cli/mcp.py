"""`replay mcp`"""

import sys

import click

from replay_runner.cli.common import open_whole_store, say


@click.command()
def mcp() -> None:
    """Serve the store to a coding assistant, as an MCP server on stdio.

    It can read runs, replay them, compare them and fork them offline. It can start nothing live.
    """
    from replay_runner.mcp_server.server import serve

    store = open_whole_store()
    if sys.stdin.isatty():
        say("waiting for an MCP client. Give `replay mcp` to your assistant as a server's command.")
    serve(store)


COMMANDS = (mcp,)
