"""Each convention gives the same call, and it is compared by what was said."""

import json

import pytest

from replay_runner.base.errors import InputError
from replay_runner.calls.providers.decode import decode
from replay_runner.trace.events import Http
from replay_runner.verdict.compare import compare
from tests.support.exchanges import MadeTrace, http
from tests.support.importing import (
    CHAT,
    any_value,
    chat_attributes,
    imported,
    in_protobuf,
    key_values,
    langfuse,
    langsmith,
    otlp,
    span,
    trajectory,
)
from tests.support.stored import leaks, stored_bytes

QUESTION, ANSWER = "Where is 1042?", "Shipped."
BARE = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}


def calls(result):
    return list(filter(None, map(decode, result.trace.of_type(Http))))


def with_logs(**choice):
    records = [
        {"spanId": f"{1:016x}", "eventName": "gen_ai.user.message", "body": any_value(choice)},
        {
            "spanId": f"{1:016x}",
            "attributes": key_values({"event.name": "gen_ai.choice"}),
            "body": any_value({"message": {"content": ANSWER} if choice else {}}),
        },
    ]
    lines = otlp(span(1, BARE)), {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}
    return "\n".join(map(json.dumps, lines)).encode()


def as_the_collector_writes(lines):
    messages = [in_protobuf(json.loads(line)) for line in lines.splitlines()]
    return b"".join(len(message).to_bytes(4) + message for message in messages)


CONVENTIONS = {
    "protobuf": in_protobuf(otlp(span(1, chat_attributes()))),
    "protobuf with logs": as_the_collector_writes(with_logs(content=QUESTION)),
    "json after a blank line": b"\n" + json.dumps(otlp(span(1, chat_attributes()))).encode(),
    "langsmith": langsmith(),
    "langsmith page": {"runs": [langsmith()], "cursors": {"next": None}},
    "langsmith tree": langsmith(id="root", run_type="chain", child_runs=[langsmith()]),
    "langsmith upload": {
        "post": [langsmith(outputs={}, end_time=None, start_time=1740823200500)],
        "patch": [{"id": "r1", "outputs": {"output": ANSWER}, "inputs": None}],
    },
    "langsmith updates": [
        langsmith(outputs=None), {"id": "r1", "dotted_order": "Zr1", "outputs": {"output": ANSWER}}
    ],
    "atif": trajectory(),
    "vercel": otlp(span(1, {
        "ai.operationId": "ai.streamText.doStream", "ai.response.text": ANSWER,
        "ai.prompt.messages": json.dumps([{"role": "user", "content": [{"type": "text", "text": QUESTION}]}]),
    })),
    "twins": otlp(
        span(1, chat_attributes(), endTimeUnixNano=str(1_700_000_009 * 10**9)), span(2, chat_attributes())
    ),
    "genai": otlp(span(1, chat_attributes())),
    "genai structured": otlp(span(1, BARE | {
        key: json.loads(value) for key, value in chat_attributes().items() if "messages" in key
    })),
    "genai logs": with_logs(content=QUESTION),
    "genai flat": otlp(span(1, BARE | {
        "gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": QUESTION,
        "gen_ai.completion.0.content": ANSWER,
    })),
    "openinference": otlp(span(1, {
        "openinference.span.kind": "LLM",
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.contents.0.message_content.type": "text",
        "llm.input_messages.0.message.contents.0.message_content.text": QUESTION,
        "llm.output_messages.0.message.content": ANSWER,
    })),
    "langfuse": langfuse(),
    "langfuse api": {"data": langfuse(input=json.dumps(QUESTION)[1:-1], output=ANSWER)["observations"]},
    "langfuse twice encoded": langfuse(
        input=json.dumps(json.dumps({"messages": [{"type": "human", "content": QUESTION}]}))
    ),
    "nested and resent": otlp(
        span(1, chat_attributes("the framework's view")), span(2, BARE, parent=1),
        span(3, chat_attributes(), parent=2), span(3, chat_attributes(), parent=2),
        span(4, BARE, parent=3),
    ),
}  # fmt: skip


@pytest.mark.parametrize("content", CONVENTIONS.values(), ids=CONVENTIONS)
def test_each_convention_gives_the_same_call(tmp_path, content):
    result = imported(tmp_path, content)
    (call,) = calls(result)
    assert ([(m.role, m.text) for m in call.messages], call.text) == ([("user", QUESTION)], ANSWER)
    assert result.document()["replayable"]


@pytest.mark.parametrize(
    "content",
    [
        otlp(span(1, BARE)),
        with_logs(),
        otlp(span(1, chat_attributes()), span(2, chat_attributes() | {"gen_ai.output.messages": ""})),
        otlp(CONVENTIONS["genai flat"]["resourceSpans"][0]["scopeSpans"][0]["spans"][0]
             | {"droppedAttributesCount": 3}),
        otlp(span(1, {"openinference.span.kind": "LLM", "input.value": "__REDACTED__",
                      "llm.input_messages.0.message.role": "user",
                      "llm.input_messages.0.message.content": "__REDACTED__",
                      "llm.output_messages.0.message.content": ANSWER})),
    ],
    ids=["off", "empty logs", "one answer", "dropped", "masked"],
)  # fmt: skip
def test_spans_without_content_are_only_viewed(tmp_path, content):
    document = imported(tmp_path, content).document()
    assert not document["replayable"] and document["model_calls"]
    assert "switch on the capture of content" in document["notes"][0]


def test_a_failed_span_is_an_error_that_is_not_retried(tmp_path):
    failed = {"code": 2, "message": "RateLimitError: Error code: 429 - slow down"}
    attributes = chat_attributes() | {"gen_ai.output.messages": ""}
    (exchange,) = imported(tmp_path, otlp(span(1, attributes, status=failed))).trace.of_type(Http)
    assert exchange.response.status == 429
    assert ("x-should-retry", "false") in exchange.response.headers


def test_several_traces_are_one_run_unless_one_is_chosen(tmp_path):
    content = otlp(
        span(1, chat_attributes()), span(2, chat_attributes(answer="No."), trace="cd" * 16)
    )
    both = imported(tmp_path, content)
    assert len(calls(both)) == 2 and "--only" in both.notes[0]
    chosen = imported(tmp_path, content, only="cd")
    assert ([c.text for c in calls(chosen)], chosen.trace.run.meta) == (
        ["No."],
        {"run_id": "cd" * 16},
    )
    with pytest.raises(InputError, match=f"0 traces whose id starts with ef. Its ids: {'ab' * 16}"):
        imported(tmp_path, content, only="ef")


def test_a_key_in_a_span_is_not_stored(tmp_path):
    key = "sk-" + "Ab12" * 8
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.result": key}
    content = otlp(span(1, chat_attributes(f"Use {key}", key) | {"session.id": key}), span(2, tool))
    assert imported(tmp_path, content).trace.step_count == 2
    assert leaks(stored_bytes(tmp_path / ".replay"), [key]) == []


def test_a_span_with_the_whole_request_shows_that_a_parameter_is_new(tmp_path):
    body = {"model": "m", "messages": [{"role": "user", "content": QUESTION}]}
    attributes = {"input.value": json.dumps(body), "llm.output_messages.0.message.content": ANSWER}
    recorded = imported(
        tmp_path, otlp(span(1, attributes | {"openinference.span.kind": "LLM"}))
    ).trace
    replayed = MadeTrace(
        http(body | {"tool_choice": "none"}, CHAT, answered_from=1),
        role="replay",
        parent=recorded.id,
    )
    assert [d.path for d in compare(recorded, replayed).divergences] == ["tool_choice"]


HISTORY = [
    {"role": "user", "parts": [{"type": "text", "content": QUESTION}]},
    {"role": "assistant", "parts": [
        {"type": "tool_call", "id": f"c{n}", "name": "status", "arguments": {"order": n}} for n in (1, 2)
    ]},
    {"role": "tool", "parts": [
        {"type": "tool_call_response", "id": f"c{n}", "response": {"is": state}}
        for n, state in ((1, "shipped"), (2, "late"))
    ]},
]  # fmt: skip


def as_chat(ids=("x", "y"), **changes):
    function = [{"name": "status", "arguments": f'{{"order":{n}}}'} for n in (1, 2)]
    messages = [
        {"role": "user", "content": QUESTION},
        {"role": "assistant", "tool_calls": [
            {"id": i, "function": f} for i, f in zip("xy", function, strict=True)
        ]},
        {"role": "tool", "tool_call_id": ids[0], "content": '{"is":"shipped"}'},
        {"role": "tool", "tool_call_id": ids[1], "content": '{"is":"late"}'},
    ]  # fmt: skip
    return http({"model": "m", "messages": messages, "max_completion_tokens": 9} | changes, CHAT)


def as_gemini():
    contents = [
        {"role": "user", "parts": [{"text": QUESTION}]},
        {"role": "model", "parts": [
            {"functionCall": {"name": "status", "args": {"order": n}}} for n in (1, 2)
        ]},
        {"role": "user", "parts": [
            {"functionResponse": {"name": "status", "response": {"is": s}}} for s in ("shipped", "late")
        ]},
    ]  # fmt: skip
    body = {"contents": contents, "generationConfig": {"maxOutputTokens": 9}}
    return http(body, "https://g.test/v1/models/m:generateContent")


@pytest.mark.parametrize(
    ("request_", "paths"),
    [
        (as_chat(), []),
        (as_gemini(), []),
        (as_chat(ids=("y", "x")), ["messages[2].tool_call_id", "messages[3].tool_call_id"]),
        (as_chat(model="other"), ["model"]),
        (as_chat(max_completion_tokens=10), ["max_tokens"]),
        (as_chat(temperature=0), ["temperature"]),
        (as_chat(user="u", tools=[{"function": {"name": "status"}}]), []),
    ],
)
def test_calls_match_by_what_was_said_in_any_api(tmp_path, request_, paths):
    attributes = {"gen_ai.input.messages": json.dumps(HISTORY), "gen_ai.request.max_tokens": 9}
    recorded = imported(tmp_path, otlp(span(1, chat_attributes() | attributes))).trace
    replayed = MadeTrace(
        lambda step: request_(step).model_copy(update={"answered_from": 1}),
        role="replay",
        parent=recorded.id,
    )
    report = compare(recorded, replayed)
    places = [place for d in report.divergences for place in (d, *d.echoes)]
    assert sorted(place.path for place in places) == paths
    is_named = any(text.endswith("does not hold: tools, user") for text in report.not_compared)
    assert is_named == (b'"user": "u"' in replayed.events[0].request.body.read())


@pytest.mark.parametrize("given", [9, 9.0, "9.0"])
def test_a_count_of_tokens_may_be_written_with_a_point(tmp_path, given):
    attributes = chat_attributes() | {"gen_ai.usage.input_tokens": given}
    (call,) = calls(imported(tmp_path, otlp(span(1, attributes))))
    assert call.usage.input_tokens == 9
