import pytest

from replay_runner.calls.providers.shape import ToolCall, ToolResult
from tests.support.modelcalls import answered, asked, flags, sse

REFUSAL = {"type": "message", "content": [{"type": "refusal", "refusal": "No"}]}


@pytest.mark.parametrize(
    ("status", "members", "expected"),
    [
        ("completed", {"output": [REFUSAL]}, {"refused"}),
        ("incomplete", {"incomplete_details": {"reason": "max_output_tokens"}}, {"cut_off"}),
        ("incomplete", {"incomplete_details": {"reason": "max_messages"}}, {"cut_off"}),
        ("incomplete", {"incomplete_details": {"reason": "content_filter"}}, {"filtered"}),
        ("failed", {"error": {"code": "server_error", "message": "Oops"}}, {"error"}),
        ("failed", {"error": {"code": "bio_policy", "message": "No"}}, {"error", "filtered"}),
    ],
)
def test_outcomes(status, members, expected):
    response = {"status": status, "error": None, **members}
    for answer in (response, sse({"type": f"response.{status}", "response": response})):
        assert flags(answered("responses", answer)) == expected


def test_a_stream_that_ends_in_an_error_keeps_what_came():
    function = {"type": "function_call", "call_id": "c", "name": "f", "arguments": ""}
    events = [
        {"type": "response.created", "response": {"status": "in_progress", "output": []}},
        {"type": "response.reasoning_summary_text.delta", "output_index": 0, "delta": "Hm"},
        {"type": "response.output_text.delta", "output_index": 1, "delta": "One"},
        {"type": "response.output_item.added", "output_index": 2, "item": function},
        {"type": "response.function_call_arguments.delta", "output_index": 2, "delta": '{"n'},
        {"type": "error", "code": "server_error", "message": "Oops"},
    ]
    call = answered("responses", sse(*events))
    assert (call.reasoning, call.text, call.error) == ("Hm", "One", "server_error: Oops")
    assert call.tool_calls == (ToolCall(id="c", name="f", arguments='{"n'),)
    assert (call.stop_reason, call.cut_off) == ("", True)


def test_a_closing_event_that_does_not_repeat_the_output():
    done = {"type": "response.output_item.done", "output_index": 0, "item": REFUSAL}
    closing = {"type": "response.completed", "response": {"status": "completed", "output": []}}
    call = answered("responses", sse(done, closing))
    assert (call.text, flags(call)) == ("No", {"refused"})


def test_who_runs_each_tool():
    output = [
        {"type": "mcp_call", "id": "a", "name": "send", "arguments": "{}", "error": "Denied"},
        {"type": "custom_tool_call", "call_id": "b", "name": "sql", "input": "select 1"},
        {"type": "shell_call", "call_id": "c", "action": {"commands": ["ls"]}},
        {"type": "shell_call", "call_id": "d", "action": {"commands": ["pwd"]}},
        {"type": "shell_call_output", "call_id": "d", "output": "/"},
    ]
    call = answered("responses", {"status": "completed", "output": output})
    assert [(made.name, made.arguments, made.hosted) for made in call.tool_calls] == [
        ("send", {}, True),
        ("sql", "select 1", False),
        ("shell", {"action": {"commands": ["ls"]}}, False),
        ("shell", {"action": {"commands": ["pwd"]}}, True),
    ]
    assert call.hosted_results == (
        ToolResult(call_id="a", name="send", content="Denied", is_error=True),
        ToolResult(call_id="d", content="/"),
    )


def test_a_request():
    items = [
        {"role": "developer", "content": [{"type": "input_text", "text": "In French"}]},
        {"type": "function_call_output", "call_id": "c", "output": "4"},
    ]
    call = asked("responses", instructions="Be brief", input=items, previous_response_id="r")
    assert [(message.role, message.text, message.path) for message in call.messages] == [
        ("system", "Be brief", "instructions"),
        ("developer", "In French", "input[0]"),
        ("tool", "", "input[1]"),
    ]
    assert call.parameters == {"previous_response_id": "r"}
