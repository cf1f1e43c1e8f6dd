"""Chooses the spans that stand for model and tool calls, and makes each an exchange."""

from collections.abc import Iterable, Iterator

from replay_mocks import answers, hooks
from replay_mocks.exchange import Body, Request
from replay_runner.base.loose_json import Object, as_text, string
from replay_runner.calls.providers import rebuild
from replay_runner.calls.providers.parts import INSTRUCTING, Answer
from replay_runner.calls.providers.shape import Message
from replay_runner.formats.importing import limits, normalize
from replay_runner.formats.importing.normalize import Reading
from replay_runner.formats.importing.spans.answers import (
    answer_id,
    answered_in,
    as_call,
    failure_status,
)
from replay_runner.formats.importing.spans.prompts import Asked, asked_in
from replay_runner.formats.importing.spans.repeats import (
    Report,
    ToolUse,
    one_of_each,
    one_of_each_use,
)
from replay_runner.formats.importing.spans.span import NotUnderstood, Span, unwrapped
from replay_runner.trace.events import Http
from replay_runner.verdict import conversation
from replay_runner.views.text import count, one_line

_UNKNOWN = Message(role="user", text="(the span does not hold this prompt)")
_RAW_PROMPTS = (
    "gen_ai.input.messages",
    "input.value",
    "gen_ai.prompt",
    "langfuse.observation.input",
)
_RAW_ANSWERS = ("gen_ai.output.messages", "output.value", "gen_ai.completion",
                "langfuse.observation.output")  # fmt: skip
_META = {
    "agent_name": ("gen_ai.agent.name", "service.name"),
    "release_version": ("service.version",),
    "environment": ("deployment.environment.name", "deployment.environment"),
    "session_id": ("session.id", "gen_ai.conversation.id"),
}
_TOOL_INPUTS = ("gen_ai.tool.call.arguments", "input.value", "gcp.vertex.agent.tool_call_args",
                "ai.toolCall.args", "traceloop.entity.input", "langfuse.observation.input")  # fmt: skip
_TOOL_OUTPUTS = ("gen_ai.tool.call.result", "output.value", "gcp.vertex.agent.tool_response",
                 "ai.toolCall.result", "traceloop.entity.output", "langfuse.observation.output")  # fmt: skip


def _times(span: Span, start: float) -> tuple[float, float, float]:
    return span.start - start, span.end - start, span.end - start


def _as_found(span: Span, *names: str) -> str:
    return f"(not understood) {as_text(span.first(*names))}".strip()


def _lacks_a_call(messages: list[Message]) -> bool:
    """Only a prompt that goes on from a history which the provider keeps may begin with results."""
    dialogue = [message for message in messages if message.role not in INSTRUCTING]
    if dialogue and all(r.call_id for r in dialogue[0].tool_results) and dialogue[0].tool_results:
        return False
    called = {call.id for message in dialogue for call in message.tool_calls}
    return any(r.call_id not in called for message in dialogue for r in message.tool_results)


def _why_incomplete(calls: list[Report]) -> str:
    if any(c.said and not c.last_turn for c in calls) and any(
        c.last_turn and not c.said for c in calls
    ):
        return "some spans hold only a prompt, and others only an answer"
    return "switch on the capture of content in the instrumentation"


def _model_call(span: Span, start: float) -> Report:
    asked, said, obscure = None, None, ""
    try:
        asked = asked_in(span)
    except NotUnderstood as error:
        obscure = f"its prompt holds {error}"
        asked = Asked([Message(role="user", text=_as_found(span, *_RAW_PROMPTS))])
    try:
        said = answered_in(span)
    except NotUnderstood as error:
        if not span.error:
            obscure = obscure or f"its output holds {error}"
            said = as_call(span, Answer(texts=[_as_found(span, *_RAW_ANSWERS)]))
    asked = asked or Asked(None, model=string(span.first("gen_ai.request.model")))
    fields: Object = {"model": asked.model} if asked.model else {}
    turns = conversation.turns(asked.messages or (), keep_ids=True)
    fields["messages"] = turns or conversation.turns([_UNKNOWN], keep_ids=True)
    if asked.tools is not None:
        fields["tools"] = conversation.declarations(asked.tools)
    request, times = conversation.request(asked.parameters | fields), _times(span, start)
    if said or not span.error:
        response = rebuild.response(said or as_call(span, Answer()), request, answer_id(span))
        exchange = normalize.exchange(request, response, times)
    elif status := failure_status(span):
        # The span covers the SDK's own retries, so this answer tells it to make none.
        body = {"type": "error", "error": {"message": span.error}, "message": span.error}
        exchange = normalize.exchange(request, answers.made_up(status, body), times)
    else:
        exchange = normalize.exchange(request, None, times, ending="dropped", error=span.error)
    is_whole = bool(turns) and bool(said or span.error) and not obscure
    if not obscure and _lacks_a_call(asked.messages or []):
        obscure = "its prompt holds a tool's result, and not the call that it answers"
    last_turn = turns[-1] if turns else None
    return Report(span, exchange, said, last_turn, is_whole, asked.has_every_parameter, obscure)


def _tool_use(span: Span) -> ToolUse:
    name = string(span.first("gen_ai.tool.name", "tool.name", "ai.toolCall.name")) or span.name
    return ToolUse(span, name, unwrapped(span.first(*_TOOL_INPUTS)))


def _tool_call(use: ToolUse, start: float) -> Http:
    """Returns a tool's span as the exchange that the hooks would have reported."""
    span, call = use.span, {"name": use.name, "arguments": use.arguments, "guarded": False}
    outcome: Object = {"result": unwrapped(span.first(*_TOOL_OUTPUTS))}
    if span.error:
        outcome = {"error": {"type": "Exception", "message": span.error, "args": [span.error]}}
    request = Request(
        method="POST", url=f"{hooks.PREFIX}tool", headers=(("content-type", "application/json"),),
        body=Body(as_text(call).encode()),
    )  # fmt: skip
    response = answers.made_up(200, {"run": False, **outcome})
    return normalize.exchange(request, response, _times(span, start))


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
    calls = one_of_each([_model_call(span, start) for span in spans if span.kind == "model"], by_id)
    uses = one_of_each_use([_tool_use(span) for span in spans if span.kind == "tool"])
    tools = [_tool_call(use, start) for use in uses]
    reading.exchanges = [*(call.exchange for call in calls), *tools]
    if not all(call.has_every_parameter for call in calls):
        reading.lacks.add("parameters")
    if obscure := [call for call in calls if call.obscure]:
        reading.lacks_content(
            f"{len(obscure)} of {count(len(calls), 'model call')} in a shape that is not understood. "
            f"The first is {one_line(obscure[0].span.name, 60)}: {one_line(obscure[0].obscure, 200)}"
        )
    if emptied := sum(not (call.is_whole or call.obscure) for call in calls):
        reading.lacks_content(
            f"{emptied} of {count(len(calls), 'model call')} without the messages or the answer: "
            + _why_incomplete(calls)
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
