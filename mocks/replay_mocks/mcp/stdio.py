"""A conversation over standard input and output, as exchanges.

Each line from the client is a request to `mcp://SERVER/METHOD`, and its answer is the lines that
the server wrote for it. The launch is an exchange too: its request is the command, and its answer
is whatever the server wrote that belongs to no call.
"""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import quote

from replay_mocks.codecs import jsonrpc

if TYPE_CHECKING:  # a child's first line would wait while the proxy loaded pydantic
    from replay_mocks.exchange import Exchange

SCHEME = "mcp"
METHOD = "STDIO"
LAUNCH = "/launch"

_FAMILIES = ("tools/", "resources/", "prompts/", "completion/", "logging/", "subscriptions/")
_METHODS = ("server/discover", "notifications/initialized")
_LAUNCHERS = re.compile(r"(python|node|pypy)[\d.]*|npx|uvx?|pipx|bunx?|deno|run|tool|env|(ba)?sh")


def is_mcp(message: jsonrpc.Message) -> bool:
    """Whether only an MCP client would send this. Language servers are initialized too."""
    method, params = message.get("method"), jsonrpc.params(message)
    if method == "initialize":
        return isinstance(params.get("protocolVersion"), str)
    return isinstance(method, str) and (method in _METHODS or method.startswith(_FAMILIES))


def is_stdio(exchange: "Exchange") -> bool:
    return exchange.request.method == METHOD


def target_of(line: bytes) -> str:
    messages = jsonrpc.in_body(line)
    if len(messages) != 1:
        return "/(batch)" if messages else "/(text)"
    target, name = messages[0].get("method", "(reply)"), jsonrpc.params(messages[0]).get("name")
    path = f"/{target}/{name}" if isinstance(name, str) else f"/{target}"
    return quote(path, safe="/()", errors="replace")


def server_name(command: Sequence[str]) -> str:
    """Names a server: `mcp-server-git` for `uvx mcp-server-git`, `shop` for `python tools/shop.py`."""
    words = [PurePosixPath(word).name for word in command if not word.startswith("-")]
    telling = (word for word in words if re.fullmatch(r"[\w.@-]+", word))
    name = next((word for word in telling if not _LAUNCHERS.fullmatch(word)), "server")
    return (
        re.sub(r"\.(py|[cm]?js|ts|sh)$|@.*|[^\w.-]", "", name, flags=re.ASCII).lower() or "server"
    )


class Router:
    """Tells which of the client's open calls each line from the server belongs to."""

    def __init__(self) -> None:
        self._calls: dict[str, int] = {}
        self._tokens: dict[str, int] = {}
        self._idle: set[int | None] = set()
        """Subscriptions and cancelled calls, which stay open although the server is done with them."""

    def asked(self, call: int, line: bytes) -> bool:
        """Returns whether the line needs an answer."""
        messages = jsonrpc.in_body(line)
        for message in messages:
            if message.get("method") == jsonrpc.LISTEN:
                self._idle.add(call)
            elif message.get("method") == "notifications/cancelled":
                self._idle.add(
                    self._calls.get(jsonrpc.key(jsonrpc.params(message).get("requestId")))
                )
        requests = list(filter(jsonrpc.is_request, messages))
        for request in requests:
            self._calls[jsonrpc.key(request["id"])] = call
            self._tokens[jsonrpc.key(jsonrpc.progress_token(request))] = call
        return bool(requests)

    def route(self, line: bytes) -> tuple[int | None, bool]:
        """The call, or None for the session; and whether the line ends that call."""
        messages = jsonrpc.listed(jsonrpc.split_line(line)[1])
        replies = [m for m in messages if jsonrpc.is_reply(m)]
        if replies:
            calls = [self._calls.pop(jsonrpc.key(reply["id"]), None) for reply in replies]
            return calls[0], calls[0] is not None and calls[0] not in self._calls.values()
        open_calls = list(self._calls.values())
        if not (messages and open_calls):
            return None, False
        params = jsonrpc.params(messages[0])
        token = params.get("progressToken")
        if token is not None and (call := self._tokens.get(jsonrpc.key(token))) in open_calls:
            return call, False
        # Even a subscription's news goes with a running call, to keep its place before the reply.
        if running := [call for call in open_calls if call not in self._idle]:
            return running[-1], False
        named = params.get("requestId", jsonrpc.subscription_of(params))
        return self._calls.get(jsonrpc.key(named), open_calls[-1]), False
