"""HTTP, with the WebSocket sessions and the MCP calls that it carries."""

from typing import Any

from replay_mocks import answers
from replay_mocks.codecs import jsonrpc
from replay_mocks.exchange import Exchange, Request, Response
from replay_mocks.mcp.calls import has_mcp_headers
from replay_mocks.protocols.base import NO_TOOL, Operation, Protocol


class Http(Protocol):
    def carries(self, request: Request) -> bool:
        return True

    def subject(self, exchange: Exchange) -> str:
        return f"{exchange.request.method} {exchange.request.url}"

    def called(self, exchange: Exchange) -> object:
        return jsonrpc.functions_called(exchange.request.body.read())

    def operation(self, exchange: Exchange) -> Operation | None:
        return NO_TOOL if has_mcp_headers(exchange) else None

    def has_failed(self, exchange: Exchange, response: Response) -> bool:
        return response.status >= 400

    def miss(self, request: Request, message: str) -> Response:
        return answers.miss(message, request.url)

    def describe(self, exchange: Exchange) -> dict[str, Any]:
        return {}
