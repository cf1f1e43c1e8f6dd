"""OpenAI's Responses API."""

import re
from collections import defaultdict
from collections.abc import Iterator

from replay_runner.base.loose_json import (
    Object,
    integer,
    located,
    mapping,
    objects,
    string,
    without,
)
from replay_runner.calls.providers import parts, writing
from replay_runner.calls.providers.parts import Answer, Api, Content, Prompt
from replay_runner.calls.providers.shape import Message, ToolCall
from replay_runner.calls.providers.writing import Events, Reply

_AGENT_CALLS = (
    "function_call",
    "custom_tool_call",
    "computer_call",
    "local_shell_call",
    "shell_call",
    "apply_patch_call",
)
_OUTPUT_KEYS = ("output", "outputs", "results", "result")
_BOOKKEEPING = ("type", "id", "call_id", "status", "error")
CLOSING = ("response.completed", "response.failed", "response.incomplete")
_DELTA_KEYS = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "refusal",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.function_call_arguments.delta": "arguments",
    "response.mcp_call_arguments.delta": "arguments",
    "response.custom_tool_call_input.delta": "input",
    "response.code_interpreter_call_code.delta": "code",
}


def _accepts(body: Object) -> bool:
    if string(mapping(body.get("prompt")).get("id")):
        return True
    continues = body.get("previous_response_id") or body.get("conversation")
    has_input = isinstance(body.get("input"), str | list)
    return bool(string(body.get("model")) and (has_input or continues))


def _read_prompt(body: Object) -> Prompt:
    messages = []
    if instructions := string(body.get("instructions")):
        messages.append(Message(role="system", text=instructions, path="instructions"))
    if text := string(body.get("input")):
        messages.append(Message(role="user", text=text, path="input"))
    for path, item in located(body.get("input"), "input"):
        content = Content()
        _add_item(content, item)
        is_from_agent = string(item.get("type")).endswith(("_output", "_response"))
        role = item.get("role") or ("tool" if is_from_agent else "assistant")
        messages.append(content.message(role, path))
    tools = [
        parts.tool(tool, tool.get("parameters"), tool.get("server_label") or tool.get("type"))
        for tool in objects(body.get("tools"))
    ]
    parameters = without(body, "model", "instructions", "input", "tools", "stream")
    return Prompt(messages, tools, parameters)


def _add_item(content: Content, item: Object) -> None:
    kind = string(item.get("type"))
    if kind == "reasoning":
        for part in objects(item.get("summary")) + objects(item.get("content")):
            separator = "\n\n" if content.reasoning else ""
            content.reasoning.append(separator + string(part.get("text")))
    elif kind.endswith("_call"):
        call = _call(item, kind)
        content.tool_calls.append(call)
        if call.hosted and not item.get("call_id") and _has_run(item):
            _add_result(content, item, call.name)
    elif kind.endswith("_output"):
        _add_result(content, item, string(item.get("name")))
    else:
        content.texts.append(string(item.get("content")))
        for part in objects(item.get("content")):
            _add_part(content, part)


def _add_part(content: Content, part: Object) -> None:
    match part.get("type"):
        case "input_image":
            content.attach("image", reference=part.get("image_url") or part.get("file_id"))
        case "input_file":
            reference = part.get("file_id") or part.get("file_url") or part.get("filename")
            content.attach("file", reference=reference)
        case "input_audio":
            content.attach("audio")
        case _:
            content.texts.append(string(part.get("text") or part.get("refusal")))


def _call(item: Object, kind: str) -> ToolCall:
    if "arguments" in item or "input" in item:
        arguments = parts.arguments(item.get("arguments", item.get("input")))
    else:
        arguments = without(item, *_BOOKKEEPING, *_OUTPUT_KEYS)
    return ToolCall(
        id=string(item.get("call_id") or item.get("id")),
        name=string(item.get("name")) or kind.removesuffix("_call"),
        arguments=arguments,
        hosted=kind not in _AGENT_CALLS and item.get("execution") != "client",
    )


def _has_run(item: Object) -> bool:
    has_outcome = any(item.get(key) for key in ("error", *_OUTPUT_KEYS))
    return has_outcome or item.get("status") in ("completed", "failed")


def _add_result(content: Content, item: Object, name: str) -> None:
    output = next((item[key] for key in _OUTPUT_KEYS if item.get(key) is not None), None)
    error = item.get("error")
    text = parts.error_text(error) if error else parts.result_text(output)
    failed = bool(error) or item.get("status") == "failed"
    content.add_result(item.get("call_id") or item.get("id"), name, text, failed=failed)


def _read_answer(response: Object) -> Answer:
    answer = Answer(model=string(response.get("model")))
    for item in objects(response.get("output")):
        _add_item(answer, item)
        answer.refused |= any(part.get("refusal") for part in objects(item.get("content")))
    # A shell runs on either side, and only its result in the same answer tells which.
    ran = {result.call_id for result in answer.tool_results}
    answer.tool_calls = [
        call.model_copy(update={"hosted": True}) if call.id and call.id in ran else call
        for call in answer.tool_calls
    ]
    reason = string(mapping(response.get("incomplete_details")).get("reason"))
    answer.stop_reason = reason or string(response.get("status"))
    answer.hit_limit = response.get("status") == "incomplete" and reason != "content_filter"
    answer.filtered = reason == "content_filter" or parts.is_filter_error(response.get("error"))
    if response.get("error") or response.get("status") == "failed":
        answer.error = parts.error_text(response.get("error") or "the response failed")
    if usage := mapping(response.get("usage")):
        given, made = [usage.get("input_tokens")], [usage.get("output_tokens")]
        cached = mapping(usage.get("input_tokens_details")).get("cached_tokens")
        reasoning = mapping(usage.get("output_tokens_details")).get("reasoning_tokens")
        answer.usage = parts.usage(given, made, cached, reasoning)
    return answer


def _last_snapshot(events: list[Object]) -> Object:
    return next((event for event in reversed(events) if mapping(event.get("response"))), {})


def from_events(events: list[Object]) -> Object:
    """Returns the response that a stream stands for, as far as it goes."""
    last = _last_snapshot(events)
    response = mapping(last.get("response"))
    if last.get("type") in CLOSING and response.get("output"):
        return response
    return {**response, "output": _streamed_items(events)}


def _read_stream(events: list[Object]) -> Answer:
    answer, closed = (
        _read_answer(from_events(events)),
        _last_snapshot(events).get("type") in CLOSING,
    )
    answer.closed = closed
    if not closed:
        answer.stop_reason = ""
    return answer


def _streamed_items(events: list[Object]) -> list[Object]:
    """The output so far, for a stream whose closing event is missing or does not repeat it."""
    items: dict[int | None, Object] = {}
    deltas: dict[int | None, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for event in events:
        kind, index = string(event.get("type")), integer(event.get("output_index"))
        if kind in ("response.output_item.added", "response.output_item.done"):
            items[index] = mapping(event.get("item"))
            deltas.pop(index, None)
        elif kind in _DELTA_KEYS:
            items.setdefault(index, {})
            deltas[index][_DELTA_KEYS[kind]].append(string(event.get("delta")))
        elif kind == "response.reasoning_summary_part.added" and event.get("summary_index"):
            deltas[index]["reasoning"].append("\n\n")
    return [_with_deltas(item, deltas[index]) for index, item in items.items()]


def _with_deltas(item: Object, deltas: dict[str, list[str]]) -> Object:
    item = dict(item)
    for key, pieces in deltas.items():
        text = "".join(pieces)
        if key == "reasoning":
            item.update(type="reasoning", summary=[{"text": text}])
        elif key in ("text", "refusal"):
            item["content"] = [*objects(item.get("content")), {key: text}]
        else:
            item[key] = text
    return item


_EMPTIED: dict[str, Object] = {"message": {"content": []}, "function_call": {"arguments": ""}}


def _write_items(reply: Reply) -> Iterator[Object]:
    if reply.call.reasoning:
        summary = [{"type": "summary_text", "text": reply.call.reasoning}]
        yield {"type": "reasoning", "id": f"rs_{reply.id}", "summary": summary}
    if reply.call.text or not reply.calls:
        part: Object = {"type": "output_text", "text": reply.call.text, "annotations": []}
        if reply.call.refused and reply.call.text:
            part = {"type": "refusal", "refusal": reply.call.text}
        yield {
            "type": "message", "id": f"msg_{reply.id}", "role": "assistant", "status": "completed",
            "content": [part],
        }  # fmt: skip
    for call in reply.calls:
        yield {
            "type": "function_call", "id": f"fc_{call.id}", "call_id": call.id, "name": call.name,
            "arguments": call.arguments_text, "status": "completed",
        }  # fmt: skip


def _write_answer(reply: Reply) -> Object:
    given, made = reply.tokens
    reason = reply.stop_reason(
        done="", tools="", limit="max_output_tokens", filtered="content_filter"
    )
    return {
        "id": reply.id, "object": "response", "created_at": 0, "model": reply.model,
        "status": "incomplete" if reason else "completed", "error": None,
        "incomplete_details": {"reason": reason} if reason else None,
        "output": list(_write_items(reply)), "tools": [], "tool_choice": "auto", "parallel_tool_calls": True,
        "usage": {
            "input_tokens": given, "output_tokens": made, "total_tokens": given + made,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }  # fmt: skip


def _item_events(index: int, item: Object) -> Events:
    place = {"output_index": index, "item_id": item["id"]}
    yield (
        "output_item.added",
        {"output_index": index, "item": item | _EMPTIED.get(item["type"], {})},
    )
    if item["type"] == "message":
        part, place = item["content"][0], place | {"content_index": 0}
        kind = part["type"]
        key = "refusal" if kind == "refusal" else "text"
        more: Object = {} if kind == "refusal" else {"logprobs": []}
        yield "content_part.added", {**place, "part": part | {key: ""}}
        yield f"{kind}.delta", {**place, "delta": part[key], **more}
        yield f"{kind}.done", {**place, key: part[key], **more}
        yield "content_part.done", {**place, "part": part}
    elif item["type"] == "function_call":
        yield "function_call_arguments.delta", {**place, "delta": item["arguments"]}
        whole = {"name": item["name"], "arguments": item["arguments"]}
        yield "function_call_arguments.done", place | whole
    yield "output_item.done", {"output_index": index, "item": item}


def _write_events(reply: Reply) -> Events:
    whole = _write_answer(reply)
    begun: Object = whole | {"status": "in_progress", "output": [], "usage": None}
    steps: list[tuple[str, Object]] = [("created", {"response": begun})]
    for index, item in enumerate(whole["output"]):
        steps += _item_events(index, item)
    steps.append((whole["status"], {"response": whole}))
    for number, (name, fields) in enumerate(steps):
        yield f"response.{name}", {"type": f"response.{name}", "sequence_number": number, **fields}


def _with_prompt(body: Object, prompt: str) -> Object:
    has_items = isinstance(body.get("input"), list)
    rest = {"input": parts.without_instructions(body["input"])} if has_items else {}
    return body | rest | {"instructions": prompt}


API = Api(
    provider="openai",
    name="responses",
    # Forms and surveys have responses too, so any other prefix is left alone.
    path=re.compile(r"(?:^|/v\d\w*|/openai|/codex|/deployments/(?P<model>[^/]+))/responses$"),
    accepts=_accepts,
    read_prompt=_read_prompt,
    read_answer=_read_answer,
    read_stream=_read_stream,
    write_answer=_write_answer,
    write_stream=lambda reply, _url: writing.as_sse(_write_events(reply)),
    with_prompt=_with_prompt,
    history_key="input",
    streams_unasked=False,
    otel_name="openai",
)
