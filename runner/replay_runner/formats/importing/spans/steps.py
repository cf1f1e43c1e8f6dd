"""Chooses the spans that stand for model and tool calls, and makes each an exchange."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from replay_mocks import answers, hooks
from replay_mocks.exchange import Body, Request
from replay_runner.base.loose_json import Object, as_text, string
from replay_runner.calls.providers import rebuild
from replay_runner.calls.providers.shape import Message
from replay_runner.formats.importing import limits, normalize
from replay_runner.formats.importing.normalize import Reading
from replay_runner.formats.importing.spans.answers import answer_id, answered_in, failure_status
from replay_runner.formats.importing.spans.prompts import asked_in
from replay_runner.formats.importing.spans.span import Span, unwrapped
from replay_runner.trace.events import Http
from replay_runner.verdict import conversation
from replay_runner.views.text import count, one_line

_UNKNOWN = Message(role="user", text="(the span does not hold this prompt)")
_META = {
    "agent_name": ("gen_ai.agent.name", "service.name"),
    "release_version": ("service.version",),
    "environment": ("deployment.environment.name", "deployment.environment"),
    "session_id": ("session.id", "gen_ai.conversation.id"),
}
_TOOL_INPUTS = ("gen_ai.tool.call.arguments", "input.value", "gcp.vertex.agent.tool_call_args",
                "traceloop.entity.input", "langfuse.observation.input")  # fmt: skip
_TOOL_OUTPUTS = ("gen_ai.tool.call.result", "output.value", "gcp.vertex.agent.tool_response",
                 "traceloop.entity.output", "langfuse.observation.output")  # fmt: skip


@dataclass
class _Call:
    span: Span
    exchange: Http
    is_whole: bool
    has_every_parameter: bool


def _times(span: Span, start: float) -> tuple[float, float, float]:
    return span.start - start, span.end - start, span.end - start


def _model_call(span: Span, start: float) -> _Call:
    asked, (said, has_answer) = asked_in(span), answered_in(span)
    fields: Object = {"model": asked.model} if asked.model else {}
    turns = conversation.turns(asked.messages or (), keep_ids=True)
    fields["messages"] = turns or conversation.turns([_UNKNOWN], keep_ids=True)
    if asked.tools is not None:
        fields["tools"] = conversation.declarations(asked.tools)
    request, times = conversation.request(asked.parameters | fields), _times(span, start)
    if has_answer or not span.error:
        exchange = normalize.exchange(
            request, rebuild.response(said, request, answer_id(span)), times
        )
    elif status := failure_status(span):
        # The span covers the SDK's own retries, so this answer tells it to make none.
        error = {"type": "error", "error": {"message": span.error}, "message": span.error}
        exchange = normalize.exchange(request, answers.made_up(status, error), times)
    else:
        exchange = normalize.exchange(request, None, times, ending="dropped", error=span.error)
    is_whole = bool(turns) and (has_answer or bool(span.error))
    return _Call(span, exchange, is_whole, asked.has_every_parameter)


def _tool_call(span: Span, start: float) -> Http:
    """Returns a tool's span as the exchange that the hooks would have reported."""
    name = string(span.first("gen_ai.tool.name", "tool.name")) or span.name
    call = {"name": name, "arguments": unwrapped(span.first(*_TOOL_INPUTS)), "guarded": False}
    outcome: Object = {"result": unwrapped(span.first(*_TOOL_OUTPUTS))}
    if span.error:
        outcome = {"error": {"type": "Exception", "message": span.error, "args": [span.error]}}
    request = Request(
        method="POST", url=f"{hooks.PREFIX}tool", headers=(("content-type", "application/json"),),
        body=Body(as_text(call).encode()),
    )  # fmt: skip
    response = answers.made_up(200, {"run": False, **outcome})
    return normalize.exchange(request, response, _times(span, start))


def _innermost(calls: list[_Call], spans: dict[tuple[str, str], Span]) -> list[_Call]:
    """Keeps one span of each call, which a framework and the SDK beneath it both report."""

    def above(span: Span) -> Iterator[Span]:
        for _ in range(limits.MOST_DEPTH):  # parents may form a circle
            if (parent := spans.get((span.trace_id, span.parent))) is None or parent.kind == "tool":
                return
            yield (span := parent)

    whole = {call.span for call in calls if call.is_whole}
    around_whole = {outer for span in whole for outer in above(span) if outer is not span}
    around_any = {outer for c in calls for outer in above(c.span) if outer is not c.span}
    kept = whole - around_whole
    return [
        call
        for call in calls
        if call.span in kept
        or not (call.is_whole or call.span in around_any or kept.intersection(above(call.span)))
    ]


def _meta(spans: list[Span]) -> Iterator[tuple[str, str]]:
    if len(ids := {span.trace_id for span in spans} - {""}) == 1:
        yield "run_id", min(ids)
    for field, names in _META.items():
        values = (
            string(span.attributes.get(name) or span.resource.get(name))
            for name in names
            for span in spans
        )
        if value := next((v for v in values if v and not v.startswith("unknown_service")), ""):
            yield field, value


def read(source: str, found: Iterable[Span], only: str = "") -> Reading:
    """Reads spans as one run. `only` is the id, or its start, of the one trace of spans to take."""
    by_id = {(span.trace_id, span.id): span for span in found}  # exporters resend on a timeout
    spans = sorted(by_id.values(), key=lambda span: (span.start, span.id))
    ids = list(dict.fromkeys(span.trace_id for span in spans))
    listed = one_line(", ".join(ids[:5]), 200) + ", …" * (len(ids) > 5)
    if only:
        if len(ids := [name for name in ids if name.startswith(only)]) != 1:
            raise limits.Unreadable(
                f"holds {count(len(ids), 'trace')} whose id starts with {only}. Its ids: {listed}."
            )
        spans = [span for span in spans if span.trace_id == ids[0]]
    limits.check_steps(sum(bool(span.kind) for span in spans))
    start = spans[0].start if spans else 0
    reading = Reading(
        source, started=start or None, lacks={"headers", "traffic", "wire"}, meta=dict(_meta(spans))
    )
    calls = _innermost([_model_call(span, start) for span in spans if span.kind == "model"], by_id)
    tools = [_tool_call(span, start) for span in spans if span.kind == "tool"]
    reading.exchanges = [*(call.exchange for call in calls), *tools]
    if not all(call.has_every_parameter for call in calls):
        reading.lacks.add("parameters")
    if emptied := sum(not call.is_whole for call in calls):
        reading.lacks_content(
            f"{emptied} of {count(len(calls), 'model call')} without the messages or the answer: "
            "switch on the capture of content in the instrumentation"
        )
    elif spans and not calls:
        reading.lacks_content("no span is a model call in the GenAI or OpenInference conventions")
    if others := len(spans) - len(reading.exchanges):
        reading.notes.append(f"left out {count(others, 'span')} around and beside the calls")
    if len(ids) > 1:
        reading.notes.append(
            f"its {len(ids)} traces of spans are taken as one run. If they are several, import "
            f"each with --only: {listed}"
        )
    return reading
