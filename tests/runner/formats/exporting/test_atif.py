"""A trajectory holds each thing that was said once, and is imported as the same calls."""

import json

import pytest

from replay_runner.base.errors import InputError
from replay_runner.calls.tool_runs import model_calls
from replay_runner.formats.exporting import atif
from replay_runner.trace.events import Http
from replay_runner.verdict import conversation
from tests.support.importing import CHAT, har, har_entry, imported

OPENING = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Where is 1042?"},
]
CALL = {"id": "c1", "type": "function", "function": {"name": "status", "arguments": '{"n": 1042}'}}
ASKING = {"role": "assistant", "content": "", "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "c1", "content": "late"}


def exported(folder, *pairs, url=CHAT):
    entries = [
        har_entry(url, second=n, request={"method": "POST", "postData": {"text": json.dumps(asked)}},
                  response={"content": {"text": json.dumps(said)}})
        for n, (asked, said) in enumerate(pairs)
    ]  # fmt: skip
    trace = imported(folder, har(*entries)).trace
    notes = list(atif.write(trace, folder / "out.json"))
    return trace, json.loads((folder / "out.json").read_text()), notes


def chat(messages, answer, **more):
    answer = {"role": "assistant", "content": answer} if isinstance(answer, str) else answer
    return {"model": "m", "messages": messages}, {"choices": [{"message": answer, **more}]}


def said(trace):
    return [
        (conversation.turns(call.messages, keep_ids=True), call.text, call.tool_calls)
        for _, call in model_calls(trace.of_type(Http))
    ]


def test_a_tool_loop_goes_out_and_comes_back(tmp_path):
    last = chat([*OPENING, ASKING, RESULT], "Late.", token_ids=[7, 8])
    trace, document, notes = exported(tmp_path, chat(OPENING, ASKING), last)
    steps = document["steps"]
    assert [step["source"] for step in steps] == ["system", "user", "agent", "agent"] and not notes
    assert steps[2]["observation"] == {"results": [{"source_call_id": "c1", "content": "late"}]}
    assert steps[3]["metrics"] == {"completion_token_ids": [7, 8]}
    back = imported(tmp_path, document)
    assert said(back.trace) == said(trace) and back.document()["replayable"]


def test_a_call_that_does_not_go_on_from_another_is_a_conversation_of_its_own(tmp_path):
    aside = chat([{"role": "user", "content": "Is it rude?"}], "No.")
    _, document, notes = exported(
        tmp_path, chat(OPENING, ASKING), aside, chat([*OPENING, ASKING, RESULT], "Late.")
    )
    (inner,) = document["subagent_trajectories"]
    assert [step["message"] for step in inner["steps"]] == ["Is it rude?", "No."]
    assert document["steps"][-1]["message"] == "Late." and "1 further conversation" in notes[0]


def test_a_history_that_the_provider_keeps_is_followed(tmp_path):
    call = {"type": "function_call", "call_id": "c1", "name": "status", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "c1", "output": "late"}
    _, document, _ = exported(
        tmp_path,
        ({"model": "m", "input": "Hi"}, {"id": "resp_1", "output": [call]}),
        ({"model": "m", "input": [result], "previous_response_id": "resp_1"},
         {"output": [{"role": "assistant", "content": "Late."}]}),
        url="https://api.openai.com/v1/responses",
    )  # fmt: skip
    assert [step["message"] for step in document["steps"]] == ["Hi", "", "Late."]
    assert document["steps"][1]["observation"]["results"][0]["content"] == "late"


def test_a_run_with_no_answer_is_refused(tmp_path):
    with pytest.raises(InputError, match="no answered model call"):
        exported(tmp_path, ({"model": "m", "messages": OPENING}, {"error": "no"}))
