"""MCP over standard input and output. `mcp/stdio.py` says how its lines become exchanges."""

import json
from typing import Any

from replay_mocks import hooks
from replay_mocks.codecs import jsonrpc
from replay_mocks.exchange import Body, Exchange, Request, Response
from replay_mocks.mcp import stdio
from replay_mocks.protocols.base import NO_TOOL, Operation, Path, Protocol


def _server(exchange: Exchange) -> str:
    return exchange.request.url.split("/")[2]


class McpStdio(Protocol):
    has_whole_messages = True

    def carries(self, request: Request) -> bool:
        return request.method == stdio.METHOD

    def subject(self, exchange: Exchange) -> str:
        return f"{stdio.METHOD} {exchange.request.url}"

    def called(self, exchange: Exchange) -> object:
        return jsonrpc.functions_called(exchange.request.body.read())

    def operation(self, exchange: Exchange) -> Operation:
        """Returns that of a line with no call. A tool's effect comes from its server's listing."""
        return NO_TOOL

    def has_failed(self, exchange: Exchange, response: Response) -> bool:
        return any("error" in message for message in jsonrpc.in_answer(response.body.read()))

    def miss(self, request: Request, message: str) -> Response:
        asked = filter(jsonrpc.is_request, jsonrpc.in_body(request.body.read()))
        errors = [jsonrpc.error(each["id"], jsonrpc.INVALID_PARAMS, message) for each in asked]
        lines = "".join(f"{json.dumps(error)}\n" for error in errors)
        return Response(status=200 if errors else 202, body=Body(lines.encode()))

    def describe(self, exchange: Exchange) -> dict[str, Any]:
        method = "(launch)" if self.server_launched_by(exchange) else "(text)"
        about = {"server": _server(exchange), "transport": "stdio", "method": method}
        return {"kind": "mcp", "mcp": about | hooks.document(exchange.request.body.read())}

    def cause_of_change(self, exchange: Exchange, path: Path = ()) -> str:
        return "server command changed" if self.server_launched_by(exchange) else ""

    def server_launched_by(self, exchange: Exchange) -> str:
        is_launch = exchange.request.url.split("/", 3)[3:] == [stdio.LAUNCH[1:]]
        return _server(exchange) if is_launch else ""
