"""Live forks and sweeps of an agent that makes a Responses call in the background, with OpenAI's SDK."""

import json

import pytest

from tests.end_to_end.test_fork_live import KEY, live

AGENT = """
    import openai

    client = openai.OpenAI()
    response = client.responses.create(model="m", input="Refund?", background=True)
    while response.status in ("queued", "in_progress"):
        response = client.responses.retrieve(response.id)
    print(response.output_text, response.output[0].id)
"""


def response(name, status, text=None):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"type": "message", "id": f"msg_{name}", "role": "assistant", "content": content}
    usage = {"input_tokens": 30, "output_tokens": 12} if text else None
    output = [message] if text else []
    return {
        "id": f"resp_{name}",
        "object": "response",
        "status": status,
        "output": output,
        "usage": usage,
    }


def record(project, server):
    polls = iter([response("recorded1", "in_progress"), response("recorded1", "completed", "wait")])
    server.routes["/v1/responses"] = lambda _: response("recorded1", "queued")
    server.routes["/v1/responses/resp_recorded1"] = lambda _: next(polls)
    project.env["OPENAI_API_KEY"] = KEY
    assert project.record_python(AGENT).stdout == "wait msg_recorded1\n"
    server.requests.clear()


@pytest.mark.parametrize(("text", "status"), [("wait", 0), ("refund", 1)])
def test_the_agent_gets_the_new_answer_at_its_last_poll(project, server, text, status):
    record(project, server)
    server.routes["/v1/responses"] = lambda _: response("drawnanew", "completed", text)
    report = live(project, "--at", 1, status=status)
    assert project.stdout_of(report["replay_id"]) == f"{text} msg_recorded1\n"
    assert [json.loads(seen.body) for seen in server.requests] == [
        {"model": "m", "input": "Refund?"}
    ]
    assert report["spent"]["tokens"] == 42


@pytest.mark.parametrize(
    ("text", "status", "said"), [("wait", 0, "as before"), ("refund", 1, "otherwise")]
)
def test_a_live_sweep_judges_the_new_answer(project, server, text, status, said):
    record(project, server)
    project.edit("agent.py", "Refund?", "Refund or wait?")
    server.routes["/v1/responses"] = lambda _: response("drawnanew", "completed", text)
    done = project.cli("sweep", "--live", "model", "--backend", "local", status=status)
    assert said in done.stdout.splitlines()[-1] and len(server.requests) == 1
