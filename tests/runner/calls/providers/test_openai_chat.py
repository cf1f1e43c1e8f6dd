import pytest

from replay_runner.calls.providers.shape import Attachment, ToolCall, ToolResult
from tests.support.modelcalls import answered, asked, flags, sse

BLOCKED = {"violence": {"filtered": True, "severity": "high"}}
ALLOWED = {"violence": {"filtered": False, "severity": "safe"}}


def chunks(*deltas):
    return sse(*({"choices": [{"index": 0, "delta": delta}]} for delta in deltas), "[DONE]")


def piece(name=None, arguments="", **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}


@pytest.mark.parametrize(
    ("message", "choice", "expected"),
    [
        ({"refusal": "No"}, {"finish_reason": "stop"}, {"refused"}),
        ({"content": "No", "refusal": None}, {"finish_reason": "length"}, {"cut_off"}),
        ({"content": "No"}, {"finish_reason": "content_filter"}, {"filtered"}),
        ({"content": "No"}, {"content_filter_results": BLOCKED}, {"filtered"}),
        ({"content": "No"}, {"content_filter_results": ALLOWED}, set()),
        ({"content": "No"}, {"finish_reason": "error"}, {"error"}),
    ],
)
def test_outcomes(message, choice, expected):
    plain = {"choices": [{"message": message, **choice}]}
    streamed = sse({"choices": []}, {"choices": [{"delta": message, **choice}]}, "[DONE]")
    for answer in (plain, streamed):
        call = answered("chat", answer)
        assert (call.text, flags(call)) == ("No", expected)


def test_azure_blocks_a_prompt():
    call = answered("chat", {"error": {"code": "content_filter", "message": "Filtered"}}, 400)
    assert call.error == "HTTP 400: content_filter: Filtered"
    assert flags(call) == {"filtered", "error"}


@pytest.mark.parametrize("key", ["reasoning_content", "reasoning"])
def test_reasoning(key):
    plain = {"choices": [{"message": {key: "Hm, so", "content": "4"}}]}
    for answer in (plain, chunks({key: "Hm,"}, {key: " so"}, {key: None, "content": "4"})):
        call = answered("chat", answer)
        assert (call.reasoning, call.text) == ("Hm, so", "4")


@pytest.mark.parametrize(
    "deltas",
    [
        [piece("f", '{"n":', index=0), piece("f", '{"n":', index=1),
         piece(None, "1}", index=0), piece(None, "2}", index=1)],
        [piece("f", '{"n":', id="a"), piece("f", '{"n":', id="b"),
         piece(None, "1}", id="a"), piece(None, "2}", id="b")],
        [piece("f", '{"n":1}', index=0, id="a"), piece("f", '{"n":2}', index=0, id="b")],
        [piece("f", '{"n":1}', index=0), piece("f", '{"n":2}', index=0)],
        [piece("f", '{"n":'), piece(None, "1}"), piece("f"), piece(None, '{"n":2}')],
        [piece("f", '{"n":'), piece("f", "1}"), piece("f", ""), piece("f", '{"n":2}')],
        [piece("f", {"n": 1}), piece("f", {"n": 2})],
    ],
    ids=["by index", "by id", "one index", "one index, no id", "neither", "name repeats", "parsed"],
)  # fmt: skip
def test_streamed_tool_calls_stay_apart(deltas):
    calls = answered("chat", chunks(*deltas)).tool_calls
    assert [(call.name, call.arguments) for call in calls] == [("f", {"n": 1}), ("f", {"n": 2})]


def test_arguments_that_are_not_json_stay_text():
    call = answered("chat", chunks(piece("f", "{'n': 1")))
    assert call.tool_calls == (ToolCall(name="f", arguments="{'n': 1"),)


def test_only_the_first_choice_is_read():
    choices = [{"index": n, "delta": {"content": text}} for n, text in [(1, "b"), (0, "a")]]
    assert answered("chat", sse(*({"choices": [choice]} for choice in choices))).text == "a"


def test_a_request_with_legacy_functions_and_media():
    content = [
        {"type": "text", "text": "Look"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
        {"type": "file", "file": {"file_id": "file-1"}},
        {"type": "text", "text": "here"},
    ]
    call = asked(
        "chat",
        messages=[
            {"role": "user", "content": content},
            {"role": "assistant", "function_call": {"name": "f", "arguments": "{}"}},
            {"role": "function", "name": "f", "content": "done"},
        ],
        functions=[{"name": "f"}],
        temperature=0,
    )
    user, assistant, tool = call.messages
    assert user.text == "Look\nhere"
    assert user.attachments == (
        Attachment(kind="image", media_type="image/png"),
        Attachment(kind="file", reference="file-1"),
    )
    assert assistant.tool_calls == (ToolCall(name="f", arguments={}),)
    assert tool.tool_results == (ToolResult(name="f", content="done"),)
    assert (call.tools[0].name, call.parameters) == ("f", {"temperature": 0})
