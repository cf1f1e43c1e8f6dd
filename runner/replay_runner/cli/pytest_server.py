"""`replay pytest-server`, which only the pytest plugin runs"""

import click


@click.command("pytest-server", hidden=True)
def pytest_server() -> None:
    """Answer the pytest plugin's questions, in lines of JSON."""
    from replay_runner.testing.server import serve

    serve()


COMMANDS = (pytest_server,)
