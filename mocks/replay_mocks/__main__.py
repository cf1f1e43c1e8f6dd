"""`python -m replay_mocks`: serves a built mock where no runner is installed."""

import sys
from pathlib import Path

import click

from replay_mocks.server import data, override_file
from replay_mocks.server.serve import LOOPBACK, serve


def _say(text: str) -> None:
    click.echo(f"mock: {text}", err=True)


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--stdio", is_flag=True, help="Serve MCP on stdio. This is the default.")
@click.option("--http", "port", type=click.IntRange(0, 65535), metavar="PORT", help="Serve HTTP.")
@click.option("--host", metavar="ADDRESS", help=f"Listen here instead of on {LOOPBACK}.")
@click.option(
    "--overrides", type=click.Path(path_type=Path), metavar="FILE", help="Rules, in TOML."
)
def main(
    file: Path, stdio: bool, port: int | None, host: str | None, overrides: Path | None
) -> None:
    """Serve FILE, the mock.json that `replay mock build` wrote."""
    if stdio and port is not None:
        raise click.UsageError("Give --stdio or --http, not both.")
    try:
        recorded = data.load(file)
        serve(recorded, override_file.load(overrides, recorded), port, host, _say)
    except data.MockError as error:
        _say(str(error))
        sys.exit(2)


if __name__ == "__main__":
    main()
