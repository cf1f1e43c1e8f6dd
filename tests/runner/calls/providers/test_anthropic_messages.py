import base64
import json

import pytest

from replay_runner.calls.providers.shape import ToolCall, ToolResult, Usage
from tests.support.modelcalls import answered, asked, flags, frame, sse


def events(stop_reason):
    usage = {"input_tokens": 3, "cache_read_input_tokens": 10, "cache_creation_input_tokens": 5}
    no_arguments = {"type": "tool_use", "id": "t", "name": "now", "input": {}}
    return [
        {"type": "message_start", "message": {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
        {"type": "content_block_start", "index": 1, "content_block": no_arguments},
        {"type": "content_block_delta", "index": 1, "delta": {"partial_json": ""}},
        {
            "type": "message_delta",
            "delta": {"stop_reason": stop_reason},
            "usage": {"input_tokens": None, "output_tokens": 7},
        },
        {"type": "message_stop"},
    ]


def in_bedrock_chunks(stream):
    encoded = (base64.b64encode(json.dumps(event).encode()).decode() for event in stream)
    return b"".join(frame("chunk", {"bytes": event}) for event in encoded)


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("end_turn", set()),
        ("refusal", {"refused"}),
        ("schema_enforcement_failed", {"error"}),
        ("max_tokens", {"cut_off"}),
        ("model_context_window_exceeded", {"cut_off"}),
    ],
)
def test_outcomes(reason, expected):
    for answer in ({"content": [], "stop_reason": reason}, sse(*events(reason))):
        call = answered("messages", answer)
        assert (call.stop_reason, flags(call)) == (reason, expected)


def test_a_stream_reads_the_same_from_bedrock():
    call = answered("messages", sse(*events("tool_use")))
    assert (call.text, call.tool_calls) == ("Hi", (ToolCall(id="t", name="now", arguments={}),))
    assert call.usage == Usage(input_tokens=18, output_tokens=7, cached_tokens=10)
    assert answered("messages", in_bedrock_chunks(events("tool_use"))) == call


def test_an_incomplete_block_is_no_tool_call():
    stream = events("max_tokens")
    stream.insert(-2, {"type": "content_block_stop", "index": 1, "incomplete": True})
    call = answered("messages", sse(*stream))
    assert (call.text, call.tool_calls) == ("Hi", ())


def test_a_bedrock_guardrail():
    verdict = {"amazon-bedrock-guardrailAction": "INTERVENED"}
    stream = in_bedrock_chunks([*events("end_turn")[:-1], {"type": "message_stop", **verdict}])
    for answer in ({"stop_reason": "end_turn", **verdict}, stream):
        assert flags(answered("messages", answer)) == {"filtered"}


def test_a_failed_result_beside_the_users_words():
    result = {
        "type": "tool_result",
        "tool_use_id": "t",
        "content": [{"type": "text", "text": "No such file"}],
        "is_error": True,
    }
    turn = {"role": "user", "content": [result, {"type": "text", "text": "Go on"}]}
    (message,) = asked("messages", messages=[turn]).messages
    assert (message.role, message.text) == ("user", "Go on")
    assert message.tool_results == (ToolResult(call_id="t", content="No such file", is_error=True),)


def test_a_compactions_tokens_are_counted_once_and_the_messages_own_are_not_counted_twice():
    counts = {"input_tokens": 20, "output_tokens": 3}
    compaction = {"input_tokens": 900, "output_tokens": 50, "cache_read_input_tokens": 100}
    usage = counts | {
        "iterations": [compaction | {"type": "compaction"}, counts | {"type": "message"}]
    }
    streamed = sse(*events("end_turn")[:1], {"type": "message_delta", "usage": usage})
    assert answered("messages", {"content": [], "usage": usage}).usage == Usage(
        input_tokens=1020, output_tokens=53, cached_tokens=100
    )
    assert answered("messages", streamed).usage.output_tokens == 53
