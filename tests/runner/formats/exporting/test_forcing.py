import json

import pytest

from replay_runner.formats.exporting import mooncake
from tests.support.importing import CHAT, har, har_entry, imported

MESSAGE = {"content": 'A "b"\\\n é', "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}
BY_TEXT = r'root ::= "A \"b\"\\\u000a é\u000a{\"name\": \"f\", \"arguments\": {}}" " the"*'
SCORED = {"logprobs": {"content": [{"id": number} for number in (5, 6, 2)]}}


def row(folder, server, **choice):
    asked = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    said = {"choices": [{"message": MESSAGE, **choice}], "usage": {"completion_tokens": 3}}
    entry = har_entry(
        CHAT,
        request={"method": "POST", "postData": {"text": json.dumps(asked)}},
        response={"content": {"text": json.dumps(said)}},
    )
    list(mooncake.write(imported(folder, har(entry)).trace, folder / "out", server))
    return json.loads((folder / "out").read_text())


@pytest.mark.parametrize(
    ("choice", "grammar"),
    [
        (SCORED, "root ::= <[5]> <[6]>"),
        ({"token_ids": [5, 6, 7], "finish_reason": "length"}, "root ::= <[5]> <[6]> <[7]>"),
        ({"token_ids": [5, 6]}, BY_TEXT),
        ({}, BY_TEXT),
    ],
    ids=["ended", "cut off", "some ids", "no ids"],
)
def test_llama_cpp_gets_the_ids_where_there_are_all_and_else_the_text(tmp_path, choice, grammar):
    found = row(tmp_path, "llama.cpp", **choice)
    assert (found["extra"]["grammar"], found["output_length"]) == (grammar, 3)
    assert found["extra"].get("ignore_eos", False) == (grammar == BY_TEXT)


def test_vllm_gets_the_text_and_may_not_end_early(tmp_path):
    found = row(tmp_path, "vllm", **SCORED)
    assert found["extra"] == {
        "structured_outputs": {"grammar": BY_TEXT}, "min_tokens": 3, "temperature": 0, "tool_choice": "none",
    }  # fmt: skip
    assert found["output_token_ids"] == [5, 6, 2]


def test_nothing_is_forced_unasked(tmp_path):
    assert "extra" not in row(tmp_path, None, **SCORED)
