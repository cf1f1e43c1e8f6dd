import json

from replay_mocks.exchange import Body, Request, Response, SocketMessage
from replay_runner.calls import effects
from replay_runner.calls.tool_runs import model_calls
from replay_runner.trace.events import Http


def session(*events, path="/v1/responses"):
    messages = [
        SocketMessage(
            sender="server" if event["type"].endswith(("completed", "delta", "error")) else "agent",
            type="text", body=Body(json.dumps(event).encode()), at=at,
        )
        for at, event in enumerate(events)
    ]  # fmt: skip
    request = Request(method="GET", url=f"https://m.test{path}")
    return Http(request=request, response=Response(status=101), messages=tuple(messages))


def create(text, **more):
    return {"type": "response.create", "model": "m", "input": text, **more}


def completed(text, kind="message", **more):
    output = [{"type": kind, "content": [{"type": "output_text", "text": text}]}]
    return {"type": "response.completed", "response": {"output": output}, **more}


def test_each_answer_goes_to_the_first_call_of_its_lane():
    made = session(
        create("A", stream_id="1"), create("B", stream_id="2"), create("C", stream_id="1"), create("D"),
        completed("b", stream_id="2"), completed("a", stream_id="1"),
        {"type": "error", "error": {"message": "no"}, "stream_id": "1"},
        {"type": "response.output_text.delta", "delta": "d"},
    )  # fmt: skip
    found = [(e.at, c.messages[0].text, c.text, c.error, c.cut_off) for e, c in model_calls([made])]
    assert found == [
        (0, "A", "a", "", False), (1, "B", "b", "", False), (2, "C", "", "no", True),
        (3, "D", "d", "", True),
    ]  # fmt: skip


def test_only_a_session_of_nothing_but_model_calls_is_a_read():
    sessions = [
        session(create("A"), completed("a")),
        session(create("A"), completed("a", "mcp_call")),
        session(create("A"), {"type": "order.cancel"}),
        session(create("A"), path="/forms/7/responses"),
    ]
    assert [effects.of_exchange(made).kind for made in sessions] == ["read", *["unknown"] * 3]
