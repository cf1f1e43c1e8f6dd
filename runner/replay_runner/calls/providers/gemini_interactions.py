"""Gemini's Interactions API. The `outputs` and turns of its first revision are read too."""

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
from replay_runner.calls.providers.shape import Message
from replay_runner.calls.providers.writing import Events, Reply

_MEDIA = {"image": "image", "audio": "audio", "video": "video", "document": "file"}
_ROLES = {"system_input": "system", "model_output": "assistant", "thought": "assistant"}
_CLOSING = ("interaction.completed", "interaction.complete")
_UNFINISHED = ("incomplete", "budget_exceeded", "requires_continuation", "cancelled")
# With these a call runs an agent or a sandbox at Google, or makes Google call a URL.
_ACTING = ("agent", "environment", "webhook_config")


def _accepts(body: Object) -> bool:
    has_input = isinstance(body.get("input"), str | list | dict)
    is_asked = has_input or bool(body.get("previous_interaction_id"))
    return is_asked and bool(string(body.get("model"))) and not any(map(body.get, _ACTING))


def _add_item(content: Content, item: Object) -> None:
    """Adds a step, or a piece of content."""
    kind = string(item.get("type"))
    if kind == "thought":
        content.reasoning += (string(part.get("text")) for part in objects(item.get("summary")))
    elif kind.endswith("_call"):
        name = item.get("name") or kind.removesuffix("_call")
        given = parts.arguments(item.get("arguments") or {})
        content.add_call(item.get("id"), name, given, hosted=kind != "function_call")
    elif kind.endswith("_result"):
        text, failed = parts.result_text(item.get("result")), item.get("is_error") is True
        content.add_result(item.get("call_id"), item.get("name"), text, failed=failed)
    elif kind in _MEDIA:
        content.attach(_MEDIA[kind], item.get("mime_type"), item.get("uri"))
    else:
        content.texts.append(string(item.get("text") or item.get("content")))
        for part in objects(item.get("content")):
            _add_item(content, part)


def _message(item: Object, path: str) -> Message:
    content, kind = Content(), string(item.get("type"))
    _add_item(content, item)
    role = "assistant" if kind.endswith("_call") else _ROLES.get(kind, "user")
    return content.message(item.get("role") or role, path)


def _read_prompt(body: Object) -> Prompt:
    messages = []
    if instruction := string(body.get("system_instruction")):
        messages.append(Message(role="system", text=instruction, path="system_instruction"))
    if text := string(body.get("input")):
        messages.append(Message(role="user", text=text, path="input"))
    messages += (_message(item, path) for path, item in located(body.get("input"), "input"))
    tools = [parts.tool(t, t.get("parameters"), t.get("type")) for t in objects(body.get("tools"))]
    rest = without(body, "model", "system_instruction", "input", "tools", "stream")
    return Prompt(messages, tools, mapping(rest.pop("generation_config", None)) | rest)


def _read_answer(interaction: Object) -> Answer:
    answer = Answer(model=string(interaction.get("model")))
    steps = objects(interaction.get("steps") or interaction.get("outputs"))
    # A stored interaction lists its input first.
    inputs = ("user_input", "system_input", "function_result")
    start = max((n for n, step in enumerate(steps, 1) if step.get("type") in inputs), default=0)
    for step in steps[start:]:
        _add_item(answer, step)
    answer.stop_reason = string(interaction.get("status"))
    answer.hit_limit = answer.stop_reason in _UNFINISHED
    errors = [*objects(interaction.get("errors")), *(s["error"] for s in steps if s.get("error"))]
    if errors or answer.stop_reason == "failed":
        answer.error = parts.error_text(errors[0] if errors else "the interaction failed")
    if usage := mapping(interaction.get("usage")):
        thoughts = usage.get("total_thought_tokens")
        given = usage.get("total_input_tokens"), usage.get("total_tool_use_tokens")
        made = usage.get("total_output_tokens"), thoughts
        answer.usage = parts.usage(given, made, usage.get("total_cached_tokens"), thoughts)
    return answer


def _with_deltas(step: Object, deltas: list[Object]) -> Object:
    step = dict(step)
    content, summary = list(objects(step.get("content"))), list(objects(step.get("summary")))
    pieces = []
    for delta in deltas:
        kind = string(delta.get("type"))
        if kind == "arguments_delta":
            pieces.append(string(delta.get("arguments")))
        elif kind == "thought_summary":
            summary += objects(delta.get("content"))
        elif kind.endswith(("_call", "_result")):
            step |= without(delta, "content")
        else:
            content.append(delta)
    step |= {name: value for name, value in (("content", content), ("summary", summary)) if value}
    return step | {"arguments": parts.arguments("".join(pieces))} if any(pieces) else step


def from_events(events: list[Object]) -> Object:
    """Returns the interaction that a stream stands for, as far as it goes."""
    interaction: Object = {}
    steps: dict[int | None, Object] = {}
    deltas: dict[int | None, list[Object]] = defaultdict(list)
    for event in events:
        kind, index = string(event.get("event_type")), integer(event.get("index"))
        interaction |= mapping(event.get("interaction"))
        if kind in ("step.start", "content.start"):
            steps[index] = mapping(event.get("step") or event.get("content"))
        elif kind in ("step.delta", "content.delta"):
            steps.setdefault(index, {})
            deltas[index].append(mapping(event.get("delta")))
    streamed = [_with_deltas(step, deltas[index]) for index, step in steps.items()]
    return interaction | ({"steps": streamed} if streamed else {})


def _read_stream(events: list[Object]) -> Answer:
    answer = _read_answer(from_events(events))
    closed = any(event.get("event_type") in _CLOSING for event in events)
    answer.closed, answer.stop_reason = closed, answer.stop_reason if closed else ""
    return answer


def _write_steps(reply: Reply) -> Iterator[Object]:
    if reply.call.reasoning:
        yield {"type": "thought", "summary": [{"type": "text", "text": reply.call.reasoning}]}
    if reply.call.text or not reply.calls:
        yield {"type": "model_output", "content": [{"type": "text", "text": reply.call.text}]}
    for call in reply.calls:
        named = {"id": call.id, "name": call.name}
        yield {"type": "function_call", **named, "arguments": call.arguments_object}


def _write_answer(reply: Reply) -> Object:
    given, made = reply.tokens
    status = reply.stop_reason(
        done="completed", tools="requires_action", limit="incomplete", filtered="incomplete"
    )
    return {
        "id": reply.id, "object": "interaction", "model": reply.model, "status": status,
        "steps": list(_write_steps(reply)),
        "usage": {"total_input_tokens": given, "total_output_tokens": made, "total_tokens": given + made},
    }  # fmt: skip


def _opening_and_delta(step: Object) -> tuple[Object, Object]:
    if step["type"] == "thought":
        return {"type": "thought"}, {"type": "thought_summary", "content": step["summary"][0]}
    if step["type"] == "model_output":
        return {"type": "model_output"}, step["content"][0]
    text = writing.to_json(step["arguments"]).decode()
    return step | {"arguments": {}}, {"type": "arguments_delta", "arguments": text}


def _write_events(reply: Reply) -> Events:
    whole = _write_answer(reply)
    begun = without(whole, "steps", "usage") | {"status": "in_progress"}
    events: list[tuple[str, Object]] = [("interaction.created", {"interaction": begun})]
    for index, step in enumerate(whole["steps"]):
        opening, delta = _opening_and_delta(step)
        events.append(("step.start", {"index": index, "step": opening}))
        events.append(("step.delta", {"index": index, "delta": delta}))
        events.append(("step.stop", {"index": index}))
    events.append(("interaction.completed", {"interaction": without(whole, "steps")}))
    return ((name, {"event_type": name, **fields}) for name, fields in events)


API = Api(
    provider="gemini",
    name="interactions",
    path=re.compile(r"(?:/v\d\w*|/locations/[^/]+)/interactions$"),
    accepts=_accepts,
    read_prompt=_read_prompt,
    read_answer=_read_answer,
    read_stream=_read_stream,
    write_answer=_write_answer,
    write_stream=lambda reply, _url: writing.as_sse(_write_events(reply), says_done=True),
    with_prompt=lambda body, prompt: body | {"system_instruction": prompt},
    history_key="input",
    streams_unasked=False,
    otel_name="gcp.gemini",
)
