"""OpenAI's chat completions, as served by OpenAI, Azure and compatible servers."""

import re
from dataclasses import dataclass, field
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
from replay_runner.calls.providers.shape import Message, Tool, ToolCall, Usage
from replay_runner.calls.providers.writing import Events, Reply

_TELLING_IN_A_CHOICE = ("index", "finish_reason", "error", "content_filter_results")


def _read_prompt(body: Object) -> Prompt:
    return Prompt(
        [_message(message, path) for path, message in located(body["messages"], "messages")],
        [_tool(tool) for tool in objects(body.get("tools")) + objects(body.get("functions"))],
        without(body, "model", "messages", "tools", "functions", "stream"),
    )


def _tool(entry: Object) -> Tool:
    declared = mapping(entry.get("function") or entry.get("custom")) or entry
    return parts.tool(declared, declared.get("parameters"), entry.get("type"))


def _message(message: Object, path: str) -> Message:
    content = Content()
    if parts.role_of(message["role"]) == "tool":
        text = parts.result_text(message.get("content"))
        content.add_result(message.get("tool_call_id"), message.get("name"), text)
    else:
        _add_message(content, message)
    return content.message(message["role"], path)


def _add_message(content: Content, message: Object) -> None:
    _add_prose(content, message)
    for call in _calls(message):
        content.tool_calls.append(_CallDraft().add(call).finish())


def _add_prose(content: Content, message: Object) -> None:
    content.reasoning.append(string(message.get("reasoning_content") or message.get("reasoning")))
    content.texts.append(string(message.get("content")))
    for part in objects(message.get("content")):
        _add_part(content, part)
    content.texts.append(string(message.get("refusal")))
    content.texts.append(string(mapping(message.get("audio")).get("transcript")))


def _add_part(content: Content, part: Object) -> None:
    kind = string(part.get("type"))
    value = part.get(kind)
    details = mapping(value)
    match kind:
        case "image_url" | "video_url" | "audio_url":
            content.attach(kind.removesuffix("_url"), reference=details.get("url", value))
        case "input_audio":
            encoding = string(details.get("format"))
            content.attach("audio", encoding and f"audio/{encoding}")
        case "file":
            content.attach("file", reference=details.get("file_id") or details.get("filename"))
        case "thinking":
            content.reasoning.append(parts.result_text(value))
        case _:
            content.texts.append(string(part.get("text") or part.get("refusal")))


def _calls(message: Object) -> list[Object]:
    legacy = [{"function": call} for call in objects(message.get("function_call")) if call]
    return objects(message.get("tool_calls")) or legacy


def _function(call: Object) -> Object:
    return mapping(call.get("function") or call.get("custom"))


@dataclass
class _CallDraft:
    index: int | None = None
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)

    def add(self, delta: Object) -> "_CallDraft":
        function = _function(delta)
        self.id = self.id or string(delta.get("id"))
        self.name = self.name or string(function.get("name"))
        self.pieces.append(as_text(function.get("arguments", function.get("input"))))
        return self

    def is_continued_by(self, delta: Object) -> bool:
        """Some servers give every call the same index or none, so that alone cannot tell."""
        call_id, function = string(delta.get("id")), _function(delta)
        if call_id and self.id:
            return call_id == self.id
        name = string(function.get("name"))
        if name and self.name and name != self.name:
            return False
        # Others repeat the name in every delta, so only fresh arguments mark a second call.
        opens = as_text(function.get("arguments")).lstrip().startswith("{")
        return not (opens and isinstance(self.finish().arguments, dict))

    def finish(self) -> ToolCall:
        return ToolCall(id=self.id, name=self.name, arguments=parts.arguments("".join(self.pieces)))


def _add_call_delta(drafts: list[_CallDraft], delta: Object) -> None:
    index, call_id = integer(delta.get("index")), string(delta.get("id"))
    candidates = [draft for draft in drafts if index in (None, draft.index)]
    candidates = [draft for draft in candidates if call_id and draft.id == call_id] or candidates
    if candidates and candidates[-1].is_continued_by(delta):
        candidates[-1].add(delta)
        return
    draft = _CallDraft(index).add(delta)
    if candidates and not (draft.name or draft.id):
        # Its name came in a delta with no arguments, which passed for a repeat.
        draft.name = candidates[-1].name
    drafts.append(draft)


def _read_answer(document: Object) -> Answer:
    answer = Answer()
    _add_message(answer, _read_envelope(answer, document, "message"))
    return answer


def _read_stream(chunks: list[Object]) -> Answer:
    answer = Answer()
    drafts: list[_CallDraft] = []
    for chunk in chunks:
        if (text := _only_text(chunk)) is not None:
            answer.texts.append(text)
            answer.model = answer.model or string(chunk.get("model"))
            continue
        delta = _read_envelope(answer, chunk, "delta")
        _add_prose(answer, delta)
        for call in _calls(delta):
            _add_call_delta(drafts, call)
    answer.tool_calls = [draft.finish() for draft in drafts]
    return answer


def _only_text(chunk: Object) -> str | None:
    """Returns the text of a chunk that says nothing else, as most do."""
    try:
        (choice,) = chunk["choices"]
        delta = choice["delta"]
        text = delta["content"]
    except (KeyError, TypeError, ValueError):
        return None
    says_more = (
        len(delta) > 1 + ("role" in delta)
        or (len(choice) > 1 and any(map(choice.get, _TELLING_IN_A_CHOICE)))
        or chunk.get("usage")
        or "prompt_filter_results" in chunk
    )
    return text if type(text) is str and not says_more else None


def _read_envelope(answer: Answer, document: Object, key: str) -> Object:
    """Notes what an answer or a chunk says about itself, and returns its first choice's `key`."""
    answer.model = answer.model or string(document.get("model"))
    if usage := mapping(document.get("usage")):
        answer.usage = _usage(usage)
    choices = [choice for choice in objects(document.get("choices")) if not choice.get("index")]
    choice = choices[0] if choices else {}
    if reason := string(choice.get("finish_reason")):
        answer.stop_reason, answer.closed = reason, True
        answer.hit_limit = reason in ("length", "model_length")
        answer.filtered |= reason == "content_filter"
    if choice.get("error") or reason == "error":
        answer.error = parts.error_text(choice.get("error") or "the answer ended in an error")
    for checked in (choice, *objects(document.get("prompt_filter_results"))):
        if results := checked.get("content_filter_results"):
            answer.filtered |= _was_blocked(results)
    message = mapping(choice.get(key))
    answer.refused |= bool(message.get("refusal"))
    return message


def _was_blocked(filter_results: Any) -> bool:
    return any(mapping(result).get("filtered") for result in mapping(filter_results).values())


def _usage(usage: Object) -> Usage:
    prompt = integer(usage.get("prompt_tokens"))
    output = integer(usage.get("completion_tokens"))
    everything = integer(usage.get("total_tokens"))
    if prompt is not None and output is not None and everything is not None:
        # Some compatible servers count reasoning only in the total.
        output = max(output, everything - prompt)
    cached = mapping(usage.get("prompt_tokens_details")).get("cached_tokens")
    reasoning = mapping(usage.get("completion_tokens_details")).get("reasoning_tokens")
    return parts.usage([prompt], [output], cached, reasoning)


def _write_message(reply: Reply) -> Object:
    message: Object = {"role": "assistant", "content": reply.call.text}
    if reply.call.reasoning:
        message["reasoning_content"] = reply.call.reasoning
    if reply.calls:
        message["content"] = reply.call.text or None
        message["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments_text}}
            for c in reply.calls
        ]  # fmt: skip
    if reply.call.refused and reply.call.text:
        message |= {"content": None, "refusal": reply.call.text}
    return message


def _finish_reason(reply: Reply) -> str:
    return reply.stop_reason(
        done="stop", tools="tool_calls", limit="length", filtered="content_filter"
    )


def _write_usage(reply: Reply) -> Object | None:
    if not reply.call.usage:
        return None
    given, made = reply.tokens
    return {"prompt_tokens": given, "completion_tokens": made, "total_tokens": given + made}


def _write_answer(reply: Reply) -> Object:
    choice = {"index": 0, "message": _write_message(reply), "finish_reason": _finish_reason(reply)}
    return {
        "id": reply.id, "object": "chat.completion", "created": 0, "model": reply.model,
        "choices": [choice], "usage": _write_usage(reply),
    }  # fmt: skip


def _write_events(reply: Reply) -> Events:
    head = {"id": reply.id, "object": "chat.completion.chunk", "created": 0, "model": reply.model}

    def chunk(delta: Object, finish: str | None = None) -> tuple[str, Object]:
        return "", {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    message = _write_message(reply)
    calls = message.pop("tool_calls", ())
    yield chunk(message)
    for index, call in enumerate(calls):
        yield chunk({"tool_calls": [{"index": index, **call}]})
    yield chunk({}, _finish_reason(reply))
    if reply.streams_usage:  # a client that did not ask does not expect a chunk with no choice
        yield "", {**head, "choices": [], "usage": _write_usage(reply)}


API = Api(
    provider="openai",
    name="chat",
    path=re.compile(r"(?:/deployments/(?P<model>[^/]+))?/chat/completions$"),
    accepts=parts.has_turns,
    read_prompt=_read_prompt,
    read_answer=_read_answer,
    read_stream=_read_stream,
    write_answer=_write_answer,
    write_stream=lambda reply, _url: writing.as_sse(_write_events(reply), says_done=True),
    with_prompt=parts.with_system_message,
    history_key="messages",
    streams_unasked=False,
    otel_name="openai",
)
