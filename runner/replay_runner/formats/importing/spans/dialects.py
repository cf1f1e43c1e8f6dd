"""Rewrites the frameworks' own messages in the shapes of the providers' APIs."""

from typing import Any

from replay_runner.base.loose_json import Object, as_text, mapping, objects, string, without
from replay_runner.formats.importing.spans.span import NotUnderstood, unwrapped

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "function": "tool"}
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool", "function")
_CALL_BLOCKS = ("tool-call", "tool_call", "function_call", "tool_use")
_OTHER_NAMES = {"toolCalls": "tool_calls", "toolCallId": "tool_call_id"}


def _are_calls(content: Any) -> bool:
    items = objects(unwrapped(content)) if '"function"' in string(content) else []
    return bool(items) and all(item.keys() == {"id", "type", "function"} for item in items)


def bare_result(result: Any) -> Any:
    """Returns a tool's result without the object that Microsoft's Agent Framework puts around it."""
    fields = mapping(unwrapped(result))
    is_wrapped = fields.get("type") == "function_result" and fields.keys() >= {"call_id", "result"}
    return fields["result"] if is_wrapped else result


def unpacked(message: Object) -> Object:
    """Returns the message inside a choice, or inside a framework's own wrapping."""
    if "role" not in message and "parts" in (
        turn := mapping(message.get("content"))
    ):  # Google's ADK
        return turn | {"finish_reason": message.get("finish_reason")}
    if message.get("role") in ("assistant", "tool") and _are_calls(message.get("content")):  # Koog
        return message | {"role": "assistant", "content": "", "tool_calls": message["content"]}
    if message.get("type") == "constructor" and isinstance(message.get("id"), list):
        kind = string(message["id"][-1] if message["id"] else "")
        return {"type": kind} | mapping(message.get("kwargs"))
    if message.keys() == {"type", "data"}:
        return {"type": message["type"]} | mapping(message["data"])
    if (inner := mapping(unwrapped(message.get("message")))) and "role" not in message:
        reason = {"finish_reason": message.get("finish_reason")}
        inner = unpacked(inner)
        return ({} if "type" in inner else {"role": "assistant"}) | inner | reason
    return message


def role_of(message: Object) -> str:
    """Returns a message's role in the chat API's words, or "" if it states none."""
    kind = string(message.get("type")).lower().removesuffix("chunk").removesuffix("message")
    role = string(message.get("role")) or (kind if kind in _LANGCHAIN_TYPES else "")
    return _ROLES.get(role.lower(), role)


def chat_call(call: Any) -> Object:
    """Returns a tool call of the chat API, LangChain or Vercel's AI SDK as the first of these."""
    call = mapping(unwrapped(call))
    fields = mapping(unwrapped(call.get("function") or call.get("custom"))) or call
    if not (name := string(fields.get("name") or fields.get("toolName"))):
        raise NotUnderstood("a tool call with no name")
    given = next((fields[key] for key in ("arguments", "args", "input") if key in fields), None)
    call_id = call.get("toolCallId") or call.get("call_id") or call.get("id")
    return {"id": call_id, "function": {"name": name, "arguments": given}}


def _result_of(part: Object) -> Object:
    """Returns a `tool-result` part of Vercel's AI SDK as a tool's message."""
    output = part.get("output", part.get("result"))
    if mapping(output).keys() >= {"type", "value"}:
        output = output["value"]  # type: ignore[index]
    return {"role": "tool", "tool_call_id": part.get("toolCallId"), "content": as_text(output)}


def as_chat(message: Object, blocks: list[Object]) -> list[Object]:
    """Moves the calls and results among a message's `blocks` to where the chat API has them."""
    more = mapping(message.get("additional_kwargs"))
    message = {_OTHER_NAMES.get(key, key): value for key, value in message.items()}
    listed = unwrapped(message.get("tool_calls") or more.get("tool_calls")) or []
    if message.get("invalid_tool_calls"):
        listed = more.get("tool_calls")  # as the model wrote them
    if not isinstance(listed, list):
        raise NotUnderstood("tool calls that are not a list")
    # LangChain lists a call, and keeps the provider's block for it too.
    calls = listed or [block for block in blocks if block.get("type") in _CALL_BLOCKS]
    results = [_result_of(block) for block in blocks if block.get("type") == "tool-result"]
    rest = [
        {"type": "thinking", "thinking": block.get("text", block.get("reasoning"))}
        if block.get("type") == "reasoning"
        else block
        for block in blocks
        if block.get("type") not in (*_CALL_BLOCKS, "tool-result")
    ]
    if results and not (rest or calls):
        return results
    own = {
        "tool_calls": list(map(chat_call, calls)),
        "function_call": unwrapped(message.get("function_call") or more.get("function_call")),
        "content": rest
        if blocks or message.get("content") == []
        else as_text(message.get("content")),
    }
    return [*results, without(message, "type") | own]


def answered_id(message: Object) -> str:
    return string(message.get("tool_call_id") or message.get("toolCallId"))


def is_list_of_calls(value: Any) -> bool:
    """Whether an answer is only its tool calls, in the shape of Vercel's AI SDK or the chat API."""
    items = objects(value) if isinstance(value, list) else []
    return bool(items) and all(
        item.keys() >= {"toolCallId", "toolName"} or item.keys() >= {"id", "function"}
        for item in items
    )
