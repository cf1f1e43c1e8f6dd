"""Reads messages, tools and answers in whichever provider's or framework's shape a span has them."""

from collections.abc import Iterator
from typing import Any

from replay_runner.base.loose_json import Object, as_text, mapping, objects, string
from replay_runner.calls.providers import (
    anthropic_messages,
    bedrock_converse,
    gemini,
    openai_chat,
    openai_responses,
)
from replay_runner.calls.providers.parts import Answer, Content, arguments, result_text
from replay_runner.calls.providers.shape import Message, Tool, ToolCall, ToolResult
from replay_runner.formats.importing.spans.span import unwrapped

_LANGCHAIN_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}
_ANTHROPIC_BLOCKS = {"tool_use", "tool_result", "thinking", "image", "document"}
_RESPONSES_PARTS = {"input_text", "output_text", "input_image", "input_file"}


def _from_parts(message: Object) -> Message:
    """Reads a message in the GenAI conventions' own shape."""
    content = Content()
    for part in objects(message.get("parts")):
        kind, call_id = string(part.get("type")), string(part.get("id"))
        if kind == "tool_call":
            name, given = string(part.get("name")), arguments(part.get("arguments"))
            content.tool_calls.append(ToolCall(id=call_id, name=name, arguments=given))
        elif kind == "tool_call_response":
            result = result_text(part.get("response", part.get("result")))
            content.tool_results.append(ToolResult(call_id=call_id, content=result))
        elif kind in ("blob", "uri", "file"):
            modality = string(part.get("modality"))
            modality = modality if modality in ("image", "audio", "video") else "file"
            content.attach(modality, part.get("mime_type"), part.get("uri") or part.get("file_id"))
        else:
            texts = content.reasoning if kind in ("reasoning", "thinking") else content.texts
            texts.append(as_text(part.get("content", part.get("text"))))
    return content.message(message.get("role"), "")


def _with_blocks(content: Any) -> Any:
    """Returns content as text, or as the list of blocks that was flattened to JSON text."""
    blocks = unwrapped(content)
    known = {"text", "image_url", "input_audio", "file", *_ANTHROPIC_BLOCKS, *_RESPONSES_PARTS}
    is_blocks = isinstance(blocks, list) and all(
        string(mapping(b).get("type")) in known for b in blocks
    )
    if is_blocks and blocks:
        return blocks
    return as_text(content)


def _as_chat_call(call: Object) -> Object:
    if "function" in call:
        return call
    given = call.get("arguments", call.get("args"))
    return {"id": call.get("id"), "function": {"name": call.get("name"), "arguments": given}}


def _one(message: Object) -> list[Message]:
    kind, parts = string(message.get("type")), objects(message.get("parts"))
    if parts and all("type" in part for part in parts):
        return [_from_parts(message)]
    if parts:
        return gemini.API.read_prompt({"contents": [message]}).messages
    role = string(message.get("role")) or _LANGCHAIN_ROLES.get(kind, "")
    if not role:
        return openai_responses.API.read_prompt({"input": [message]}).messages if kind else []
    raw = objects(message.get("content")) if isinstance(message.get("content"), list) else []
    if raw and all(
        block.keys() & {"text", "toolUse", "toolResult"} and "type" not in block for block in raw
    ):
        return bedrock_converse.API.read_prompt({"messages": [message]}).messages
    content = _with_blocks(message.get("content"))
    calls = message.get("tool_calls") or mapping(message.get("additional_kwargs")).get("tool_calls")
    message = message | {
        "role": _LANGCHAIN_ROLES.get(role, role),
        "content": content,
        "tool_calls": [_as_chat_call(call) for call in objects(unwrapped(calls))],
    }
    kinds = {block["type"] for block in objects(content)}
    if kinds & _RESPONSES_PARTS:
        return openai_responses.API.read_prompt({"input": [message]}).messages
    is_anthropic = kinds & _ANTHROPIC_BLOCKS and not message["tool_calls"]
    api = anthropic_messages.API if is_anthropic else openai_chat.API
    return api.read_prompt({"messages": [message]}).messages


def messages(value: Any) -> list[Message] | None:
    """Returns the messages in a value, or None unless every item is a message."""
    value = unwrapped(value)
    if isinstance(value, str):
        return [Message(role="user", text=value)] if value else None
    read = [_one(mapping(item)) for item in (value if isinstance(value, list) else [value])]
    return [message for each in read for message in each] if read and all(read) else None


def system_prompt(value: Any) -> list[Message]:
    value = unwrapped(value)
    blocks = objects(mapping(value).get("parts", value))
    texts = [string(block.get("text", block.get("content"))) for block in blocks]
    text = "\n".join(filter(None, texts)) or as_text(value or None)
    return [Message(role="system", text=text)] if text else []


def _declared(entry: Object) -> Iterator[Tool]:
    if entry.keys() & {"functionDeclarations", "function_declarations"}:
        yield from gemini.API.read_prompt({"contents": [], "tools": [entry]}).tools
        return
    fields = mapping(entry.get("function") or entry.get("custom")) or entry
    yield Tool(
        name=string(fields.get("name") or entry.get("server_label") or entry.get("type")),
        description=string(fields.get("description")),
        parameters=unwrapped(fields.get("parameters", fields.get("input_schema"))),
    )


def tools(value: Any) -> list[Tool]:
    entries = unwrapped(value)
    entries = map(unwrapped, entries) if isinstance(entries, list) else ()
    return [tool for entry in entries for tool in _declared(mapping(entry))]


def answer(value: Any) -> Answer | None:
    """Reads an answer from a provider's whole response, the model's messages, or its bare text."""
    whole = unwrapped(value)
    document = mapping(whole)
    apis = {"choices": openai_chat.API, "output": openai_responses.API, "candidates": gemini.API}
    for key, api in apis.items():
        if objects(document.get(key)) and isinstance(document[key], list):
            return api.read_answer(document)
    if "stop_reason" in document:
        return anthropic_messages.API.read_answer(document)
    said = None if isinstance(whole, str) else messages(whole)
    if said is None or any(message.role != "assistant" for message in said):
        return Answer(texts=[as_text(value)]) if value else None  # a structured output, or prose
    reasons = (string(item.get("finish_reason")) for item in objects(whole))
    return Answer(
        texts=[message.text for message in said],
        reasoning=[message.reasoning for message in said],
        tool_calls=[call for message in said for call in message.tool_calls],
        stop_reason=next(filter(None, reasons), ""),
    )
