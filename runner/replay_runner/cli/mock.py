"""`replay mock serve` and `replay mock build`"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from replay_runner.base.errors import InputError
from replay_runner.cli.common import PORT, file_option, open_store, say

if TYPE_CHECKING:
    from replay_mocks.server.data import MockData

_traces_argument = click.argument("trace_ids", metavar="ID...", nargs=-1, required=True)
_server_option = click.option(
    "--server", metavar="NAME", help="The MCP server or HTTP host, where there are several."
)
_overrides_option = file_option(
    "--overrides", help="A TOML file that changes answers, or adds errors and delays."
)


@contextmanager
def _recorded(trace_ids: tuple[str, ...], server: str | None) -> Iterator["MockData"]:
    from replay_mocks.server.data import MockError
    from replay_runner.workflows.mock_builder.extract import mock_of

    store = open_store()
    traces = [store.open(name) for name in dict.fromkeys(map(store.resolve, trace_ids))]
    try:
        yield mock_of(traces, server, say)
    except MockError as error:
        raise InputError(str(error)) from None


@click.group()
def mock() -> None:
    """Stand in for a recorded MCP server or HTTP API."""


@mock.command()
@_traces_argument
@_server_option
@click.option(
    "--http",
    "port",
    type=PORT,
    metavar="PORT",
    help="Serve HTTP instead of stdio, and print the URL. 0 picks a free port.",
)
@click.option("--host", metavar="ADDRESS", help="Listen here instead of on 127.0.0.1.")
@_overrides_option
def serve(
    trace_ids: tuple[str, ...],
    server: str | None,
    port: int | None,
    host: str | None,
    overrides: Path | None,
) -> None:
    """Answer calls, in any order, as the traces recorded them."""
    from replay_mocks.server import override_file
    from replay_mocks.server.serve import serve as serve_mock

    with _recorded(trace_ids, server) as data:
        serve_mock(data, override_file.load(overrides, data), port, host, say)


@mock.command()
@_traces_argument
@_server_option
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="Where the build folder goes. The default is mocks/SERVER in the store.",
)
@click.option("--tag", metavar="NAME", help="The image's name. The default is replay-mock-SERVER.")
@click.option(
    "--base-image",
    metavar="IMAGE",
    default="python:3.13-slim",
    show_default=True,
    help="An image with sh and Python 3.13 or later.",
)
@_overrides_option
def build(
    trace_ids: tuple[str, ...],
    server: str | None,
    output: Path | None,
    tag: str | None,
    base_image: str,
    overrides: Path | None,
) -> None:
    """Make a container image and a Compose file of a mock, and print the image's name.

    The container serves HTTP on port 8000, and needs no runner.
    """
    from replay_runner.workflows.mock_builder import folder, image

    with _recorded(trace_ids, server) as data:
        name = folder.short_name(data.server)
        if output is None:
            output = open_store().root / "mocks" / name
            output.parent.mkdir(mode=0o700, exist_ok=True)
        tag = f"replay-mock-{name}" if tag is None else tag
        has_overrides = folder.write(data, output, tag, base_image, overrides)
    rules = ", with the rules in its overrides.toml" if has_overrides else ""
    say(f"wrote the mock of {data.server} to {output}{rules}")
    image.build(output, tag, base_image)
    say(f"built it. `docker compose -f {output / 'compose.yaml'} up` serves it on 127.0.0.1:8000.")
    click.echo(tag)


COMMANDS = (mock,)
