"""The HTTP headers in which a stateless MCP request repeats parts of its body."""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any

from replay_mocks.codecs import jsonrpc
from replay_mocks.codecs.jsonrpc import Message
from replay_mocks.exchange import Headers
from replay_mocks.mcp import protocol

VERSION = "mcp-protocol-version"
_NAMED_BY = {
    "tools/call": "name", "prompts/get": "name", "resources/read": "uri",
    "tasks/get": "taskId", "tasks/update": "taskId", "tasks/cancel": "taskId",
}  # fmt: skip
_WRAPPED = re.compile(r"=\?base64\?(.*)\?=")


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def encoded(value: Any) -> str:
    text = _text(value)
    if re.fullmatch(r"[ -~]*", text) and text == text.strip() and not _WRAPPED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="


def _says(sent: str, value: Any) -> bool:
    try:
        if wrapped := _WRAPPED.fullmatch(sent):
            sent = base64.b64decode(wrapped[1], validate=True).decode()
    except ValueError:
        return False
    if type(value) in (int, float):  # 42.0 stands for 42
        return re.sub(r"\.0+$", "", sent) == _text(value).removesuffix(".0")
    return sent == _text(value)


def _arguments(schema: Any, arguments: Any) -> Iterator[tuple[str, Any]]:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    for name, member in properties.items() if isinstance(properties, dict) else ():
        value = arguments.get(name) if isinstance(arguments, dict) else None
        if isinstance(member, dict) and (token := member.get("x-mcp-header")):
            yield f"mcp-param-{token}".lower(), None if isinstance(value, dict | list) else value
        yield from _arguments(member, value)


def _repeated(request: Message, tools: dict[str, dict[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Yields each header with its value in the body. None means that it must not be sent."""
    method, params = str(request.get("method")), jsonrpc.params(request)
    yield VERSION, protocol.stated_version(params)
    yield "mcp-method", method
    if method in _NAMED_BY:
        yield "mcp-name", params.get(_NAMED_BY[method])
    if method == "tools/call":
        schema = tools.get(str(params.get("name")), {}).get("inputSchema")
        yield from _arguments(schema, params.get("arguments"))


def for_request(request: Message, tools: dict[str, dict[str, Any]]) -> dict[str, str]:
    return {name: encoded(value) for name, value in _repeated(request, tools) if value is not None}


def mismatch(request: Message, tools: dict[str, dict[str, Any]], headers: Headers) -> str:
    """Says how the headers disagree with the request. Returns "" if they agree."""
    for name, value in _repeated(request, tools):
        sent = [text for key, text in headers if key.lower() == name]
        if value is None and sent:
            return f"The {name} header was sent, and the body has no such value."
        if value is not None and not (len(sent) == 1 and _says(sent[0], value)):
            return (
                f"The {name} header must be sent once, and say {encoded(value)} as the body does."
            )
    return ""
