"""Reads messages, tools and answers in whichever provider's or framework's shape a span has them.

A reader returns all that a value says, or raises `NotUnderstood`. It never passes over a part.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from pydantic.alias_generators import to_camel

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
from replay_runner.formats.importing.spans import dialects
from replay_runner.formats.importing.spans.span import NotUnderstood, SeveralChoices, unwrapped

_ROLES = ("system", "developer", "user", "assistant", "tool")
_CHAT_BLOCKS = {"text", "refusal", "thinking", "image_url", "input_audio", "file"}
_ANTHROPIC_BLOCKS = {"tool_result", "redacted_thinking", "image", "document"}
_RESPONSES_PARTS = {"input_text", "output_text", "input_image", "input_file"}
_FRAMEWORK_BLOCKS = {
    "tool_use",
    "tool_call",
    "function_call",
    "tool-call",
    "tool-result",
    "reasoning",
}
_BLOCKS = _CHAT_BLOCKS | _ANTHROPIC_BLOCKS | _RESPONSES_PARTS | _FRAMEWORK_BLOCKS
_BEDROCK_BLOCKS = {"text", "toolUse", "toolResult", "reasoningContent", "image", "cachePoint"}
_GEMINI_PARTS = {
    "text", "thought", "thoughtSignature", "functionCall", "functionResponse", "inlineData", "fileData",
    "executableCode", "codeExecutionResult",
}  # fmt: skip
_READ_FIELDS = {
    "role", "type", "content", "parts", "name", "tool_calls", "toolCalls", "tool_call_id", "toolCallId",
    "function_call", "refusal", "reasoning", "reasoning_content", "audio", "additional_kwargs",
    "invalid_tool_calls", "finish_reason",
}  # fmt: skip
# These are about a message, and are not what it says.
_OTHER_FIELDS = {
    "id", "index", "status", "phase", "model", "usage", "annotations", "artifact", "cache_control",
    "usage_metadata", "response_metadata", "tool_call_chunks", "chunk_position", "providerOptions",
    "provider_specific_fields", "reasoning_details", "thinking_blocks", "parsed", "stop_reason",
    "event.name", "gen_ai.system", "gen_ai.provider.name", "gen_ai.message.index",
}  # fmt: skip
_SCHEMA_FIELDS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")
# A conversation joined into one text, an object as Python prints it, or JSON that was cut off.
_PRINTED = re.compile(
    r"""(?i:system|developer|user|human|assistant): |None$|\[object Object]|<[\w.]+ object at """
    r"""|\[?(?:[A-Z]\w+\()?\w+=['"\[<]|\[*\{\s*['"]|\[['"]"""
)


def check_names(what: str, names: Iterable[str]) -> None:
    if unknown := min(names, default=None):
        raise NotUnderstood(f"{what} `{unknown[:40]}`")


def filled(fields: Object) -> set[str]:
    """Returns the names of the fields that hold something."""
    return {name for name, value in fields.items() if value}


def _from_parts(role: str, parts: list[Object]) -> Message:
    """Reads a message in the GenAI conventions' own shape."""
    content = Content()
    for part in parts:
        kind, call_id = string(part.get("type")), string(part.get("id"))
        if kind == "tool_call":
            name, given = string(part.get("name")), arguments(part.get("arguments"))
            content.tool_calls.append(ToolCall(id=call_id, name=name, arguments=given))
        elif kind == "tool_call_response":
            result = result_text(dialects.bare_result(part.get("response", part.get("result"))))
            content.tool_results.append(ToolResult(call_id=call_id, content=result))
        elif kind in ("blob", "uri", "file"):
            modality = string(part.get("modality"))
            modality = modality if modality in ("image", "audio", "video") else "file"
            content.attach(modality, part.get("mime_type"), part.get("uri") or part.get("file_id"))
        elif kind in ("reasoning", "thinking"):
            content.reasoning.append(as_text(part.get("content", part.get("text"))))
        elif kind == "Microsoft.Extensions.AI.TextReasoningContent":
            content.reasoning.append(string(mapping(part.get("content")).get("text")))
        elif kind == "text" and part.keys() & {"content", "text"}:
            content.texts.append(as_text(part.get("content", part.get("text"))))
        else:
            raise NotUnderstood(f"a part of type `{kind[:40]}`")
    return content.message(role, "")


def _blocks(content: Any, role: str) -> list[Object]:
    """Returns the content's blocks, which may have been flattened to JSON text; none if it is text."""
    blocks = unwrapped(content)
    if not isinstance(blocks, list):
        return []
    kinds = {string(mapping(block).get("type")) for block in blocks}
    is_data = isinstance(content, str) or role == "tool"
    if is_data and not kinds <= _BLOCKS:
        return []
    check_names("a block of type", {kind or "none" for kind in kinds} - _BLOCKS)
    if any(block["type"] == "text" and "text" not in block for block in blocks):
        raise NotUnderstood("a text block with no text")
    return blocks


def _from_chat(message: Object) -> Message:
    """Reads a message whose tool calls are the chat API's, and whose blocks may be another's."""
    kinds = {block["type"] for block in objects(message["content"])}
    (as_chat,) = openai_chat.API.read_prompt({"messages": [message]}).messages
    if kinds & _RESPONSES_PARTS:
        (read,) = openai_responses.API.read_prompt({"input": [message]}).messages
    elif kinds & _ANTHROPIC_BLOCKS:
        (read,) = anthropic_messages.API.read_prompt({"messages": [message]}).messages
    else:
        return as_chat
    return read.model_copy(update={"tool_calls": as_chat.tool_calls})


def _without_role(item: Object) -> list[Message]:
    kind = string(item.get("type"))
    if kind == "reasoning" or kind.endswith(("_call", "_call_output")):
        return openai_responses.API.read_prompt({"input": [item]}).messages
    fields = ", ".join(f"`{name[:40]}`" for name in list(item)[:3])
    raise NotUnderstood(f"an object with {fields or 'no fields'} and no role")


def _one(message: Object) -> list[Message]:
    role, parts = dialects.role_of(message), objects(unwrapped(message.get("parts")))
    if not (role or parts):
        return _without_role(message)
    check_names("the role", {role.lower() or "user"} - set(_ROLES))
    check_names("a message's field", filled(message) - _READ_FIELDS - _OTHER_FIELDS)
    if parts:
        check_names("beside its parts the field", filled(message) & {"tool_calls", "toolCalls"})
    if parts and all("type" in part for part in parts):
        return [_from_parts(role, parts)]
    if parts:
        check_names("a part with", {to_camel(k) for p in parts for k in filled(p)} - _GEMINI_PARTS)
        return gemini.API.read_prompt({"contents": [{"role": role, "parts": parts}]}).messages
    message, content = message | {"role": role.lower()}, message.get("content")
    raw = objects(content) if isinstance(content, list) and role != "tool" else []
    if raw and all(block and block.keys() <= _BEDROCK_BLOCKS for block in raw):
        return bedrock_converse.API.read_prompt({"messages": [message]}).messages
    return list(map(_from_chat, dialects.as_chat(message, _blocks(content, role))))


def plain_prompt(text: str) -> list[Message]:
    if _PRINTED.match(text.lstrip()):
        raise NotUnderstood("messages that were printed as text, or cut off")
    return [Message(role="user", text=text)]


def messages(value: Any) -> list[Message] | None:
    """Returns the messages in a value, or None if it is empty."""
    if not (value := unwrapped(value)):
        return None
    if isinstance(value, str):
        return plain_prompt(value)
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
        value = value[0]  # LangChain's batch of one
    read: list[Message] = []
    unanswered: list[ToolCall] = []
    for item in map(unwrapped, value if isinstance(value, list) else [value]):
        if not isinstance(item, dict):
            raise NotUnderstood("a message that is no object")
        item = dialects.unpacked(item)
        if item.get("event.name") == "gen_ai.tool.message":
            item = {"tool_call_id": item.get("id")} | item
        # Langfuse's handler for LangChain.js gives a result its tool's name as the role, and no id.
        named = (call for call in unanswered if call.name == item.get("role") not in _ROLES)
        if call := next(named, None):
            item = {"tool_call_id": call.id} | item | {"role": "tool"}
        elif item.get("role") == "tool" and len(unanswered) == 1 and "parts" not in item:
            item = item | {"tool_call_id": dialects.answered_id(item) or unanswered[0].id}
        for message in _one(item):
            answered = {result.call_id for result in message.tool_results}
            unanswered = [*message.tool_calls] or [c for c in unanswered if c.id not in answered]
            read.append(message)
    return read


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
        parameters=unwrapped(next(filter(None, map(fields.get, _SCHEMA_FIELDS)), None)),
    )


def tools(value: Any) -> list[Tool]:
    entries = unwrapped(value)
    entries = map(unwrapped, entries) if isinstance(entries, list) else ()
    return [tool for entry in entries for tool in _declared(mapping(entry))]


def _of_response(document: Object) -> Answer | None:
    """Reads a provider's whole response."""
    if len(objects(document.get("choices") or document.get("candidates"))) > 1:
        raise SeveralChoices
    if choices := objects(document.get("choices")):
        if not (message := mapping(choices[0].get("message"))):
            raise NotUnderstood("a choice with no message")
        # A provider's text is the model's own, however much it looks like blocks.
        has_text = isinstance(message.get("content"), str)
        said = _of_messages({"role": "assistant"} | message | ({"content": ""} if has_text else {}))
        return replace(openai_chat.API.read_answer(document), tool_calls=said.tool_calls)
    if isinstance(items := document.get("output"), list) and "id" in document:
        messages(items)
        return openai_responses.API.read_answer(document)
    if "stopReason" in document and "output" in document:
        return bedrock_converse.API.read_answer(document)
    if candidates := objects(document.get("candidates")):
        turn = mapping(candidates[0].get("content")) | {"role": "model"}
        reason = candidates[0].get("finishReason", candidates[0].get("finish_reason"))
        return _of_messages([turn | {"finish_reason": "max_tokens" if reason == 2 else reason}])
    if "stop_reason" in document and isinstance(document.get("content"), list):
        _blocks(document["content"], "assistant")
        return anthropic_messages.API.read_answer(document)
    return None


def _of_messages(value: Any) -> Answer:
    said = messages(value) or []
    check_names("an answer from", {message.role for message in said} - {"assistant"})
    # Koog reports each tool call of one answer as a choice, so only texts tell.
    if sum(bool(message.text) for message in said) > 1:
        raise SeveralChoices
    reasons = (string(dialects.unpacked(item).get("finish_reason")) for item in objects(value))
    return Answer(
        texts=[message.text for message in said],
        reasoning=[message.reasoning for message in said],
        tool_calls=[call for message in said for call in message.tool_calls],
        stop_reason=next(filter(None, reasons), ""),
    )


def answer(value: Any) -> Answer:
    """Reads an answer from a provider's whole response, the model's messages, or its bare text."""
    whole = unwrapped(value)
    if isinstance(whole, str):
        if _PRINTED.match(whole.lstrip()):
            raise NotUnderstood("an answer that was printed as text, or cut off")
        return Answer(texts=[whole])
    if dialects.is_list_of_calls(whole):
        return _of_messages({"role": "assistant", "tool_calls": whole})
    if generations := mapping(whole).get("generations"):  # LangChain's, for each prompt of a batch
        if not isinstance(generations, list) or len(generations) > 1:
            raise NotUnderstood("the answers to a batch of prompts")
        if len(objects(generations[0])) > 1:
            raise SeveralChoices
        first = next(iter(objects(generations[0])), {})
        if "message" not in first:
            return Answer(texts=[string(first.get("text"))])
        about = mapping(first.get("generation_info") or first.get("generationInfo"))
        return _of_messages(first | {"finish_reason": about.get("finish_reason")})
    return _of_response(mapping(whole)) or _of_messages(whole)
