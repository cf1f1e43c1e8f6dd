"""The model calls of WebSocket sessions raise flags and count towards a run's usage."""

import json

import pytest

from replay_mocks.exchange import Body, Request, Response, SocketMessage
from replay_runner.player.episode import Episode
from replay_runner.trace.events import Command, Http
from replay_runner.trace.store import Store
from replay_runner.views.documents import trace_document
from tests.support.player import numbered
from tests.support.stored import write_trace


def call(number, order, result="paid", start=0, **answer):
    """Returns the two messages of a call that asks for a refund. Calls are a second apart."""
    asked = {"type": "response.create", "model": "gpt-4o", "input": "Refund my orders."}
    if number > 1:
        given = {"type": "function_call_output", "call_id": f"c{number - 1}", "output": result}
        asked |= {"input": [given], "previous_response_id": f"r{number - 1}"}
    made = {"type": "function_call", "call_id": f"c{number}", "name": "refund"}
    answer |= {"id": f"r{number}", "output": [made | {"arguments": json.dumps({"order": order})}]}
    answer["usage"] = {"input_tokens": 400, "output_tokens": 100}
    said = {"agent": asked, "server": {"type": "response.completed", "response": answer}}
    return [
        SocketMessage(
            sender=sender, type="text", body=Body(json.dumps(sent).encode()), at=start + number
        )
        for sender, sent in said.items()
    ]


def session(*calls):
    request = Request(method="GET", url="https://m.test/v1/responses")
    messages = tuple(message for each in calls for message in each)
    return Http(request=request, response=Response(status=101), messages=messages)


@pytest.fixture
def stored(tmp_path):
    store = Store(tmp_path)
    return lambda *events: store.open(write_trace(store, None, numbered(*events)).id)


def played(trace):
    episode = Episode(trace)
    list(episode.read_all())
    return episode


def flags(trace):
    found = trace_document(trace)["flags"]
    assert found == list(map(vars, played(trace).flags))
    return [tuple(flag.values()) for flag in found]


def test_calls_that_differ_raise_none(stored):
    assert flags(stored(session(call(1, 7), call(2, 8), call(3, 9)))) == []


def test_a_repeat_names_both_calls(stored):
    message = 'call 3: refund({"order": 7}) was already called at step 1, call 1'
    trace = stored(session(call(1, 7), call(2, 8), call(3, 7)))
    assert flags(trace) == [(1, "repeated_call", message, 1)]


def test_a_conversation_goes_on_over_a_new_connection(stored):
    message = 'call 1: refund({"order": 7}) was already called at step 1, call 2'
    trace = stored(session(call(1, 8), call(2, 7)), session(call(3, 7)))
    assert flags(trace) == [(2, "repeated_call", message, 1)]


@pytest.mark.parametrize(("start", "kinds"), [(0, []), (5, ["repeated_call"])])
def test_a_call_is_no_repeat_if_a_command_changed_a_file_in_between(stored, start, kinds):
    edit = Command(arguments=("sed",), changed=("shop.py",))  # at 2 seconds, as step 2
    trace = stored(
        session(call(1, 7, start=start), call(2, 8, start=start), call(3, 7, start=start)), edit
    )
    assert [flag[1] for flag in flags(trace)] == kinds


def test_a_failed_tool_and_a_cut_answer_are_flagged(stored):
    cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    trace = stored(session(call(1, 7), call(2, 8, "Error: no such order", **cut)))
    assert [flag[1] for flag in flags(trace)] == ["tool_error", "cut_off"]


def test_the_player_has_the_task_and_every_calls_tokens(stored):
    episode = played(stored(session(call(1, 7), call(2, 8)), session(call(3, 9))))
    usage = episode.overview()["usage"]
    assert (usage["calls"], usage["input_tokens"], usage["output_tokens"]) == (3, 1200, 300)
    assert episode.about()["task"] == "Refund my orders."
