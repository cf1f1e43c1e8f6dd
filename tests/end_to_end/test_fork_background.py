"""Live forks and sweeps of an agent that calls a model in the background, with OpenAI's and Google's SDKs."""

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


def test_a_recorded_call_has_the_usage_that_was_fetched(project, server):
    record(project, server)
    (call,) = project.events("llm")
    assert (call["llm"]["text"], call["llm"]["usage"]["output_tokens"]) == ("wait", 12)
    assert "1 live call, 42 tokens" in str(project.cli("sweep", "--live", "model", "--estimate"))


ON_GEMINI = """
    from google import genai

    client = genai.Client(http_options={"base_url": os.environ["URL"]})
    first = client.interactions.create(model="m", input="Refund?", background=True)
    while first.status == "in_progress":
        first = client.interactions.get(first.id)
    print(first.steps[-1].content[0].text)
    second = client.interactions.create(
        model="m", input="Sure?", previous_interaction_id=first.id, background=True
    )
    for event in client.interactions.get(second.id, stream=True):
        if event.event_type == "step.delta":
            print(event.delta.text)
"""


def interaction(name, text=None):
    if text is None:
        return {"id": name, "status": "in_progress"}
    steps = [{"type": "model_output", "content": [{"type": "text", "text": text}]}]
    usage = {"total_input_tokens": 30, "total_output_tokens": 12}
    return {"id": name, "status": "completed", "steps": steps, "usage": usage}


@pytest.mark.parametrize(("text", "status"), [("wait", 0), ("refund", 1)])
def test_gemini_goes_on_from_its_own_interaction(project, server, text, status):
    begun = map(interaction, ("v1_recorded1", "v1_recorded2"))
    polls = iter([interaction("v1_recorded1"), interaction("v1_recorded1", "wait")])
    events = [
        {"event_type": "step.start", "index": 0, "step": {"type": "model_output"}},
        {"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": "yes"}},
        {"event_type": "interaction.completed", "interaction": interaction("v1_recorded2", "yes")},
    ]
    server.routes["/v1/interactions"] = lambda _: next(begun)
    server.routes["/v1/interactions/v1_recorded1"] = lambda _: next(polls)
    server.routes["/v1/interactions/v1_recorded2"] = lambda asked: asked.stream(
        f"data: {json.dumps(event)}\n\n".encode() for event in events
    )
    project.env["GEMINI_API_KEY"] = KEY
    assert project.record_python(ON_GEMINI).stdout == "wait\nyes\n"
    assert [e["llm"]["usage"]["input_tokens"] for e in project.events("llm")] == [30, 30]
    server.requests.clear()

    answers = iter([interaction("v1_drawnanew1", text), interaction("v1_drawnanew2", "yes")])
    server.routes["/v1/interactions"] = lambda _: next(answers)
    report = live(project, "--at", 1, status=status)
    assert project.stdout_of(report["replay_id"]) == f"{text}\nyes\n"
    first, second = (json.loads(seen.body) for seen in server.requests)
    assert "background" not in first | second and report["spent"]["tokens"] == 84
    assert second["previous_interaction_id"] == "v1_drawnanew1"
