import pytest

from replay_runner.calls.providers.shape import ToolCall, Usage
from tests.support.modelcalls import answered, asked, flags, frame


def delta(index, **members):
    return frame("contentBlockDelta", {"contentBlockIndex": index, "delta": members})


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("end_turn", set()),
        ("max_tokens", {"cut_off"}),
        ("guardrail_intervened", {"filtered"}),
        ("content_filtered", {"filtered"}),
        ("malformed_tool_use", {"error"}),
    ],
)
def test_outcomes(reason, expected):
    for answer in ({"stopReason": reason}, frame("messageStop", {"stopReason": reason})):
        call = answered("converse", answer)
        assert (call.stop_reason, flags(call)) == (reason, expected)


def test_reasoning_a_call_with_no_arguments_and_cached_tokens():
    start = {"contentBlockIndex": 1, "start": {"toolUse": {"toolUseId": "t", "name": "now"}}}
    usage = {"inputTokens": 1, "outputTokens": 2, "cacheReadInputTokens": 10}
    frames = [
        delta(0, reasoningContent={"text": "Hm"}),
        delta(0, reasoningContent={"signature": "c2ln"}),
        frame("contentBlockStart", start),
        frame("messageStop", {"stopReason": "tool_use"}),
        frame("metadata", {"usage": usage}),
    ]
    call = answered("converse", b"".join(frames))
    assert (call.reasoning, call.text) == ("Hm", "")
    assert call.tool_calls == (ToolCall(id="t", name="now", arguments={}),)
    assert call.usage == Usage(input_tokens=11, output_tokens=2, cached_tokens=10)


def test_an_exception_in_the_stream():
    exception = frame("throttlingException", {"message": "Slow down"}, ":exception-type")
    call = answered("converse", delta(0, text="One") + exception)
    assert (call.text, call.error, call.cut_off) == ("One", "throttlingException: Slow down", True)


def test_an_http_error():
    assert answered("converse", {"message": "No access"}, 403).error == "HTTP 403: No access"


def test_parameters():
    tool_config = {"tools": [{"cachePoint": {"type": "default"}}], "toolChoice": {"any": {}}}
    call = asked("converse", inferenceConfig={"maxTokens": 5}, toolConfig=tool_config)
    assert (call.parameters, call.tools) == ({"maxTokens": 5, "toolChoice": {"any": {}}}, ())
