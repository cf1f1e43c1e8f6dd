"""Ollama's, Cohere's and Google's SDKs, and OpenAI's over a WebSocket: shown, compared and forked."""

import contextlib
import json
import threading

import pytest
import websockets.sync.server
from websockets.exceptions import ConnectionClosed

TEXT = [{"type": "text", "text": "Shipped."}]
PROVIDERS = {
    "ollama": (
        "/api/chat",
        {"model": "m", "message": {"role": "assistant", "content": "Shipped."}, "done": True},
        """
        import ollama
        chunks = ollama.Client(URL).chat("m", MESSAGES, stream=True)
        print("".join(chunk.message.content for chunk in chunks))
        """,
        "ResponseError",
    ),
    "cohere": (
        "/v2/chat",
        {"id": "1", "finish_reason": "COMPLETE", "message": {"role": "assistant", "content": TEXT}},
        """
        import cohere
        answer = cohere.ClientV2("k", base_url=URL).chat(
            model="m", messages=MESSAGES, request_options={"max_retries": 0}
        )
        print(answer.message.content[0].text)
        """,
        "TooManyRequestsError",
    ),
    "interactions": (
        "/v1/interactions",
        {"id": "1", "status": "completed", "steps": [{"type": "model_output", "content": TEXT}]},
        """
        from google import genai
        client = genai.Client(api_key="k", http_options={"base_url": URL})
        answer = client.interactions.create(model="m", system_instruction=SYSTEM, input="Where?")
        print(answer.steps[0].content[0].text)
        """,
        "Shipped.",  # the SDK tries again
    ),
}


def forked(project, *flags):
    """Returns what the agent printed, and its ending."""
    done = project.cli("fork", "run", "--backend", project.backend, "--json", *flags, status=None)
    report = json.loads(done.stdout)
    assert "replay_id" in report, report
    return project.stdout_of(report["replay_id"]) + report["outcome"]


@pytest.mark.parametrize(("path", "answer", "source", "failure"), PROVIDERS.values(), ids=PROVIDERS)
def test_a_call_is_shown_forked_and_failed(project, server, path, answer, source, failure):
    server.routes[path] = lambda _: answer
    project.record_python(f"""
        URL, SYSTEM = {server.url!r}, "Be brief."
        MESSAGES = [{{"role": "system", "content": SYSTEM}}, {{"role": "user", "content": "Where?"}}]
        {source}""")
    server.stop()
    (call,) = project.events("llm")
    assert call["llm"]["text"] == "Shipped."
    assert forked(project, "--at", call["step"], "--answer", "Lost.").startswith("Lost.\n")
    assert failure in forked(project, "--at", call["step"], "--fault", "429")


ON_A_SOCKET = """
    import openai
    client = openai.OpenAI(api_key="k", websocket_base_url=os.environ["SOCKET_URL"])
    with client.responses.connect() as connection:
        earlier = {}
        for question in ("Where?", "When?"):
            connection.response.create(model="m", instructions="Be brief.", input=question, **earlier)
            for event in connection:
                if event.type == "error":
                    print("status", event.status)
                    connection.response.create(
                        model="m", instructions="Be brief.", input=question, **earlier
                    )
                elif event.type == "response.completed":
                    print(event.response.output_text)
                    earlier = {"previous_response_id": event.response.id}
                    break
"""


@pytest.fixture
def session(project):
    def answer(connection):
        with contextlib.suppress(ConnectionClosed):
            for number, _ in enumerate(connection, 1):
                content = [{"type": "output_text", "text": f"Answer {number}.", "annotations": []}]
                output = [{"type": "message", "role": "assistant", "content": content}]
                response = {"id": f"resp_{number}", "status": "completed", "output": output}
                for kind in ("created", "completed"):
                    connection.send(json.dumps({"type": f"response.{kind}", "response": response}))

    with websockets.sync.server.serve(answer, "127.0.0.1", 0) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        project.env["SOCKET_URL"] = f"ws://localhost:{running.socket.getsockname()[1]}/v1"
        assert project.record_python(ON_A_SOCKET).stdout == "Answer 1.\nAnswer 2.\n"
    (event,) = project.events("http")
    return event


def test_the_calls_of_a_websocket_session(project, session):
    assert [call["text"] for call in session["llm_calls"]] == ["Answer 1.", "Answer 2."]
    assert "2 model calls on a WebSocket, last m → Answer 2." in project.cli("show", "run").stdout
    project.cli("export", "run", "--format", "audit", "-o", "../audit.jsonl")
    rows = map(json.loads, (project.root.parent / "audit.jsonl").read_text().splitlines())
    assert [row["user_prompt"] for row in rows if row["record"] == "prompt"] == ["Where?", "When?"]

    at = "--at", session["step"]
    assert forked(project, *at, "--answer", "Lost.") == "Lost.\nAnswer 2.\nexit status 0"
    retried = forked(project, *at, "--call", 2, "--fault", "429")
    assert retried == "Answer 1.\nstatus 429\nAnswer 2.\nexit status 0"
    assert "ConnectionClosed" in forked(project, *at, "--call", 2, "--fault", "cut")
    assert "JSONDecodeError" in forked(project, *at, "--fault", "malformed")
    assert (
        forked(project, *at, "--call", 2, "--fault", "timeout")
        == "Answer 1.\nstopped at the time limit"
    )
    done = project.cli("fork", "run", *at, "--call", 3, "--answer", "No.", status=2)
    assert "has 2 model calls, and no answer to call 3" in done.stderr
    project.edit("agent.py", "When?", "Why?")
    assert [d["cause"] for d in project.diverges()] == ["user input changed"]
