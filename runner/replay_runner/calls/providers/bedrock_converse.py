"""Amazon Bedrock's Converse and ConverseStream."""

import re
from collections import defaultdict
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
from replay_runner.calls.providers.shape import Message
from replay_runner.calls.providers.writing import Events, Reply

_MEDIA_KINDS = {"image": "image", "audio": "audio", "video": "video", "document": "file"}


def _accepts(body: Object) -> bool:
    # A managed prompt brings its own messages.
    return parts.has_turns(body) or bool(mapping(body.get("promptVariables")))


def _read_prompt(body: Object) -> Prompt:
    messages = [_message("system", body["system"], "system")] if body.get("system") else []
    for path, message in located(body.get("messages"), "messages"):
        messages.append(_message(message.get("role"), message.get("content"), path))
    tool_config = mapping(body.get("toolConfig"))
    tools = [
        parts.tool(spec, mapping(spec.get("inputSchema")).get("json"))
        for entry in objects(tool_config.get("tools"))
        if (spec := mapping(entry.get("toolSpec") or entry.get("systemTool")))
    ]
    parameters = (
        mapping(body.get("inferenceConfig"))
        | without(tool_config, "tools")
        | without(body, "system", "messages", "toolConfig", "inferenceConfig")
    )
    return Prompt(messages, tools, parameters)


def _message(role: Any, blocks: Any, path: str) -> Message:
    content = Content()
    for block in objects(blocks):
        _add_block(content, block)
    return content.message(role, path)


def _add_block(content: Content, block: Object) -> None:
    guarded = mapping(mapping(block.get("guardContent")).get("text"))
    cited = objects(mapping(block.get("citationsContent")).get("content"))
    content.texts.extend(string(source.get("text")) for source in (block, guarded, *cited))
    reasoning = mapping(mapping(block.get("reasoningContent")).get("reasoningText"))
    content.reasoning.append(string(reasoning.get("text")))
    if call := mapping(block.get("toolUse")):
        hosted = call.get("type") == "server_tool_use"
        content.add_call(call.get("toolUseId"), call.get("name"), call.get("input"), hosted=hosted)
    if result := mapping(block.get("toolResult")):
        pieces = objects(result.get("content"))
        text = "\n".join(as_text(p.get("text", p.get("json", p))) for p in pieces)
        failed = result.get("status") == "error"
        content.add_result(result.get("toolUseId"), "", text, failed=failed)
    for key, kind in _MEDIA_KINDS.items():
        if media := mapping(block.get(key)):
            encoding = string(media.get("format"))
            location = mapping(mapping(media.get("source")).get("s3Location"))
            media_type = f"{kind}/{encoding}" if encoding and kind != "file" else ""
            content.attach(kind, media_type, location.get("uri") or media.get("name"))


def _read_answer(document: Object) -> Answer:
    reason = string(document.get("stopReason"))
    answer = Answer(
        stop_reason=reason,
        refused=reason == "refusal",
        filtered=reason in ("guardrail_intervened", "content_filtered"),
        hit_limit=reason in ("max_tokens", "model_context_window_exceeded"),
        error=reason if reason.startswith("malformed_") else "",
    )
    for block in objects(mapping(mapping(document.get("output")).get("message")).get("content")):
        _add_block(answer, block)
    if usage := mapping(document.get("usage")):
        cached = usage.get("cacheReadInputTokens")
        given = usage.get("inputTokens"), cached, usage.get("cacheWriteInputTokens")
        answer.usage = parts.usage(given, [usage.get("outputTokens")], cached)
    return answer


def _read_stream(events: list[Object]) -> Answer:
    document: Object = {}
    pieces: dict[int | None, list[Object]] = defaultdict(list)
    for event in events:
        if event.get("type") in ("messageStop", "metadata"):
            document.update(event)
        elif piece := mapping(event.get("start") or event.get("delta")):
            pieces[integer(event.get("contentBlockIndex"))].append(piece)
    blocks = [_joined(block) for block in pieces.values()]
    answer = _read_answer({**document, "output": {"message": {"content": blocks}}})
    answer.closed = "stopReason" in document
    return answer


def _joined(pieces: list[Object]) -> Object:
    """A block's start and deltas, as the block of a plain answer."""

    def nested(key: str, inner: str) -> str:
        return "".join(string(mapping(piece.get(key)).get(inner)) for piece in pieces)

    block: Object = {
        "text": "".join(string(piece.get("text")) for piece in pieces),
        "reasoningContent": {"reasoningText": {"text": nested("reasoningContent", "text")}},
    }
    if call := mapping(pieces[0].get("toolUse")):
        block["toolUse"] = {**call, "input": parts.arguments(nested("toolUse", "input") or {})}
    if result := mapping(pieces[0].get("toolResult")):
        output = [part for piece in pieces[1:] for part in objects(piece.get("toolResult"))]
        block["toolResult"] = {**result, "content": output}
    return block


def _write_answer(reply: Reply) -> Object:
    given, made = reply.tokens
    blocks: list[Object] = []
    if reply.call.reasoning:
        blocks.append({"reasoningContent": {"reasoningText": {"text": reply.call.reasoning}}})
    if reply.call.text:
        blocks.append({"text": reply.call.text})
    blocks += [
        {"toolUse": {"toolUseId": call.id, "name": call.name, "input": call.arguments_object}}
        for call in reply.calls
    ]
    return {
        "output": {"message": {"role": "assistant", "content": blocks}},
        "stopReason": reply.stop_reason(
            done="end_turn", tools="tool_use", limit="max_tokens", filtered="content_filtered"
        ),
        "usage": {"inputTokens": given, "outputTokens": made, "totalTokens": given + made},
        "metrics": {"latencyMs": 0},
    }


def _write_events(reply: Reply) -> Events:
    whole = _write_answer(reply)
    yield "messageStart", {"role": "assistant"}
    for index, block in enumerate(whole["output"]["message"]["content"]):
        place, delta = {"contentBlockIndex": index}, block
        if call := block.get("toolUse"):
            start = {"toolUseId": call["toolUseId"], "name": call["name"]}
            yield "contentBlockStart", {**place, "start": {"toolUse": start}}
            delta = {"toolUse": {"input": as_text(call["input"])}}
        elif reasoning := block.get("reasoningContent"):
            delta = {"reasoningContent": reasoning["reasoningText"]}
        yield "contentBlockDelta", {**place, "delta": delta}
        yield "contentBlockStop", place
    yield "messageStop", {"stopReason": whole["stopReason"]}
    yield "metadata", {"usage": whole["usage"], "metrics": whole["metrics"]}


API = Api(
    provider="bedrock",
    name="converse",
    path=re.compile(r"/model/(?P<model>.+)/converse(?P<stream>-stream)?$"),
    accepts=_accepts,
    read_prompt=_read_prompt,
    read_answer=_read_answer,
    read_stream=_read_stream,
    write_answer=_write_answer,
    write_stream=lambda reply, _url: writing.as_aws_frames(_write_events(reply)),
    with_prompt=lambda body, prompt: body | {"system": [{"text": prompt}]},
    history_key="messages",
    streams_unasked=False,
    otel_name="aws.bedrock",
)
