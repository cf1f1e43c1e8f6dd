"""The rules of an override file, and which of them applies to a call."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from replay_mocks.codecs import jsonrpc
from replay_mocks.exchange import Body, Response
from replay_mocks.server.lookup import contains, tree

_LONGEST_DELAY = 86_400
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_!#$%&'*+.^`|~-]+$")]
HeaderValue = Annotated[str, Field(pattern=r"^([!-~]([ -~]*[!-~])?)?$")]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    def given(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) is not None]


class Rule(Table):
    text: str | None = None
    document: JsonValue = Field(None, alias="json")
    delay: float = Field(0, ge=0, le=_LONGEST_DELAY)
    times: int | None = Field(None, ge=1)


class RpcError(Table):
    code: int = jsonrpc.INTERNAL_ERROR
    message: str


class McpRule(Rule):
    tool: str | None = None
    prompt: str | None = None
    resource: str | None = None
    method: str | None = None
    arguments: dict[str, JsonValue] = {}
    tool_error: str | None = None
    result: dict[str, JsonValue] | None = None
    error: RpcError | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.given("tool", "prompt", "resource", "method")) != 1:
            raise ValueError("give exactly one of tool, prompt, resource and method")
        answers = self.given("text", "document", "tool_error", "result", "error")
        if len(answers) > 1:
            raise ValueError("give only one of text, json, tool_error, result and error")
        if not (answers or self.delay):
            raise ValueError(
                "it changes nothing. Add text, json, tool_error, result, error or delay"
            )
        if self.tool is None and self.given("document", "tool_error"):
            raise ValueError("json and tool_error are for a tool. Use result or error")
        if self.method is not None and self.text is not None:
            raise ValueError("text is for a tool, a prompt or a resource. Use result")
        if self.arguments and not self.given("tool", "prompt"):
            raise ValueError("only a tool or a prompt has arguments")
        if not isinstance(self.document, dict | None):
            raise ValueError("json must be a table, such as { total = 49 }")
        needed = "content" if self.tool else "messages" if self.prompt else "contents"
        is_whole = self.result is None or isinstance(self.result.get(needed), list)
        if self.method is None and not is_whole:
            raise ValueError(f"result is the whole MCP result, so it needs a list named {needed}")
        return self

    @property
    def target(self) -> tuple[str, dict[str, Any]]:
        """The method, and the parameter that names the tool, prompt or resource."""
        if self.tool is not None:
            return "tools/call", {"name": self.tool}
        if self.prompt is not None:
            return "prompts/get", {"name": self.prompt}
        if self.resource is not None:
            return "resources/read", {"uri": self.resource}
        return self.method or "", {}

    def fits(self, method: str, params: dict[str, Any]) -> bool:
        wanted, named = self.target
        part = named | ({"arguments": self.arguments} if self.arguments else {})
        return method == wanted and contains(tree(params), tree(part))

    def outcome(self, tool: dict[str, Any]) -> dict[str, Any] | None:
        """Returns the rule's answer, or None if the recorded one stands. `tool` is its definition."""
        if self.error:
            return {"error": self.error.model_dump()}
        result = self._result(tool)
        return None if result is None else {"result": result}

    def _result(self, tool: dict[str, Any]) -> dict[str, Any] | None:
        if self.tool_error is not None:
            return {"content": [_text(self.tool_error)], "isError": True}
        if self.document is not None:
            text = json.dumps(self.document, ensure_ascii=False)
            return {"content": [_text(text)], "structuredContent": self.document, "isError": False}
        if self.text is None:
            return self.result
        if self.prompt is not None:
            return {"messages": [{"role": "user", "content": _text(self.text)}]}
        if self.resource is not None:
            return {"contents": [{"uri": self.resource, "text": self.text}]}
        wrapped = {"structuredContent": {"result": self.text}} if wraps_text(tool) else {}
        return {"content": [_text(self.text)], **wrapped, "isError": False}


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def wraps_text(tool: dict[str, Any]) -> bool:
    """Whether a tool has the output schema that the Python SDK gives a tool that returns a string."""
    schema = {"properties": {"result": {"type": "string"}}, "required": ["result"]}
    return contains(tool.get("outputSchema"), schema)


class HttpRule(Rule):
    path: str
    method: str | None = None
    query: dict[str, str] = {}
    body: dict[str, JsonValue] = {}
    status: int | None = Field(None, ge=200, le=599)
    headers: dict[HeaderName, HeaderValue] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.given("text", "document")) > 1:
            raise ValueError("give only one of text and json")
        if self.status in (204, 304) and self.given("text", "document"):
            raise ValueError(f"status {self.status} has no body. Remove text or json")
        if self.headers and not self.has_answer:
            raise ValueError("headers belong to a new answer. Add status, text or json")
        if not (self.has_answer or self.delay):
            raise ValueError("it changes nothing. Add status, text, json or delay")
        return self

    @property
    def has_answer(self) -> bool:
        return bool(self.given("status", "text", "document"))

    def response(self) -> Response:
        kind, body = "text/plain; charset=utf-8", (self.text or "").encode()
        if self.document is not None:
            kind, body = "application/json", json.dumps(self.document).encode()
        headers = {"content-type": kind} | {k.lower(): v for k, v in self.headers.items()}
        headers.pop("transfer-encoding", None)
        headers["content-length"] = str(len(body))
        return Response(status=self.status or 200, headers=tuple(headers.items()), body=Body(body))

    def fits(self, request: dict[str, Any]) -> bool:
        part: dict[str, Any] = {"url": {"path": self.path, "query": self.query}}
        part |= {"method": self.method.upper()} if self.method else {}
        part |= {"body": tree(self.body)} if self.body else {}
        return contains(request, part)


class Overrides(Table):
    mcp: list[McpRule] = []
    http: list[HttpRule] = []


class Rules[R: Rule]:
    def __init__(self, rules: Sequence[R]) -> None:
        self._rules = rules
        self._uses: Counter[int] = Counter()

    def take(self, fits: Callable[[R], bool]) -> R | None:
        """The first rule that fits and is not used up."""
        for index, rule in enumerate(self._rules):
            if self._uses[index] != rule.times and fits(rule):
                self._uses[index] += 1
                return rule
        return None
