import pytest

from replay_runner.calls.providers.decode import decode
from replay_runner.calls.providers.fields import describe_field
from replay_runner.calls.providers.shape import ToolCall, Usage
from tests.support.modelcalls import REQUESTS, answered, asked, exchange, flags, sse


def event(kind, index=0, **message):
    return {"type": kind, "index": index, "delta": {"message": message}}


def test_a_stream_joins_the_plan_and_the_pieces_of_each_call():
    usage = {
        "billed_units": {"input_tokens": 5},
        "tokens": {"input_tokens": 90.0, "output_tokens": 7},
    }
    events = [
        event("message-start", role="assistant", content=[], tool_calls=[]),
        event("tool-plan-delta", tool_plan="I will look."),
        event(
            "tool-call-start", tool_calls={"id": "a", "function": {"name": "f", "arguments": ""}}
        ),
        event("tool-call-delta", tool_calls={"function": {"arguments": '{"n"'}}),
        event("tool-call-delta", tool_calls={"function": {"arguments": ": 1}"}}),
        event("tool-call-start", 1, tool_calls={"id": "b", "function": {"name": "g"}}),
        {"type": "message-end", "delta": {"finish_reason": "TOOL_CALL", "usage": usage}},
    ]
    call = answered("cohere_v2", sse(*events))
    assert (call.reasoning, flags(call)) == ("I will look.", set())
    assert call.tool_calls == (
        ToolCall(id="a", name="f", arguments={"n": 1}),
        ToolCall(id="b", name="g", arguments={}),
    )
    assert call.usage == Usage(input_tokens=90, output_tokens=7)
    assert flags(answered("cohere_v2", sse(*events[:-1]))) == {"cut_off"}


@pytest.mark.parametrize(
    ("reason", "flag"), [("MAX_TOKENS", "cut_off"), ("ERROR", "error"), ("ERROR_TOXIC", "filtered")]
)
def test_how_an_answer_ended(reason, flag):
    assert flags(answered("cohere_v1", {"text": "So", "finish_reason": reason})) == {flag}


def test_a_result_that_is_a_document():
    content = [{"type": "document", "document": {"data": {"is": "late"}}}]
    call = asked("cohere_v2", messages=[{"role": "tool", "tool_call_id": "a", "content": content}])
    assert call.messages[0].tool_results[0].content == '{"is": "late"}'


def test_the_parts_of_a_conversation_in_version_1():
    made = {"name": "f", "parameters": {"n": 1}}
    body = {
        "preamble": "Be brief.", "message": "",
        "chat_history": [{"role": "USER", "message": "Hi"}, {"role": "CHATBOT", "tool_calls": [made]}],
        "tool_results": [{"call": made, "outputs": [{"is": "late"}]}],
    }  # fmt: skip
    messages = asked("cohere_v1", **body).messages
    assert [(m.role, describe_field(m.path, body)) for m in messages] == [
        ("system", "system prompt"), ("user", "user input"), ("assistant", "tool arguments"),
        ("tool", "tool result"),
    ]  # fmt: skip
    assert messages[3].tool_results[0].content == '{"is": "late"}'


@pytest.mark.parametrize(
    "more",
    [{"connectors": [{"id": "crm"}]}, {"conversation_id": "7"}, {"model": None}, {"to": "me"}],
)
def test_a_request_that_may_act_is_no_model_call(more):
    path, body = REQUESTS["cohere_v1"]
    assert decode(exchange(path, body | more)) is None
