"""What a model answered, by whichever convention its span follows."""

import re
from collections.abc import Iterator
from typing import Any

from replay_runner.base.loose_json import as_text, mapping, objects, string
from replay_runner.calls.providers.parts import Answer
from replay_runner.calls.providers.shape import ModelCall, Usage
from replay_runner.formats.importing.spans import messages as shapes
from replay_runner.formats.importing.spans.prompts import openinference_messages
from replay_runner.formats.importing.spans.span import Span, unwrapped

_STATUS = re.compile(r"(?i)(?:error code|status(?:[ _]code)?)\W{1,3}([45]\d\d)\b|^([45]\d\d)\b")
_ASSISTANT = {"role": "assistant"}


def _places(span: Span) -> Iterator[Any]:
    """Yields what may hold the answer, the most faithful first. Of several choices, the first is taken."""
    whole = mapping(unwrapped(span.first("output.value")))
    if objects(whole.get("choices")) or whole.get("object") == "response" or "stop_reason" in whole:
        yield whole
    yield [_ASSISTANT | m for m in openinference_messages(span, "llm.output_messages")]
    yield objects(unwrapped(span.first("gen_ai.output.messages")))[:1]
    flat = [] if span.has_dropped_attributes else span.tree("gen_ai.completion")
    if any(message.get("content") or message.get("tool_calls") for message in flat):
        is_thinking = [message.get("role") == "thinking" for message in flat]
        yield [_ASSISTANT | flat[is_thinking.index(False) if not all(is_thinking) else 0]]
    for name, fields in span.events:
        message = mapping(unwrapped(fields.get("message")))
        if name == "gen_ai.choice" and (message.get("content") or message.get("tool_calls")):
            yield [_ASSISTANT | message | {"finish_reason": fields.get("finish_reason")}]
        yield fields.get("gen_ai.completion")
    yield span.first("gen_ai.completion")
    if content := mapping(unwrapped(span.first("gcp.vertex.agent.llm_response"))).get("content"):
        yield {"candidates": [{"content": content}]}
    yield span.first("langfuse.observation.output")


def _count(value: Any) -> int | None:
    return int(str(value)) if re.fullmatch(r"[0-9]{1,15}", str(value)) else None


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


def answered_in(span: Span) -> tuple[ModelCall, bool]:
    """Returns a span's answer as a model call, and whether the span holds the answer's content."""
    found = next(filter(None, (shapes.answer(place) for place in _places(span) if place)), None)
    answer = found or Answer()
    stated = span.first("gen_ai.response.finish_reasons", "llm.finish_reason")
    reason = (answer.stop_reason or as_text(stated)).lower()
    names = ("gen_ai.response.model", "llm.model_name", "langfuse.observation.model.name")
    call = ModelCall(
        provider="openai", api="chat", model=answer.model or string(span.first(*names)),
        text="".join(answer.texts), reasoning="".join(answer.reasoning),
        tool_calls=tuple(answer.tool_calls), usage=answer.usage or _usage(span),
        cut_off=answer.hit_limit or "length" in reason or "max_tokens" in reason,
        filtered=answer.filtered or "content_filter" in reason,
    )  # fmt: skip
    return call, found is not None


def answer_id(span: Span) -> str:
    """Returns the answer's id, which the agent may send back as `previous_response_id`."""
    whole = mapping(unwrapped(span.first("output.value", "langfuse.observation.output")))
    return string(span.first("gen_ai.response.id") or whole.get("id")) or span.id


def failure_status(span: Span) -> int | None:
    stated = span.first("http.response.status_code", "error.type")
    found = _STATUS.search(str(stated)) or _STATUS.search(span.error)
    return int(found[1] or found[2]) if found else None
