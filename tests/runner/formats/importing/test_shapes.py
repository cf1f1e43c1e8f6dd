"""A framework's shape is read in full, or the trace can only be viewed and says why."""

import json

import pytest

from replay_runner.calls.providers.decode import decode
from replay_runner.trace.events import Http
from tests.support.importing import (
    chat_attributes,
    imported,
    langfuse,
    langsmith,
    otlp,
    span,
    trajectory,
)

USER = {"role": "user", "content": "Where is 1042?"}
ORDER = {"order": 1042}
CHAT_CALL = {
    "id": "c",
    "type": "function",
    "function": {"name": "f", "arguments": json.dumps(ORDER)},
}
VERCEL_CALL = {"toolCallId": "c", "toolName": "f", "input": ORDER}
RESULT = {"role": "tool", "tool_call_id": "c", "content": "late"}


def calls(result):
    return list(filter(None, map(decode, result.trace.of_type(Http))))


def serialized(kind, **fields):
    return {"lc": 1, "type": "constructor", "id": ["langchain", "messages", kind], "kwargs": fields}


ASKING = {
    "chat": {"role": "assistant", "tool_calls": [CHAT_CALL]},
    "choice": {"index": 0, "message": {"role": "assistant", "tool_calls": [CHAT_CALL]}},
    "langchain": serialized("AIMessage", content="", tool_calls=[{"id": "c", "name": "f", "args": ORDER}]),
    "no blocks": {"type": "ai", "content": [], "tool_calls": [CHAT_CALL]},
    "langchain on anthropic": {
        "type": "ai", "tool_calls": [{"id": "c", "name": "f", "args": ORDER}],
        "content": [{"type": "tool_use", "id": "c", "name": "f", "input": ORDER}],
    },
    "vercel": {"role": "assistant", "content": [{"type": "tool-call"} | VERCEL_CALL]},
    "vercel in langfuse": {"role": "assistant", "tool_calls": json.dumps([VERCEL_CALL])},
    "koog": {"role": "assistant", "content": json.dumps([CHAT_CALL])},
    "adk": {"content": {"role": "model", "parts": [
        {"function_call": {"id": "c", "name": "f", "args": ORDER}, "text": None}
    ]}},
    "responses": {"type": "function_call", "call_id": "c", "name": "f", "arguments": json.dumps(ORDER)},
}  # fmt: skip
RESULTS = {
    "langchain": serialized("ToolMessage", content="late", tool_call_id="c"),
    "langchain.js": {"role": "f", "content": "late", "additional_kwargs": {}},
    "no id": {"role": "tool", "content": "late"},
    "vercel": {"role": "tool", "content": [
        {"type": "tool-result", "toolCallId": "c", "output": {"type": "text", "value": "late"}}
    ]},
    "microsoft": {"role": "tool", "parts": [{
        "type": "tool_call_response", "id": "c",
        "response": json.dumps({"type": "function_result", "call_id": "c", "result": "late"}),
    }]},
}  # fmt: skip


@pytest.mark.parametrize(
    ("asking", "answering"),
    [*((a, RESULT) for a in ASKING.values()), *((ASKING["chat"], r) for r in RESULTS.values())],
    ids=[*ASKING, *(f"result of {name}" for name in RESULTS)],
)
def test_a_tool_call_and_its_result_stay_what_they_are(tmp_path, asking, answering):
    result = imported(tmp_path, langfuse(input=[USER, asking, answering], output=asking))
    (call,) = calls(result)
    for said in (call, call.messages[1]):
        assert (said.text, [(c.id, c.name, c.arguments) for c in said.tool_calls]) == (
            "",
            [("c", "f", ORDER)],
        )
    assert [(r.call_id, r.content) for r in call.messages[2].tool_results] == [("c", "late")]
    assert result.document()["replayable"]


def says(**fields):
    return langfuse(output={"role": "assistant"} | fields)


def with_copy(messages, output):
    return langfuse(output=output, metadata={"attributes": {"gen_ai.output.messages": messages}})


def page(**meta):
    return {"data": langfuse()["observations"], "meta": meta}


AGENT = {"source": "agent", "message": "Shipped."}
ASKED = {"source": "user", "message": "Where is 1042?"}
CHOICE = {"message": {"role": "assistant", "content": "A"}}


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (langfuse(output={"completion": "Shipped."}), "an object with `completion` and no role"),
        (says(content="", actions=[CHAT_CALL]), "a message's field `actions`"),
        (says(content=[{"type": "invoke", "name": "f"}]), "a block of type `invoke`"),
        (says(parts=[{"type": "plan", "content": "x"}]), "a part of type `plan`"),
        (says(parts=[{"tool_request": {"name": "f"}}]), "a part with `toolRequest`"),
        (says(content="Let me see.", finish_reason="tool_calls"), "in tool calls, without them"),
        (says(content=""), "no text and no tool call"),
        (says(tool_calls=[{"id": "c"}]), "a tool call with no name"),
        (langfuse(output={"choices": [CHOICE, CHOICE]}), "several choices"),
        (langfuse(output=[CHOICE["message"]] * 2), "several choices"),
        (langfuse(input={"input": "Hi", "history": ["A"]}), "beside `input` the field `history`"),
        (with_copy([{"role": "assistant", "parts": [{"type": "plan"}]}], "So."), "of type `plan`"),
        (with_copy([CHOICE | {"finish_reason": "tool_calls"}], CHOICE), "in tool calls, without them"),
        (langfuse(output=USER), "an answer from `user`"),
        (langfuse(output="None"), "printed as text"),
        (langfuse(output="ChatCompletion(id='c', choices=[])"), "printed as text"),
        (langfuse(output='{"role": "assistant", "content": "Shi'), "or cut off"),
        (langfuse(input="system: Be brief.\nuser: Hi"), "printed as text"),
        (langfuse(input=["role='user' content='Hi'"]), "a message that is no object"),
        (langfuse(input=[{"role": "critic", "content": "Hi"}]), "the role `critic`"),
        (langfuse(input={"prompts": ["A", "B"]}), "a batch of prompts"),
        (langfuse(input=[USER, RESULT]), "and not the call that it answers"),
        (page(page=1, totalItems=51, totalPages=2), "partial: it holds 1 of the reply's 51"),
        (page(cursor="abc"), "partial: it has the cursor of a further page"),
        ({"runs": [langsmith()], "cursors": {"next": "abc"}}, "partial: it has the cursor"),
        (langsmith(child_run_ids=["r2"]), "partial: it names child runs"),
        (trajectory(continued_trajectory_ref="next.json"), "partial: the run goes on"),
        (trajectory(ASKED, AGENT | {"llm_call_count": 3}), "step 2 stands for 3 model calls"),
        (trajectory(ASKED, AGENT | {"observation": {"results": [{"content": "$"}]}}), "no tool call"),
        ({"interactions": [{"method": "sample", "request": {"raw": "AA=="}}]}, "carried no plain HTTP"),
        ({"interactions": [], "grpc_interactions": [{}]}, "left out 1 interaction"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_what_is_not_known_in_full_is_only_viewed(tmp_path, content, reason):
    document = imported(tmp_path, content).document()
    assert not document["replayable"] and reason in " ".join(document["notes"])


def test_the_copy_of_an_answer_that_has_its_tool_calls_counts(tmp_path):
    whole = {"choices": [{"message": {"content": "A", "toolCalls": [CHAT_CALL]}}]}
    (call,) = calls(imported(tmp_path, with_copy([CHOICE], whole)))
    assert (call.text, [made.name for made in call.tool_calls]) == ("A", ["f"])


@pytest.mark.parametrize("output", [[CHAT_CALL], [VERCEL_CALL]])
def test_an_answer_that_is_only_a_list_of_calls(tmp_path, output):
    (call,) = calls(imported(tmp_path, langfuse(output=output)))
    assert (call.text, [(made.name, made.arguments) for made in call.tool_calls]) == (
        "",
        [("f", ORDER)],
    )


def test_a_providers_text_that_looks_like_a_call_stays_text(tmp_path):
    text = json.dumps([CHAT_CALL])
    (call,) = calls(
        imported(tmp_path, langfuse(output={"choices": [{"message": {"content": text}}]}))
    )
    assert (call.text, call.tool_calls) == (text, ())


def test_what_is_not_understood_is_shown_as_it_was_found(tmp_path):
    (call,) = calls(imported(tmp_path, langfuse(output={"completion": "Shipped."})))
    assert call.text == '(not understood) {"completion": "Shipped."}'


def test_all_the_pages_of_version_4_are_whole_and_keep_their_trace_fields(tmp_path):
    own = {"sessionId": "s1", "release": "2.1", "environment": "staging", "traceName": "support"}
    pages = [
        {"data": langfuse(id=name, **own)["observations"], "meta": meta}
        for name, meta in (("g1", {"cursor": "abc"}), ("g2", {}))
    ]
    result = imported(tmp_path, pages)
    assert (len(calls(result)), result.document()["replayable"]) == (2, True)
    assert result.trace.run.meta == {
        "run_id": "t1", "agent_name": "support", "release_version": "2.1", "environment": "staging",
        "session_id": "s1",
    }  # fmt: skip


LONG = {"endTimeUnixNano": str(1_700_000_009 * 10**9)}


@pytest.mark.parametrize(
    "outer",
    [
        span(1, chat_attributes(), **LONG, name="span 2"),
        span(1, chat_attributes("Where is 1043?"), **LONG),
        span(1, chat_attributes() | {"gen_ai.response.model": "other"}, **LONG),
        span(1, chat_attributes()),
    ],
    ids=["same code", "other question", "other model", "earlier"],
)
def test_two_calls_with_one_answer_stay_two(tmp_path, outer):
    inner = span(2, chat_attributes() | {"gen_ai.response.model": "m-1"})
    assert len(calls(imported(tmp_path, otlp(outer, inner)))) == 2


def test_a_span_around_several_calls_does_not_stand_for_them(tmp_path):
    bare = {"gen_ai.operation.name": "chat"}
    content = otlp(span(1, chat_attributes()), span(2, bare, parent=1), span(3, bare, parent=1))
    document = imported(tmp_path, content).document()
    assert (document["model_calls"], document["replayable"]) == (2, False)
