"""What the decoders build a model call from, and the steps that they share."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any, Literal

from replay_mocks.exchange import Response
from replay_runner.base.loose_json import Object, as_text, integer, mapping, parse, string, total
from replay_runner.calls.providers.shape import (
    Attachment,
    Message,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
)
from replay_runner.calls.providers.writing import Reply

type Role = Literal["system", "developer", "user", "assistant", "tool"]

INSTRUCTING = ("system", "developer")
LINKS = ("previous_response_id", "previous_interaction_id")
"""The parameters that name the answer from which a provider is to go on."""
_FILTER_CODES = (
    "content_filter",
    "content_policy_violation",
    "image_content_policy_violation",
    "bio_policy",
    "misalignment_policy_violation",
)
_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "developer",
    "assistant": "assistant",
    "model": "assistant",
    "chatbot": "assistant",
    "tool": "tool",
    "function": "tool",
}
_role_field = itemgetter("role")


@dataclass
class Content:
    """The parts of one message or answer, gathered in order."""

    texts: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    tool_calls: list[ToolCall] = field(default_factory=list)
    tool_results: list[ToolResult] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)

    def add_call(self, call_id: Any, name: Any, arguments: Any, *, hosted: bool = False) -> None:
        call = ToolCall(id=string(call_id), name=string(name), arguments=arguments, hosted=hosted)
        self.tool_calls.append(call)

    def add_result(self, call_id: Any, name: Any, text: str, *, failed: bool = False) -> None:
        result = ToolResult(
            call_id=string(call_id), name=string(name), content=text, is_error=failed
        )
        self.tool_results.append(result)

    def attach(self, kind: str, media_type: Any = "", reference: Any = "") -> None:
        media_type, reference = string(media_type), string(reference)
        if inline := re.match(r"data:([^;,]*)", reference):
            media_type, reference = media_type or inline[1], ""
        self.attachments.append(Attachment(kind=kind, media_type=media_type, reference=reference))

    def message(self, wire_role: Any, path: str) -> Message:
        role = role_of(wire_role)
        # A model's parts break off mid-sentence, while a caller's are separate passages.
        text = ("" if role == "assistant" else "\n").join(filter(None, self.texts))
        if role == "user" and self.tool_results and not text:
            role = "tool"
        return Message(
            role=role,
            text=text,
            reasoning="".join(self.reasoning),
            tool_calls=tuple(self.tool_calls),
            tool_results=tuple(self.tool_results),
            attachments=tuple(self.attachments),
            path=path,
        )


@dataclass
class Prompt:
    messages: list[Message]
    tools: list[Tool]
    parameters: Object


@dataclass
class Answer(Content):
    model: str = ""
    usage: Usage | None = None
    stop_reason: str = ""
    refused: bool = False
    filtered: bool = False
    hit_limit: bool = False
    closed: bool = False
    """The provider said that the answer is over."""
    error: str = ""

    def is_blank(self) -> bool:
        has_content = any(self.texts) or any(self.reasoning) or self.tool_calls
        return not has_content and replace(self, texts=[], reasoning=[]) == Answer()


@dataclass(frozen=True)
class Api:
    """All that is particular to one model API. No part has a default, so none can be forgotten."""

    provider: str
    name: str
    path: re.Pattern[str]
    """Found in the percent-decoded path. It may capture `model`, and `stream` if streamed."""
    accepts: Callable[[Object], bool]
    """Strict, because a request taken for a model call is left out of the side effects."""
    read_prompt: Callable[[Object], Prompt]
    read_answer: Callable[[Object], Answer]
    read_stream: Callable[[list[Object]], Answer]
    write_answer: Callable[[Reply], Object]
    write_stream: Callable[[Reply, str], Response]
    """It is given the request's URL too."""
    with_prompt: Callable[[Object, str], Object]
    """Returns a request's body with another system prompt."""
    history_key: str
    """The field of a request that holds the conversation."""
    streams_unasked: bool
    """Whether an answer is streamed if the request does not say."""
    otel_name: str
    """The provider's name in OpenTelemetry's conventions."""


def without_instructions(messages: list[Any]) -> list[Any]:
    return [message for message in messages if mapping(message).get("role") not in INSTRUCTING]


def with_system_message(body: Object, prompt: str) -> Object:
    """Returns a request whose `messages` begin with this prompt, and hold no other."""
    roles = (mapping(message).get("role") for message in body["messages"])
    role = next((role for role in roles if role in INSTRUCTING), "system")
    rest = without_instructions(body["messages"])
    return body | {"messages": [{"role": role, "content": prompt}, *rest]}


def role_of(wire_role: Any) -> Role:
    return _ROLES.get(string(wire_role).lower(), "user")


def has_turns(body: Object) -> bool:
    """Whether `messages` is a conversation: not empty, and each message with a role."""
    messages = body.get("messages")
    if not isinstance(messages, list) or not messages:
        return False
    try:
        roles = set(map(_role_field, messages))
    except (TypeError, KeyError):
        return False
    return all(type(role) is str and role for role in roles)


def arguments(value: Any) -> Any:
    return parse(value, default=value) if isinstance(value, str) else value


def tool(declaration: Object, parameters: Any, fallback_name: Any = "") -> Tool:
    return Tool(
        name=string(declaration.get("name")) or string(fallback_name),
        description=string(declaration.get("description")),
        parameters=parameters,
    )


def usage(given: Sequence[Any], made: Sequence[Any], cached: Any, reasoning: Any = None) -> Usage:
    """Adds up the counts of input and of output tokens, which some APIs give in parts."""
    return Usage(
        input_tokens=total(*given),
        output_tokens=total(*made),
        cached_tokens=integer(cached),
        reasoning_tokens=integer(reasoning),
    )


def result_text(content: Any) -> str:
    """A tool's result as text: its text blocks where it has only those, or else its JSON."""
    if isinstance(content, list):
        texts = [mapping(block).get("text") for block in content]
        if all(isinstance(text, str) for text in texts):
            return "\n".join(map(string, texts))
    return as_text(content)


def error_text(error: Any) -> str:
    """An error object, or a bare message, as `kind: message`."""
    details = mapping(error)
    kinds = (string(details.get(key)) for key in ("code", "status", "type"))
    kind = next(filter(None, kinds), "")
    message = string(details.get("message") or details.get("Message"))
    return ": ".join(filter(None, (kind, message))) or as_text(error)


def is_filter_error(error: Any) -> bool:
    return mapping(error).get("code") in _FILTER_CODES
