"""The one form in which a model call is stored and compared when its wire is not known.

It is a request to OpenAI's chat API, so that every reader of traces can decode it.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from replay_mocks.exchange import Body, Request
from replay_runner.base.loose_json import Object, as_text, parse
from replay_runner.calls.providers.shape import Message, Tool, ToolCall, ToolResult

URL = "https://model.replay.invalid/v1/chat/completions"

_SPELLINGS = {
    "temperature": (),
    "top_p": ("topP", "p"),
    "top_k": ("topK", "k"),
    "max_tokens": (
        "max_completion_tokens",
        "max_output_tokens",
        "maxOutputTokens",
        "maxTokens",
        "num_predict",
    ),
    "stop": ("stop_sequences", "stopSequences"),
    "seed": (),
    "frequency_penalty": ("frequencyPenalty",),
    "presence_penalty": ("presencePenalty",),
}
SAMPLING = tuple(_SPELLINGS)
_NAMES = {spelling: name for name, others in _SPELLINGS.items() for spelling in (name, *others)}
_OF_THE_WIRE = ("stream", "stream_options", "anthropic_version")


def parameters(given: Mapping[str, Any]) -> Object:
    """Returns the parameters under one name each, whichever API they were meant for."""
    named = {
        _NAMES.get(key, key): value
        for key, value in given.items()
        if value is not None and key not in _OF_THE_WIRE
    }
    if isinstance(named.get("stop"), str):
        named["stop"] = [named["stop"]]
    return named


def _by_value(value: Any) -> str:
    """Returns JSON in one spelling, since instrumentation rewrites it and loses its spacing and order."""
    if isinstance(value, str):
        parsed = parse(value) if value.lstrip()[:1] in ("{", "[") else None
        if parsed is None:
            return value
        value = parsed
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


class _CallNames:
    """Names tool calls, and gives each result its call's name. Some APIs have no ids for calls."""

    def __init__(self, *, keep_ids: bool) -> None:
        self._keep_ids = keep_ids
        self._count = 0
        self._unanswered: list[tuple[ToolCall, str]] = []

    def of_call(self, call: ToolCall) -> str:
        self._count += 1
        name = call.id if self._keep_ids and call.id else f"call {self._count}"
        self._unanswered.append((call, name))
        return name

    def of_result(self, result: ToolResult) -> str:
        for index, (call, name) in enumerate(self._unanswered):
            if call.id == result.call_id and (call.id or result.name in ("", call.name)):
                del self._unanswered[index]
                return name
        return result.call_id


def _turns(message: Message, names: _CallNames) -> Iterator[Object]:
    for result in message.tool_results:
        content = _by_value(result.content)
        yield {"role": "tool", "tool_call_id": names.of_result(result), "content": content}
    if message.tool_results and not (message.text or message.attachments or message.tool_calls):
        return
    turn: Object = {"role": message.role, "content": message.text}
    if message.attachments:
        turn["content"] = [{"type": "text", "text": message.text}] + [
            {"type": "file", "file": {"filename": item.reference}}
            if item.kind == "file"
            else {"type": f"{item.kind}_url", f"{item.kind}_url": {"url": item.reference}}
            for item in message.attachments
        ]
    if message.tool_calls:
        turn["tool_calls"] = [
            {
                "id": names.of_call(call),
                "type": "function",
                "function": {"name": call.name, "arguments": _by_value(call.arguments or {})},
            }
            for call in message.tool_calls
        ]
    if message.role != "assistant" or turn["content"] or message.tool_calls:
        yield turn


def turns(messages: Sequence[Message], *, keep_ids: bool) -> list[Object]:
    """Returns the messages as turns, joining the items into which the Responses API splits an answer."""
    names = _CallNames(keep_ids=keep_ids)
    joined: list[Object] = []
    for turn in (turn for message in messages for turn in _turns(message, names)):
        last = joined[-1] if joined else {}
        if turn["role"] == last.get("role") == "assistant" and not turn["content"]:
            last["tool_calls"] = [*last.get("tool_calls", ()), *turn["tool_calls"]]
        else:
            joined.append(turn)
    return joined


def declarations(tools: Sequence[Tool]) -> list[Object]:
    return [
        {
            "type": "function",
            "function": {"name": t.name, "description": t.description, "parameters": t.parameters},
        }
        for t in tools
    ]


def request(fields: Object) -> Request:
    headers = (("content-type", "application/json"),)
    return Request(method="POST", url=URL, headers=headers, body=Body(as_text(fields).encode()))
