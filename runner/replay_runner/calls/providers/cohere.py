"""Version 2 of Cohere's chat API."""

import re
from typing import Any

from replay_runner.base.loose_json import (
    Object,
    as_text,
    integer,
    located,
    mapping,
    objects,
    string,
    without,
)
from replay_runner.calls.providers import parts, writing
from replay_runner.calls.providers.parts import Answer, Api, Content, Prompt
from replay_runner.calls.providers.shape import Message, Usage
from replay_runner.calls.providers.writing import Events, Reply


def _result_text(content: Any) -> str:
    blocks = objects(content) if isinstance(content, list) else []
    documents = [mapping(block["document"]).get("data") for block in blocks if "document" in block]
    if blocks and len(documents) == len(blocks):
        return "\n".join(map(as_text, documents))
    return parts.result_text(content)


def _add_message(content: Content, message: Object) -> None:
    content.reasoning.append(string(message.get("tool_plan")))
    content.texts.append(string(message.get("content")))
    for block in objects(message.get("content")):
        content.texts.append(string(block.get("text")))
        content.reasoning.append(string(block.get("thinking")))
        if image := mapping(block.get("image_url")):
            content.attach("image", reference=image.get("url"))
    for call in objects(message.get("tool_calls")):
        function = mapping(call.get("function"))
        given = parts.arguments(function.get("arguments") or {})
        content.add_call(call.get("id"), function.get("name"), given)


def _message(message: Object, path: str) -> Message:
    content = Content()
    if parts.role_of(message.get("role")) == "tool":
        content.add_result(message.get("tool_call_id"), "", _result_text(message.get("content")))
    else:
        _add_message(content, message)
    return content.message(message.get("role"), path)


def _read_prompt(body: Object) -> Prompt:
    declared = (mapping(tool.get("function")) for tool in objects(body.get("tools")))
    return Prompt(
        [_message(message, path) for path, message in located(body["messages"], "messages")],
        [parts.tool(function, function.get("parameters")) for function in declared],
        without(body, "model", "messages", "tools", "stream"),
    )


def _count(value: Any) -> int | None:
    """Cohere's schema has counts as floats."""
    return int(value) if isinstance(value, float) and value.is_integer() else integer(value)


def _usage(usage: Object) -> Usage | None:
    counts = mapping(usage.get("tokens") or usage.get("billed_units"))
    given, made = _count(counts.get("input_tokens")), _count(counts.get("output_tokens"))
    return parts.usage([given], [made], _count(usage.get("cached_tokens"))) if counts else None


def add_ending(answer: Answer, fields: Object, usage: Any) -> None:
    """Notes how an answer ended, which both versions of the API say alike."""
    answer.usage = _usage(mapping(usage))
    if reason := string(fields.get("finish_reason")):
        answer.stop_reason, answer.closed = reason, True
        answer.hit_limit, answer.filtered = reason == "MAX_TOKENS", reason == "ERROR_TOXIC"
    if reason in ("ERROR", "ERROR_LIMIT", "TIMEOUT"):
        answer.error = parts.error_text({"code": reason, "message": fields.get("error")})


def _read_answer(document: Object) -> Answer:
    answer = Answer()
    _add_message(answer, mapping(document.get("message")))
    add_ending(answer, document, document.get("usage"))
    return answer


def _read_stream(events: list[Object]) -> Answer:
    answer = Answer()
    calls: dict[int | None, list[Object]] = {}
    for event in events:
        delta = mapping(event.get("delta"))
        message = mapping(delta.get("message"))
        _add_message(answer, without(message, "tool_calls"))
        if piece := mapping(message.get("tool_calls")):
            calls.setdefault(integer(event.get("index")), []).append(piece)
        if event.get("type") == "message-end":
            add_ending(answer, delta, delta.get("usage"))
    for pieces in calls.values():
        functions = [mapping(piece.get("function")) for piece in pieces]
        text = "".join(string(function.get("arguments")) for function in functions)
        answer.add_call(pieces[0].get("id"), functions[0].get("name"), parts.arguments(text or {}))
    return answer


def write_usage(reply: Reply) -> Object:
    counts = dict(zip(("input_tokens", "output_tokens"), reply.tokens, strict=True))
    return {"billed_units": counts, "tokens": counts}


def _write_ending(reply: Reply) -> Object:
    reason = reply.stop_reason(
        done="COMPLETE", tools="TOOL_CALL", limit="MAX_TOKENS", filtered="ERROR"
    )
    return {"finish_reason": reason, "usage": write_usage(reply)}


def _write_blocks(reply: Reply) -> list[Object]:
    said = {"thinking": "" if reply.calls else reply.call.reasoning, "text": reply.call.text}
    blocks = [{"type": kind, kind: text} for kind, text in said.items() if text]
    return blocks or ([] if reply.calls else [{"type": "text", "text": ""}])


def _write_message(reply: Reply) -> Object:
    calls = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments_text}}
        for c in reply.calls
    ]  # fmt: skip
    fields = {
        "content": _write_blocks(reply),
        "tool_plan": reply.call.reasoning if calls else "",
        "tool_calls": calls,
    }
    return {"role": "assistant"} | {name: value for name, value in fields.items() if value}


def _write_events(reply: Reply) -> Events:
    def event(kind: str, index: int | None = None, **said: Any) -> tuple[str, Object]:
        place = {} if index is None else {"index": index}
        return kind, {"type": kind, **place, **({"delta": {"message": said}} if said else {})}

    message = _write_message(reply)
    name, start = event("message-start", role="assistant")
    yield name, start | {"id": reply.id}
    if "tool_plan" in message:
        yield event("tool-plan-delta", tool_plan=message["tool_plan"])
    for index, block in enumerate(message.get("content", ())):
        yield event("content-start", index, content=block | {block["type"]: ""})
        yield event("content-delta", index, content=without(block, "type"))
        yield event("content-end", index)
    for index, call in enumerate(message.get("tool_calls", ())):
        function = call["function"]
        opening = call | {"function": function | {"arguments": ""}}
        yield event("tool-call-start", index, tool_calls=opening)
        yield event("tool-call-delta", index, tool_calls={"function": without(function, "name")})
        yield event("tool-call-end", index)
    yield "message-end", {"type": "message-end", "delta": _write_ending(reply)}


API = Api(
    provider="cohere",
    name="cohere_v2",
    path=re.compile(r"/v2/chat$"),
    accepts=lambda body: bool(string(body.get("model"))) and parts.has_turns(body),
    read_prompt=_read_prompt,
    read_answer=_read_answer,
    read_stream=_read_stream,
    write_answer=lambda reply: (
        {"id": reply.id, "message": _write_message(reply)} | _write_ending(reply)
    ),
    write_stream=lambda reply, _url: writing.as_sse(_write_events(reply), says_done=True),
    with_prompt=parts.with_system_message,
    history_key="messages",
    streams_unasked=False,
    otel_name="cohere",
)
