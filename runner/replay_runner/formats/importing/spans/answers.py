"""What a model answered, by whichever convention its span follows."""

import re
from collections.abc import Iterator
from typing import Any

from replay_runner.base.loose_json import as_text, mapping, objects, string
from replay_runner.calls.providers.parts import Answer
from replay_runner.calls.providers.shape import ModelCall, Usage
from replay_runner.formats.importing.spans import messages as shapes
from replay_runner.formats.importing.spans.prompts import events_of, openinference_messages
from replay_runner.formats.importing.spans.span import (
    NotUnderstood,
    SeveralChoices,
    Span,
    unwrapped,
)

_STATUS = re.compile(r"(?i)(?:error code|status(?:[ _]code)?)\W{1,3}([45]\d\d)\b|^([45]\d\d)\b")
_ENDED_IN_CALLS = re.compile("tool.(?:call|use)|function_call")
_ASSISTANT = {"role": "assistant"}
_VERCEL_CALLS = "ai.response.toolCalls"
_REASONS = ("gen_ai.response.finish_reasons", "llm.finish_reason", "ai.response.finishReason")


def _places(span: Span) -> Iterator[Any]:
    """Yields what may hold the answer, the most faithful first."""
    whole = mapping(unwrapped(span.first("output.value")))
    if objects(whole.get("choices")) or whole.get("object") == "response" or "stop_reason" in whole:
        yield whole
    yield [_ASSISTANT | m for m in openinference_messages(span, "llm.output_messages")]
    yield unwrapped(span.first("gen_ai.output.messages"))
    flat = [] if span.has_dropped_attributes else span.tree("gen_ai.completion")
    if any(message.get("content") or message.get("tool_calls") for message in flat):
        yield [_ASSISTANT | message for message in flat if message.get("role") != "thinking"]
    choices = [fields for name, fields in events_of(span) if name == "gen_ai.choice"]
    said = (mapping(unwrapped(choice.get("message"))) for choice in choices)
    if any(message.get("content") or message.get("tool_calls") for message in said):
        yield choices
    yield from (fields.get("gen_ai.completion") for _, fields in span.events)
    yield span.first("gen_ai.completion")
    if content := mapping(unwrapped(span.first("gcp.vertex.agent.llm_response"))).get("content"):
        yield {"candidates": [{"content": content}]}
    text, calls = span.first("ai.response.text", "ai.response.object"), span.first(_VERCEL_CALLS)
    if text or calls:
        yield _ASSISTANT | {"content": text, "tool_calls": calls}
    if "Object" in string(span.first("ai.operationId")):  # its answer is JSON
        yield _ASSISTANT | {"content": as_text(span.first("langfuse.observation.output"))}
    yield span.first("langfuse.observation.output")
    if span.first("llm.prompts"):  # a completion's answer is kept nowhere else
        yield span.first("output.value")


def _count(value: Any) -> int | None:
    """A table with empty cells, as in pandas, writes whole numbers as `9.0`."""
    return int(found[1]) if (found := re.fullmatch(r"([0-9]{1,15})(?:\.0+)?", str(value))) else None


def _usage(span: Span) -> Usage | None:
    details = mapping(unwrapped(span.first("langfuse.observation.usage_details")))
    given, made = (
        _count(
            span.first(f"gen_ai.usage.{new}_tokens", f"gen_ai.usage.{old}_tokens", f"llm.token_count.{old}")
            or details.get(new)
        )
        for new, old in (("input", "prompt"), ("output", "completion"))
    )  # fmt: skip
    return Usage(input_tokens=given, output_tokens=made) if given or made else None


def _stop_reason(span: Span, answer: Answer) -> str:
    return (answer.stop_reason or as_text(span.first(*_REASONS))).lower()


def _copies(span: Span) -> list[Answer]:
    """Reads each copy of the answer that is understood. Bare text may be only a part of an obscure one."""
    found, obscure = [], None
    for place in filter(None, _places(span)):
        if obscure and isinstance(unwrapped(place), str):
            continue
        try:
            found.append(shapes.answer(place))
        except SeveralChoices:
            if not found:
                raise
        except NotUnderstood as error:
            obscure = obscure or error
    if obscure and not found:
        raise obscure
    return found


def answered_in(span: Span) -> ModelCall | None:
    """Returns a span's answer as a model call, or None if the span does not hold its content."""
    if not (copies := _copies(span)):
        return None
    if with_calls := [answer for answer in copies if answer.tool_calls]:
        return as_call(span, with_calls[0])
    if any(_ENDED_IN_CALLS.search(_stop_reason(span, answer)) for answer in copies):
        raise NotUnderstood("an answer that ended in tool calls, without them")
    answer = next((answer for answer in copies if any(answer.texts)), copies[0])
    call, is_from_provider = as_call(span, answer), answer.closed or answer.usage
    if not (call.text or call.cut_off or call.filtered or is_from_provider):
        raise NotUnderstood("an answer with no text and no tool call")
    return call


def as_call(span: Span, answer: Answer) -> ModelCall:
    reason = _stop_reason(span, answer)
    names = ("gen_ai.response.model", "llm.model_name", "langfuse.observation.model.name")
    return ModelCall(
        provider="openai", api="chat", model=answer.model or string(span.first(*names)),
        text="".join(answer.texts), reasoning="".join(answer.reasoning),
        tool_calls=tuple(answer.tool_calls), usage=answer.usage or _usage(span),
        cut_off=answer.hit_limit or "length" in reason or "max_tokens" in reason,
        filtered=answer.filtered or "content_filter" in reason,
    )  # fmt: skip


def answer_id(span: Span) -> str:
    """Returns the answer's id, which the agent may send back as `previous_response_id`."""
    whole = mapping(unwrapped(span.first("output.value", "langfuse.observation.output")))
    return string(span.first("gen_ai.response.id") or whole.get("id")) or span.id


def failure_status(span: Span) -> int | None:
    stated = span.first("http.response.status_code", "error.type")
    found = _STATUS.search(str(stated)) or _STATUS.search(span.error)
    return int(found[1] or found[2]) if found else None
