"""What a mock knows of its server. These models are format 1 of `mock.json`."""

import base64
import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PlainSerializer

from replay_mocks.codecs import jsonrpc, versioned
from replay_mocks.exchange import Headers, Model

FORMAT = 1


class MockError(Exception):
    """Bad input. The text says what is wrong and what to do about it."""


def _read_bytes(value: Any) -> Any:
    if isinstance(value, dict) and isinstance(value.get("base64"), str):
        return base64.b64decode(value["base64"], validate=True)
    return value


def _write_bytes(data: bytes) -> str | dict[str, str]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


# Text stays readable, so that the file can be reviewed before it is shared.
Bytes = Annotated[bytes, BeforeValidator(_read_bytes), PlainSerializer(_write_bytes)]


class Interim(Model):
    """A notification or a request that the server sent before its reply."""

    method: str
    params: dict[str, Any] = {}
    is_request: bool = False
    answer: dict[str, Any] | None = None
    """The client's `result` or `error`, under that key."""


class McpCall(Model):
    method: str
    params: dict[str, Any] = {}
    stateless: bool = False
    interim: tuple[Interim, ...] = ()
    outcome: dict[str, Any]
    """The server's `result` or `error`, under that key."""

    @property
    def result(self) -> dict[str, Any]:
        return jsonrpc.result(self.outcome)


class HttpCall(Model):
    method: str
    url: str
    request_headers: Headers = ()
    request_body: Bytes = b""
    status: int
    headers: Headers = ()
    chunks: tuple[Bytes, ...] = ()
    cut_off: bool = False


class MockData(Model):
    format: Literal[1]
    kind: Literal["mcp", "http"]
    server: str
    placeholder_prefix: str
    """What each redacted secret starts with."""
    mcp: tuple[McpCall, ...] = ()
    http: tuple[HttpCall, ...] = ()

    def text(self) -> str:
        return json.dumps(self.model_dump(exclude_defaults=True), indent=1) + "\n"

    def tools(self) -> dict[str, dict[str, Any]]:
        """The definition of each tool that was listed or called. An unlisted tool has only its name."""
        called = (call.params.get("name") for call in self.mcp if call.method == "tools/call")
        found = {
            name: {"name": name, "inputSchema": {"type": "object"}}
            for name in called
            if isinstance(name, str)
        }
        return found | {tool["name"]: tool for tool in self.listed("tools", "name")}

    def listed(self, family: str, key: str) -> list[dict[str, Any]]:
        pages = (call.result.get(family) for call in self.mcp if call.method == f"{family}/list")
        return [
            item
            for page in pages
            if isinstance(page, list)
            for item in page
            if isinstance(item, dict) and isinstance(item.get(key), str)
        ]


def load(path: Path) -> MockData:
    try:
        return versioned.load(
            path, MockData, FORMAT, noun="a mock's data",
            remedy="Make it again with `replay mock build`.",
            upgrade="Serve it with the code that was built with it.",
        )  # fmt: skip
    except versioned.FileError as error:
        raise MockError(str(error)) from None
