"""Starts the right server for a mock's data."""

import asyncio
from collections.abc import Callable

from replay_mocks.server import mcp_stdio
from replay_mocks.server.data import MockData, MockError
from replay_mocks.server.mcp_mock import McpMock
from replay_mocks.server.overrides import Overrides

LOOPBACK = "127.0.0.1"


def serve(
    data: MockData,
    overrides: Overrides,
    port: int | None,
    host: str | None,
    say: Callable[[str], None],
) -> None:
    """Serves a mock, on stdio if there is no port. Over HTTP, the first line of stdout is the URL."""
    if port is None:
        if data.kind == "http":
            raise MockError(f"{data.server} is an HTTP API, so it needs a port. Add --http PORT.")
        if host is not None:
            raise MockError("--host is for HTTP. Add --http PORT.")
        say(f"serving {data.server} on stdio")
        asyncio.run(mcp_stdio.serve(McpMock(data, overrides.mcp)))
        return

    from replay_mocks.server import http_mock, mcp_http, web

    handler: web.Handler
    if data.kind == "mcp":
        handler, path = mcp_http.McpEndpoint(McpMock(data, overrides.mcp)), "/mcp"
    else:
        handler, path = http_mock.HttpMock(data, overrides.http), ""
    with web.listen(host or LOOPBACK, port) as listener:
        address, port = listener.getsockname()[:2]
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}{path}"
        print(url, flush=True)
        say(f"serving {data.server} at {url}")
        asyncio.run(web.serve(handler, listener))
