"""What kind of call each exchange is, and whether two of them ask for the same."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import parse_qsl, urlsplit

from replay_mocks.codecs import jsonrpc
from replay_mocks.exchange import Exchange, Request, header
from replay_mocks.hooks import hook_of
from replay_mocks.mcp import calls as mcp
from replay_mocks.mcp import stdio
from replay_runner.compare.effects import READ_METHODS
from replay_runner.compare.ownership import Ownership
from replay_runner.compare.replies import inbound
from replay_runner.modelcalls.decode import is_model_call
from replay_runner.modelcalls.loose import mapping, parse, string
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from replay_runner.views.writes import is_key_name, is_question

type Kind = Literal["model", "http", "mcp", "tool", "approval", "other"]

# A switch, or a credential from the environment that has a key's name.
_NO_KEY = re.compile(r"(?i:true|false)|REPLAY_SECRET_(?![0-9a-f]{12}$)\w+")
_GRAPHQL_QUERY = re.compile(r"\s*(query\b[^{]*)?\{\s*[\w.]")
_REPEATABLE_METHODS = ("PUT", "DELETE")
_ID_IN_PATH = re.compile(r"[\w-]*\d[\w-]*")


@dataclass(frozen=True)
class Call:
    kind: Kind
    label: str
    is_write: bool = False
    is_idempotent: bool = False
    content: bytes = b""
    """A digest of what it asks for, without its idempotency key."""
    key: str = ""
    message: jsonrpc.Message | None = None
    definition: dict[str, Any] | None = None
    """That of an MCP tool."""
    may_only_read: bool = False
    """It counts as a write, though its path is one such as /search."""

    @property
    def url(self) -> str:
        return self.label.partition(" ")[2] if self.kind in ("http", "model") else ""

    @property
    def route(self) -> str:
        """What a retry keeps, though it may have a new id, query or host."""
        if not self.url:
            return self.label
        return f"{self.label.partition(' ')[0]} {_ID_IN_PATH.sub('#', urlsplit(self.url).path)}"


def _without_keys(value: Any, keys: list[str]) -> Any:
    if isinstance(value, list):
        return [_without_keys(item, keys) for item in value]
    if not isinstance(value, dict):
        return value
    named = (item for name, item in value.items() if is_key_name(name))
    keys += [str(item) for item in named if item and not _NO_KEY.fullmatch(str(item))]
    return {name: _without_keys(v, keys) for name, v in value.items() if not is_key_name(name)}


def _content(asked: Any) -> dict[str, Any]:
    keys: list[str] = []
    text = json.dumps(_without_keys(asked, keys), sort_keys=True)
    return {"content": hashlib.sha256(text.encode()).digest(), "key": " ".join(keys)}


class Calls:
    def __init__(self, recording: Trace, reads: Sequence[str] = ()) -> None:
        """`reads` are the paths and URLs to which, the user says, a POST only reads."""
        self._reads = [re.compile(".*".join(map(re.escape, read.split("*")))) for read in reads]
        self._rules, exchanges = recording.run.rules, recording.of_type(Http)
        self._tools = {
            name: tool for (_, name), tool in mcp.tools_offered(mcp.calls_in(exchanges)).items()
        }
        self._answered_elsewhere = set(map(mcp.endpoint_of, exchanges))
        ownership, callers = Ownership(recording), {e.step for e in inbound(recording)}
        self.exchanges = {
            e.step: e for e in ownership.exchanges if e.step not in ownership.spare | callers
        }
        """The agent's own."""

    def of(self, exchange: Exchange) -> Call:
        request = exchange.request
        if hook := hook_of(exchange):
            is_tool = hook.kind == "tool"
            kind: Kind = "tool" if is_tool else "approval" if hook.kind == "approval" else "other"
            label = f"{hook.kind} {hook.name}"
            return Call(kind, label, is_tool, **_content([label, hook.fields.get("arguments")]))
        label = f"{request.method} {request.url}"
        if self._rules.reason_to_skip(request.url):
            return Call("other", label)
        messages = jsonrpc.in_body(request.body.read())
        if (
            stdio.is_stdio(exchange)
            or mcp.has_mcp_headers(exchange)
            or any(map(stdio.is_mcp, messages))
        ):
            return self._of_mcp(exchange, messages, label)
        if is_model_call(request):
            return Call("model", label, content=request.body.digest)
        return self._of_http(exchange, label)

    def _of_mcp(self, exchange: Exchange, messages: list[jsonrpc.Message], label: str) -> Call:
        if len(messages) != 1 or not jsonrpc.is_request(messages[0]):
            calls_a_tool = any(message.get("method") == "tools/call" for message in messages)
            return Call("other", label, calls_a_tool, content=exchange.request.body.digest)
        method, params = messages[0]["method"], jsonrpc.params(messages[0])
        asked = {name: value for name, value in params.items() if name != "_meta"}
        is_tool = method == "tools/call"
        definition = self._tools.get(str(params.get("name")), {}) if is_tool else {}
        hints = definition.get("annotations")
        return Call(
            "other" if exchange.request.url in self._answered_elsewhere else "mcp",
            f"tool {params.get('name')}" if is_tool else f"MCP {method}",
            is_tool and not mcp.is_read_only(definition),
            isinstance(hints, dict) and hints.get("idempotentHint") is True,
            **_content([exchange.request.url, method, asked]),
            message=messages[0],
            definition=definition,
        )

    def _is_read(self, request: Request, body: Any) -> bool:
        """Never on a guess, which could hide a repeated write."""
        if request.method != "POST":
            return request.method in READ_METHODS
        places = request.url.partition("?")[0], urlsplit(request.url).path
        if any(read.fullmatch(place) for read in self._reads for place in places):
            return True
        query = string(mapping(body).get("query"))
        return bool(_GRAPHQL_QUERY.match(query)) and is_question(request)

    def _of_http(self, exchange: Exchange, label: str) -> Call:
        request, data = exchange.request, exchange.request.body.read()
        body = parse(data)
        if body is None and "x-www-form-urlencoded" in header(request.headers, "content-type"):
            body = [dict([pair]) for pair in parse_qsl(data.decode("latin-1"))]
        query = [dict([pair]) for pair in parse_qsl(urlsplit(request.url).query)]
        keys = {name.lower(): value for name, value in request.headers if is_key_name(name)}
        asked = [
            label.partition("?")[0],
            query,
            keys,
            request.body.digest.hex() if body is None else body,
        ]
        is_socket = bool(header(request.headers, "upgrade"))
        return Call(
            "other" if is_socket else "http",
            label,
            not self._is_read(request, body),
            request.method in _REPEATABLE_METHODS,
            **_content(asked),
            may_only_read=request.method == "POST" and is_question(request),
        )
