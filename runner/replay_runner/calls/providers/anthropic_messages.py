"""Anthropic's Messages API, served directly, by Vertex AI or by Bedrock's InvokeModel."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from replay_mocks.exchange import Response
from replay_runner.base.loose_json import (
    Object,
    as_text,
    integer,
    located,
    mapping,
    objects,
    string,
    total,
    without,
)
from replay_runner.calls.providers import parts, writing
from replay_runner.calls.providers.parts import Answer, Api, Content, Prompt
from replay_runner.calls.providers.shape import Message
from replay_runner.calls.providers.writing import Events, Reply


def _accepts(body: Object) -> bool:
    return parts.has_turns(body) and bool(string(body.get("model")))


def _accepts_on_cloud(body: Object) -> bool:
    return parts.has_turns(body) and bool(string(body.get("anthropic_version")))


def _read_prompt(body: Object) -> Prompt:
    messages = [_message("system", body["system"], "system")] if body.get("system") else []
    for path, message in located(body["messages"], "messages"):
        messages.append(_message(message["role"], message.get("content"), path))
    tools = [
        parts.tool(tool, tool.get("input_schema"), tool.get("type"))
        for tool in objects(body.get("tools"))
    ]
    return Prompt(messages, tools, without(body, "model", "system", "messages", "tools", "stream"))


def _message(role: str, blocks: Any, path: str) -> Message:
    content = Content(texts=[string(blocks)])
    for block in objects(blocks):
        _add_block(content, block)
    return content.message(role, path)


def _add_block(content: Content, block: Object) -> None:
    kind = string(block.get("type"))
    if kind == "text":
        content.texts.append(string(block.get("text")))
    elif kind == "thinking":
        content.reasoning.append(string(block.get("thinking")))
    elif kind.endswith("tool_use"):
        is_hosted = kind != "tool_use"
        content.add_call(block.get("id"), block.get("name"), block.get("input"), hosted=is_hosted)
    elif kind.endswith("tool_result"):
        result = block.get("content")
        hosted_tool_failed = string(mapping(result).get("type")).endswith("_error")
        failed = bool(block.get("is_error")) or hosted_tool_failed
        content.add_result(block.get("tool_use_id"), "", parts.result_text(result), failed=failed)
    elif kind in ("image", "document", "container_upload"):
        source = mapping(block.get("source")) or block
        reference = source.get("url") or source.get("file_id")
        content.attach("image" if kind == "image" else "file", source.get("media_type"), reference)


def _read_answer(message: Object) -> Answer:
    reason = string(message.get("stop_reason"))
    answer = Answer(
        model=string(message.get("model")),
        stop_reason=reason,
        refused=reason == "refusal",
        filtered=message.get("amazon-bedrock-guardrailAction") == "INTERVENED",
        hit_limit=reason in ("max_tokens", "model_context_window_exceeded"),
        error=reason if reason == "schema_enforcement_failed" else "",
    )
    for block in objects(message.get("content")):
        _add_block(answer, block)
    if usage := mapping(message.get("usage")):
        # A compaction is paid for, and the totals leave it out.
        paid = (
            usage,
            *(i for i in objects(usage.get("iterations")) if i.get("type") == "compaction"),
        )
        cached = total(*(counts.get("cache_read_input_tokens") for counts in paid))
        given = [c.get(k) for c in paid for k in ("input_tokens", "cache_creation_input_tokens")]
        made = [counts.get("output_tokens") for counts in paid]
        thinking = mapping(usage.get("output_tokens_details")).get("thinking_tokens")
        answer.usage = parts.usage([*given, cached], made, cached, thinking)
    return answer


def _read_stream(events: list[Object]) -> Answer:
    message: Object = {}
    blocks: dict[int | None, Object] = {}
    deltas: dict[int | None, list[Object]] = defaultdict(list)
    for event in events:
        index = integer(event.get("index"))
        match event.get("type"):
            case "message_start":
                message.update(mapping(event.get("message")))
            case "content_block_start":
                blocks[index] = mapping(event.get("content_block"))
            case "content_block_delta":
                deltas[index].append(mapping(event.get("delta")))
            case "content_block_stop" if event.get("incomplete"):
                # It is withdrawn from the answer, and the next block may take its index.
                blocks.pop(index, None)
                deltas.pop(index, None)
            case "message_delta":
                message.update(mapping(event.get("delta")))
                counts = {k: v for k, v in mapping(event.get("usage")).items() if v is not None}
                message["usage"] = mapping(message.get("usage")) | counts
    streamed = [_with_deltas(block, deltas[index]) for index, block in blocks.items()]
    answer = _read_answer({**message, "content": objects(message.get("content")) + streamed})
    answer.closed = any(event.get("type") == "message_stop" for event in events)
    answer.filtered = any(e.get("amazon-bedrock-guardrailAction") == "INTERVENED" for e in events)
    return answer


def _with_deltas(block: Object, deltas: list[Object]) -> Object:
    def joined(key: str) -> str:
        return "".join(string(piece.get(key)) for piece in (block, *deltas))

    arguments = joined("partial_json")
    return {
        **block,
        "text": joined("text"),
        "thinking": joined("thinking"),
        "input": parts.arguments(arguments) if arguments else block.get("input"),
    }


def _write_blocks(reply: Reply) -> Iterator[Object]:
    if reply.call.reasoning:
        yield {"type": "thinking", "thinking": reply.call.reasoning, "signature": ""}
    if reply.call.text:
        yield {"type": "text", "text": reply.call.text}
    for call in reply.calls:
        yield {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments_object}


def _write_answer(reply: Reply) -> Object:
    given, made = reply.tokens
    reason = reply.stop_reason(
        done="end_turn", tools="tool_use", limit="max_tokens", filtered="refusal"
    )
    return {
        "id": reply.id, "type": "message", "role": "assistant", "model": reply.model,
        "content": list(_write_blocks(reply)), "stop_sequence": None,
        "stop_reason": "refusal" if reply.call.refused else reason,
        "usage": {"input_tokens": given, "output_tokens": made},
    }  # fmt: skip


def _event(name: str, **fields: object) -> tuple[str, Object]:
    return name, {"type": name, **fields}


def _write_events(reply: Reply) -> Events:
    whole = _write_answer(reply)
    yield _event("message_start", message=whole | {"content": [], "stop_reason": None})
    for index, block in enumerate(whole["content"]):
        if (kind := block["type"]) == "tool_use":
            start = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": as_text(block["input"])}
        else:
            start, delta = block | {kind: ""}, {"type": f"{kind}_delta", kind: block[kind]}
        yield _event("content_block_start", index=index, content_block=start)
        yield _event("content_block_delta", index=index, delta=delta)
        yield _event("content_block_stop", index=index)
    stop = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield _event("message_delta", delta=stop, usage=whole["usage"])
    yield _event("message_stop")


def _write_stream_on_bedrock(reply: Reply, _url: str) -> Response:
    encoded = (base64.b64encode(writing.to_json(event)) for _, event in _write_events(reply))
    return writing.as_aws_frames(("chunk", {"bytes": text.decode()}) for text in encoded)


API = Api(
    provider="anthropic",
    name="messages",
    path=re.compile(r"/v1/messages$"),
    accepts=_accepts,
    read_prompt=_read_prompt,
    read_answer=_read_answer,
    read_stream=_read_stream,
    write_answer=_write_answer,
    write_stream=lambda reply, _url: writing.as_sse(_write_events(reply)),
    with_prompt=lambda body, prompt: body | {"system": prompt},
    history_key="messages",
    streams_unasked=False,
    otel_name="anthropic",
)
ON_VERTEX = replace(
    API,
    path=re.compile(
        r"/models/(?!count-tokens:)(?P<model>[^/]+):(?:rawPredict|(?P<stream>streamRawPredict))$"
    ),
    accepts=_accepts_on_cloud,
)
ON_BEDROCK = replace(
    API,
    path=re.compile(r"/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?$"),
    write_stream=_write_stream_on_bedrock,
    accepts=_accepts_on_cloud,
)
