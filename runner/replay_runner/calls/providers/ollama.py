"""Ollama's own API: `/api/chat` and `/api/generate`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from replay_runner.base.loose_json import Object, located, mapping, objects, string, without
from replay_runner.calls.providers import parts, writing
from replay_runner.calls.providers.parts import Answer, Api, Content, Prompt
from replay_runner.calls.providers.shape import Message
from replay_runner.calls.providers.writing import Reply, RequestedTool

# Many web applications have these paths too, so a request may hold nothing but Ollama's fields.
_SETTINGS = {
    "model", "stream", "options", "format", "keep_alive", "think", "logprobs", "top_logprobs", "truncate",
    "shift",
}  # fmt: skip
_CHAT_FIELDS = _SETTINGS | {"messages", "tools"}
_GENERATE_FIELDS = _SETTINGS | {
    "prompt",
    "suffix",
    "system",
    "template",
    "context",
    "raw",
    "images",
}
_MESSAGE_FIELDS = {
    "role", "content", "thinking", "images", "tool_calls", "tool_name", "tool_call_id", "name",
}  # fmt: skip
_CREATED = "1970-01-01T00:00:00Z"


def _is_chat(body: Object) -> bool:
    if not (string(body.get("model")) and parts.has_turns(body) and body.keys() <= _CHAT_FIELDS):
        return False
    return all(message.keys() <= _MESSAGE_FIELDS for message in body["messages"])


def _is_generation(body: Object) -> bool:
    """With no prompt, the request only loads or unloads the model."""
    is_asking = string(body.get("model")) and string(body.get("prompt"))
    return bool(is_asking) and body.keys() <= _GENERATE_FIELDS


def _parameters(body: Object, *others: str) -> Object:
    return mapping(body.get("options")) | without(body, "model", "stream", "options", *others)


def _add_message(content: Content, message: Object) -> None:
    content.texts.append(string(message.get("content")))
    content.reasoning.append(string(message.get("thinking")))
    images: Any = message.get("images")
    for _ in images if isinstance(images, list) else ():
        content.attach("image")
    for call in objects(message.get("tool_calls")):
        function = mapping(call.get("function"))
        content.add_call(call.get("id"), function.get("name"), function.get("arguments") or {})


def _message(message: Object, path: str) -> Message:
    content = Content()
    if parts.role_of(message.get("role")) == "tool":
        name = message.get("tool_name") or message.get("name")
        content.add_result(message.get("tool_call_id"), name, string(message.get("content")))
    else:
        _add_message(content, message)
    return content.message(message.get("role"), path)


def _read_chat(body: Object) -> Prompt:
    declared = (mapping(tool.get("function")) for tool in objects(body.get("tools")))
    return Prompt(
        [_message(message, path) for path, message in located(body["messages"], "messages")],
        [parts.tool(function, function.get("parameters")) for function in declared],
        _parameters(body, "messages", "tools"),
    )


def _read_generation(body: Object) -> Prompt:
    system = string(body.get("system"))
    messages = [Message(role="system", text=system, path="system")] if system else []
    messages.append(_message({"content": body["prompt"], "images": body.get("images")}, "prompt"))
    return Prompt(messages, [], _parameters(body, "system", "prompt", "images"))


def _read_stream(chunks: list[Object]) -> Answer:
    answer = Answer()
    for chunk in chunks:
        answer.model = answer.model or string(chunk.get("model"))
        generated = {"content": chunk.get("response"), "thinking": chunk.get("thinking")}
        _add_message(answer, mapping(chunk.get("message")) or generated)
        if chunk.get("done") is True:
            answer.stop_reason, answer.closed = string(chunk.get("done_reason")), True
            answer.hit_limit = answer.stop_reason == "length"
            if "eval_count" in chunk:
                given, made = chunk.get("prompt_eval_count"), chunk["eval_count"]
                answer.usage = parts.usage([given], [made], None)
    return answer


def _read_answer(document: Object) -> Answer:
    answer = _read_stream([document])
    answer.hit_limit |= document.get("done") is False  # a stream that stopped after its first line
    return answer


def _write_call(call: RequestedTool) -> Object:
    named = {"id": call.id} if call.has_own_id else {}
    return {**named, "function": {"name": call.name, "arguments": call.arguments_object}}


def _chat_content(reply: Reply) -> Object:
    more = {"thinking": reply.call.reasoning, "tool_calls": list(map(_write_call, reply.calls))}
    message = {"role": "assistant", "content": reply.call.text}
    return {"message": message | {name: value for name, value in more.items() if value}}


def _generated_content(reply: Reply) -> Object:
    thinking = {"thinking": reply.call.reasoning} if reply.call.reasoning else {}
    return {"response": reply.call.text, **thinking}


def _ending(reply: Reply) -> Object:
    given, made = reply.tokens
    reason = reply.stop_reason(done="stop", tools="stop", limit="length", filtered="stop")
    return {
        "model": reply.model, "created_at": _CREATED, "done": True, "done_reason": reason,
        "prompt_eval_count": given, "eval_count": made,
    }  # fmt: skip


def _lines(reply: Reply, content: Object, nothing: Object) -> Iterator[Object]:
    yield {"model": reply.model, "created_at": _CREATED, **content, "done": False}
    yield nothing | _ending(reply)


CHAT = Api(
    provider="ollama",
    name="ollama_chat",
    path=re.compile(r"(?:^|/ollama)/api/chat$"),
    accepts=_is_chat,
    read_prompt=_read_chat,
    read_answer=_read_answer,
    read_stream=_read_stream,
    write_answer=lambda reply: _chat_content(reply) | _ending(reply),
    write_stream=lambda reply, _url: writing.as_json_lines(
        _lines(reply, _chat_content(reply), {"message": {"role": "assistant", "content": ""}})
    ),
    with_prompt=parts.with_system_message,
    history_key="messages",
    streams_unasked=True,
    otel_name="ollama",
)
GENERATE = replace(
    CHAT,
    name="ollama_generate",
    path=re.compile(r"(?:^|/ollama)/api/generate$"),
    accepts=_is_generation,
    read_prompt=_read_generation,
    write_answer=lambda reply: _generated_content(reply) | _ending(reply),
    write_stream=lambda reply, _url: writing.as_json_lines(
        _lines(reply, _generated_content(reply), {"response": ""})
    ),
    with_prompt=lambda body, prompt: body | {"system": prompt},
    history_key="prompt",
)
