import pytest

from replay_runner.calls.providers.decode import decode
from replay_runner.calls.providers.fields import describe_field
from replay_runner.calls.providers.shape import ToolCall, Usage
from tests.support.modelcalls import REQUESTS, answered, asked, exchange, flags, sse

CALL = {"type": "function_call", "id": "c", "name": "f", "arguments": {"n": 1}}


def text(words):
    return {"type": "text", "text": words}


def test_each_kind_of_step_has_its_role_and_its_cause():
    steps = [
        {"type": "user_input", "content": [text("Hi"), {"type": "image", "uri": "gs://a"}]},
        {"type": "model_output", "content": [text("Let me see.")]},
        CALL,
        {"type": "function_result", "call_id": "c", "result": [text("late")], "is_error": True},
    ]
    call = asked("interactions", input=steps, generation_config={"max_output_tokens": 5})
    assert [(m.role, describe_field(m.path, {"input": steps})) for m in call.messages] == [
        ("user", "user input"), ("assistant", "assistant message"), ("assistant", "tool arguments"),
        ("tool", "tool result"),
    ]  # fmt: skip
    (result,) = call.messages[3].tool_results
    assert (result.content, result.is_error, call.parameters) == (
        "late",
        True,
        {"max_output_tokens": 5},
    )
    assert call.messages[0].attachments[0].reference == "gs://a"


def test_a_stream_joins_what_a_step_began_with_and_its_deltas():
    def start(index, step):
        return {"event_type": "step.start", "index": index, "step": step}

    def delta(index, piece):
        return {"event_type": "step.delta", "index": index, "delta": piece}

    usage = {"total_input_tokens": 9, "total_output_tokens": 4, "total_thought_tokens": 3}
    events = [
        start(0, {"type": "thought", "summary": [text("Hm.")]}),
        delta(0, {"type": "thought_signature", "signature": "AA=="}),
        start(1, {"type": "model_output", "content": [text("One, ")]}),
        delta(1, text("two.")),
        start(2, CALL | {"arguments": {}}),
        *(delta(2, {"type": "arguments_delta", "arguments": piece}) for piece in ('{"n"', ": 1}")),
        {
            "event_type": "interaction.completed",
            "interaction": {"status": "completed", "usage": usage},
        },
    ]
    call = answered("interactions", sse(*events))
    assert (call.reasoning, call.text, flags(call)) == ("Hm.", "One, two.", set())
    assert call.tool_calls == (ToolCall(id="c", name="f", arguments={"n": 1}),)
    assert call.usage == Usage(input_tokens=9, output_tokens=7, reasoning_tokens=3)
    assert flags(answered("interactions", sse(*events[:-1]))) == {"cut_off"}


def test_a_tool_that_google_ran_is_hosted_and_the_input_is_no_answer():
    steps = [
        {"type": "user_input", "content": [text("Hi")]},
        CALL | {"type": "mcp_server_tool_call"},
        {"type": "mcp_server_tool_result", "call_id": "c", "result": "done"},
    ]
    call = answered("interactions", {"status": "completed", "steps": steps})
    assert (call.text, call.tool_calls[0].hosted, call.hosted_results[0].content) == (
        "",
        True,
        "done",
    )


def test_the_first_revision_and_a_failure():
    assert answered("interactions", {"status": "completed", "outputs": [text("Hi")]}).text == "Hi"
    failed = {"status": "failed", "errors": [{"code": "internal", "message": "no"}]}
    assert answered("interactions", failed).error == "internal: no"


@pytest.mark.parametrize("name", ["agent", "environment", "webhook_config"])
def test_a_request_that_makes_google_act_is_no_model_call(name):
    path, body = REQUESTS["interactions"]
    assert decode(exchange(path, body | {name: "remote"})) is None
