import hashlib
from collections import Counter

import pytest

from replay_runner.calls.providers.audit import prompt_fields, tool_fields
from replay_runner.calls.providers.decode import decode
from tests.support import corpus
from tests.support.modelcalls import answered, asked, exchange


def rows_of(exchanges):
    return tool_fields([(e, call) for e in exchanges if (call := decode(e))])


def user(text):
    return [{"role": "user", "content": text}]


def calls(*arguments, id=""):
    made = [{"id": id, "function": {"name": "poll", "arguments": {"n": n}}} for n in arguments]
    return [{"role": "assistant", "tool_calls": made}]


def result(text, id=""):
    return [{"role": "tool", "tool_call_id": id, "content": text}]


DONE = [{"role": "assistant", "content": "Done"}]


def outputs(*turns):
    """The tool outputs of a run of (messages, [answer])."""
    run = [
        exchange("/chat/completions", {"messages": messages}, {"choices": [{"message": answer}]})
        for messages, (answer,) in turns
    ]
    return [row["tool_output"] for row in rows_of(run)]


def test_prompt_fields():
    said = [("system", "A"), ("system", "B"), ("developer", "C"), ("user", "D"), ("user", "E")]
    messages = [{"role": role, "content": text} for role, text in said] + calls(1) + result("F")
    assert prompt_fields(asked("chat", messages=messages, seed=1)) == {
        "model": "m",
        "model_parameters": {"seed": 1},
        "system_prompt_hash": hashlib.sha256(b"A\nB").hexdigest(),
        "developer_prompt_hash": hashlib.sha256(b"C").hexdigest(),
        "user_prompt": "E",
    }


def test_absent_prompts_are_none():
    fields = prompt_fields(asked("chat", messages=DONE))
    assert fields["system_prompt_hash"] is fields["developer_prompt_hash"] is None
    assert fields["user_prompt"] is None


def test_a_real_failed_call():
    assert rows_of(corpus.exchanges("pydantic-ai__test_bedrock_model_retry")) == [
        {
            "order": 1,
            "step": 1,
            "tool_call_id": "tooluse_Ze_bgl9CSqu8aJv7XD-_Dw",
            "tool_name": "get_capital",
            "tool_input": {"country": "France"},
            "tool_output": None,
            "tool_error": "The country is not supported.\n\nFix the errors and try again.",
            "status": "error",
            "latency": 0.5,
        }
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pydantic-ai__test_compatible_api_with_tool_calls_without_id", ["Noon"]),
        ("pydantic-ai__test_openai_responses_stream", ["Paris"]),
        (
            "pydantic-ai__test_google_model_iter_stream",
            ['{"return_value": "Paris"}', '{"return_value": "30°C"}'],
        ),
        (
            "otel-contrib__test_chat_completion_tool_calls_with_content",
            ["50 degrees and raining", "70 degrees and sunny"],
        ),
    ],
)
def test_real_results(name, expected):
    assert [row["tool_output"] for row in rows_of(corpus.exchanges(name))] == expected


@corpus.required
def test_only_calls_that_end_a_real_run_lack_a_result():
    statuses = Counter()
    for name in corpus.CASSETTES:
        run = corpus.exchanges(name)
        for row in rows_of(run):
            statuses[row["status"]] += 1
            assert (row["status"] == "no_result") == (row["step"] == len(run)), name
    assert statuses == {"ok": 27, "error": 1, "no_result": 4}


def test_latency_spans_a_sub_agents_call():
    (row,) = rows_of(corpus.exchanges("cagent__TestRuntime_MultiAgent_SessionReload"))
    assert (row["step"], row["latency"]) == (1, 1.5)


@pytest.mark.parametrize("id", ["", "call_0"])
class TestWithNoUniqueId:
    def test_equal_polls_get_their_own_results(self, id):
        history, turns = user("Go"), []
        for state in ("pending", "pending", "done"):
            turns.append((history, calls(1, id=id)))
            history = history + calls(1, id=id) + result(state, id)
        assert outputs(*turns, (history, DONE)) == ["pending", "pending", "done"]

    def test_a_retry_does_not_answer_with_an_old_result(self, id):
        call = calls(1, id=id)
        second = user("Go") + call + result("first", id)
        run = [(user("Go"), call), (second, call), (second, DONE)]
        assert outputs(*run) == ["first", None]

    def test_conversations_stay_apart(self, id):
        call = calls(1, id=id)
        second = user("A") + call + result("for A", id)
        run = [(user("A"), call), (user("B"), call), (second, DONE), (second, DONE)]
        assert outputs(*run) == ["for A", None]

    def test_a_result_answers_one_of_two_equal_conversations(self, id):
        call = calls(1, id=id)
        second = user("Go") + call + result("once", id)
        third = second + DONE + user("More")
        run = [(user("Go"), call), (user("Go"), call), (second, DONE), (third, DONE)]
        assert outputs(*run) == [None, "once"]

    def test_a_trimmed_history(self, id):
        call = calls(1, id=id)
        assert outputs((user("Go"), call), (call + result("kept", id), DONE)) == ["kept"]


def test_parallel_calls_with_no_ids_are_answered_in_order():
    call = calls(1, 1, 2)
    history = user("Go") + call + result("a") + result("b") + result("c")
    assert outputs((user("Go"), call), (history, DONE)) == ["a", "b", "c"]


def test_a_clients_own_ids_join_through_the_repeated_calls():
    history = user("Go") + calls(1, id="x") + calls(2, id="y") + result("b", "y") + result("a", "x")
    assert outputs((user("Go"), calls(1, 2)), (history, DONE)) == ["a", "b"]


def test_a_result_with_another_calls_id_is_not_taken():
    history = user("Go") + calls(1, id="x") + result("for x", "x")
    run = [(user("Go"), calls(1, id="x")), (user("Go"), calls(1, id="y")), (history, DONE)]
    assert outputs(*run) == ["for x", None]


def test_a_hosted_tool_has_a_result_and_no_latency():
    parts = [
        {"executableCode": {"language": "PYTHON", "code": "print(4)"}},
        {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "4"}},
    ]
    call = answered("generate_content", {"candidates": [{"content": {"parts": parts}}]})
    (row,) = tool_fields([(exchange("/", {}), call)])
    assert (row["tool_output"], row["status"], row["latency"]) == ("4", "ok", None)
