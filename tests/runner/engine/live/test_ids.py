import json

import pytest

from replay_mocks.exchange import Body, Exchange, Request
from replay_runner.calls.providers import rebuild
from replay_runner.calls.providers.decode import decode
from replay_runner.calls.providers.shape import ToolCall
from replay_runner.engine.live.ids import Ids

USER = {"role": "user", "content": "Hi"}
ASKED = {
    "/v1/chat/completions": {"model": "m", "messages": [USER]},
    "/v1/responses": {"model": "m", "input": [USER]},
    "/v1/messages": {"model": "m", "max_tokens": 9, "messages": [USER]},
}


def exchange(path, streamed, *ids, order="order_00000001"):
    body = Body(json.dumps(ASKED[path] | {"stream": streamed}).encode())
    request = Request(method="POST", url=f"https://api.test{path}", body=body)
    calls = tuple(ToolCall(id=id, name="refund", arguments={"id": order}) for id in ids)
    said = decode(Exchange(request=request)).model_copy(update={"tool_calls": calls, "error": ""})
    return Exchange(request=request, response=rebuild.response(said, request))


def calls_seen(recorded, live):
    response = Ids().for_agent(recorded, live.request, live.response)
    return decode(Exchange(request=live.request, response=response)).tool_calls


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("path", ASKED)
def test_only_the_ids_of_calls_that_have_a_recorded_one_are_swapped(path, streamed):
    recorded = exchange(path, streamed, "call_recorded")
    live = exchange(path, streamed, "call_live_one", "call_live_two", order="order_00000002")
    assert [(call.id, call.arguments["id"]) for call in calls_seen(recorded, live)] == [
        ("call_recorded", "order_00000002"), ("call_live_two", "order_00000002"),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("old", "new"), [(["1"], ["2"]), (["call_0002"], ["call_0001", "call_0002"])]
)
def test_an_id_that_could_be_mistaken_stays(old, new):
    recorded, live = (exchange("/v1/chat/completions", False, *ids) for ids in (old, new))
    assert [call.id for call in calls_seen(recorded, live)] == new
