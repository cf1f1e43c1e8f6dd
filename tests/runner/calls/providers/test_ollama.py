import json

import pytest

from replay_runner.calls.providers.decode import decode
from replay_runner.calls.providers.fields import describe_field
from replay_runner.calls.providers.shape import ToolCall, ToolResult, Usage
from tests.support.modelcalls import HELLO, answered, asked, exchange, flags

CHUNKS = [
    {"model": "m", "message": {"role": "assistant", "thinking": "Hm."}, "done": False},
    {"message": {"content": "One\n"}, "done": False},
    {
        "message": {"tool_calls": [{"function": {"name": "f", "arguments": {"n": 1}}}]},
        "done": False,
    },
    {"done": True, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 4},
]


def lines(*chunks):
    return "".join(json.dumps(chunk) + "\n" for chunk in chunks).encode()


def test_a_stream_is_the_default_and_its_lines_are_joined():
    call = answered("ollama_chat", lines(*CHUNKS))
    assert (call.streamed, call.reasoning, call.text, flags(call)) == (True, "Hm.", "One\n", set())
    assert call.tool_calls == (ToolCall(name="f", arguments={"n": 1}),)
    assert call.usage == Usage(input_tokens=9, output_tokens=4)


@pytest.mark.parametrize("data", [lines(CHUNKS[0]), lines(*CHUNKS)[:-20]])
def test_a_stream_without_its_last_line_is_cut_off(data):
    assert flags(answered("ollama_chat", data)) == {"cut_off"}


def test_an_error_half_way_is_named():
    assert (
        answered("ollama_chat", lines(CHUNKS[0], {"error": "out of memory"})).error
        == "out of memory"
    )


def test_a_result_is_named_by_its_tool_and_options_are_parameters():
    result = {"role": "tool", "tool_name": "f", "content": "late"}
    call = asked("ollama_chat", messages=[*HELLO, result], options={"num_predict": 5})
    assert call.messages[1].tool_results == (ToolResult(name="f", content="late"),)
    assert call.parameters == {"num_predict": 5}


def test_the_prompt_of_a_generation_is_the_users():
    body = {"model": "m", "prompt": "Hi", "system": "Be brief."}
    assert [describe_field(name, body) for name in body] == [
        "model or parameters", "user input", "system prompt",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/chat", {"messages": HELLO}),
        ("/api/chat", {"model": "m", "messages": HELLO, "chatId": "7"}),
        ("/api/chat", {"model": "m", "messages": [HELLO[0] | {"id": "1"}]}),
        ("/api/generate", {"model": "m", "prompt": "A report", "send_to": "a@shop.test"}),
        ("/api/generate", {"model": "m", "keep_alive": 0}),
    ],
)
def test_another_services_request_to_that_path_is_no_model_call(path, body):
    assert decode(exchange(path, body)) is None
