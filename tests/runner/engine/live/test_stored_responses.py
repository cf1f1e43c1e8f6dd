import json

from replay_mocks.codecs import sse
from replay_mocks.exchange import Body, Request, Response
from replay_runner.engine.live.stored_responses import StoredResponses

URL = "https://api.openai.com/v1/responses"


def test_a_streamed_answer_can_be_resumed_and_fetched_and_no_other_is_answered():
    events = [
        {"type": "response.created", "response": {"id": "resp_1", "status": "in_progress"}},
        {"type": "response.output_text.delta", "delta": "new"},
        {"type": "response.completed", "response": {"id": "resp_1", "status": "completed"}},
    ]
    numbered = [event | {"sequence_number": number} for number, event in enumerate(events)]
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in numbered)
    body = {"model": "m", "input": "Hi", "background": True, "stream": True}
    asked = Request(method="POST", url=URL, body=Body(json.dumps(body).encode()))
    stored, live = StoredResponses(), Response(status=200, body=Body(stream.encode()))
    assert stored.keep(asked, None, live) == live

    def get(rest):
        answer = stored.fetch(Request(method="GET", url=f"{URL}/{rest}"), None)
        return answer and answer.body.read()

    resumed = sse.parse(get("resp_1?stream=true&starting_after=0"))
    assert [json.loads(event.data) for event in resumed] == numbered[1:]
    assert json.loads(get("resp_1"))["status"] == "completed"
    assert get("resp_2") is None
