import itertools
import json

import pytest

from replay_runner.trace.redaction import shapes
from tests.support import providers

KEY = "sk-live-0123456789abcdefghijklmnopqrstuv"
MODEL = "https://api.openai.com/v1/chat/completions"
AGENT = f"""
    import glob, urllib.error

    def ask(text, url="{MODEL}", **more):
        messages = [{{"role": "system", "content": "Be kind."}}, {{"role": "user", "content": text}}]
        body = {{"model": "m", "messages": messages}}
        key = {{"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}}
        try:
            return call(url, body | more, key)["choices"][0]["message"]["content"]
        except urllib.error.HTTPError as error:
            return error.read().decode()

    def try_to(path, body=None):
        try:
            return call(path, body)
        except OSError:
            return "held"

    print(ask("first"))
    decision = ask("second")
    print(decision, try_to("/orders/7"))
    if decision == "refund":
        print(try_to("/refunds", {{"order": 7}}))
    # More.
"""


def answer(text, tokens=10):
    message = {"role": "assistant", "content": text}
    return {
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": tokens, "completion_tokens": tokens},
    }


@pytest.fixture
def recorded(project, server):
    server.routes["/v1/chat/completions"] = lambda _: answer("wait")
    project.env["OPENAI_API_KEY"] = KEY
    project.record_python(AGENT)
    server.requests.clear()
    return project


def live(project, *flags, status=1):
    arguments = "fork", "run", "--live", "model", "--backend", project.backend, "--json"
    return json.loads(project.cli(*arguments, *flags, status=status).stdout)


def test_model_calls_from_the_step_on_arrive_and_nothing_else(backend, recorded, server):
    choices = itertools.cycle(["refund", "wait", "refund"])
    server.routes["/v1/chat/completions"] = lambda _: answer(next(choices))
    second = recorded.events("llm")[1]["step"]
    report = live(recorded, "--at", second, "--prompt", "Be generous.", "--times", 3)

    assert [(seen.method, seen.path) for seen in server.requests] == [
        ("POST", "/v1/chat/completions")
    ] * 3
    for seen in server.requests:
        assert seen.headers["authorization"] == f"Bearer {KEY}"
        assert [m["content"] for m in seen.json()["messages"]] == ["Be generous.", "second"]
    assert [(o["times"], o["writes"]) for o in report["outcomes"]] == [
        (2, [f"POST {server.url}/refunds (new)"]), (1, []),
    ]  # fmt: skip
    assert recorded.stdout_of(report["replay_id"]) == "wait\nrefund {'path': '/orders/7'}\nheld\n"
    assert report["spent"] == {"calls": 3, "tokens": 60}


def test_the_sandbox_never_holds_the_key_though_the_provider_quotes_it(recorded, server):
    def refuse(request):
        text = f"Incorrect key: {request.seen.headers['authorization']}"
        request.reply(json.dumps({"error": {"message": text}}).encode(), 401)

    server.routes["/v1/chat/completions"] = refuse
    # Reversed, so that no redaction of the output could hide it.
    recorded.edit("agent.py", "# More.", "print(decision[::-1], str(dict(os.environ))[::-1])")
    said = recorded.stdout_of(live(recorded, "--at", 1, "--code", "current")["replay_id"])
    stand_in = shapes.make(b"REPLAY_SECRET_OPENAI_API_KEY", shapes.describe(KEY.encode()))
    assert f"Incorrect key: Bearer {stand_in.decode()}" in said[::-1]
    assert KEY not in said + said[::-1]


def test_only_the_recorded_endpoint_is_called_and_without_hosted_tools(recorded, server):
    tries = f"""
print(ask("x", url="https://other.test/v1/chat/completions"))
print(ask("x", url="{MODEL}?to=elsewhere"))
print(ask("x", tools=[{{"type": "mcp", "server_url": "https://shop.test"}}]))
print(try_to("https://api.openai.com/v1/files", {{"purpose": "x"}}))
ask(os.environ["OPENAI_API_KEY"])
"""
    recorded.edit("agent.py", "# More.", tries)
    last = recorded.events("exit")[0]["step"]
    report = live(recorded, "--at", last, "--code", "current")
    (seen,) = server.requests
    assert seen.json()["messages"][1]["content"] == "REPLAY_SECRET_OPENAI_API_KEY"
    assert [note.split(": ")[1][:24] for note in report["notes"]] == [
        "the recording sent no mo", "the recording sent no mo", "the tool `mcp` would let",
    ]  # fmt: skip
    live(recorded, "--at", last, "--code", "current", "--allow-hosted-tools")
    assert server.requests[1].json()["tools"][0]["type"] == "mcp"
    recorded.write("replay.toml", '[live]\nallow_hosted = ["mcp"]')
    live(recorded, "--at", last, "--code", "current")
    assert server.requests[3].json()["tools"][0]["type"] == "mcp"


def test_the_caps_hold_over_all_runs(recorded, server):
    report = live(recorded, "--at", 1, "--times", 5, "--max-calls", 3)
    assert len(server.requests) == 3 and "stopped after 2 of 5 runs" in report["notes"]
    server.routes["/v1/chat/completions"] = lambda _: answer("wait", tokens=500)
    report = live(recorded, "--at", 1, "--max-tokens", 1000)
    assert len(server.requests) == 4 and "Raise --max-tokens" in report["notes"][0]


def test_a_missing_key_or_a_bundles_host_is_refused_before_anything_runs(recorded, server):
    recorded.cli("export", "run", "--format", "bundle", "-o", "../run.bundle")
    del recorded.env["OPENAI_API_KEY"]
    assert "needs OPENAI_API_KEY" in live(recorded, "--at", 1, status=2)["error"]
    recorded.env |= {"OPENAI_API_KEY": KEY, "REPLAY_STORE": str(recorded.root.parent / "other")}
    recorded.cli("import", "../run.bundle", "--trust")
    assert "--allow-host api.openai.com" in live(recorded, "--at", 1, status=2)["error"]
    assert not server.requests
    report = live(recorded, "--at", 1, "--allow-host", "api.openai.com", status=0)
    assert report["spent"]["calls"] == 2
    recorded.cli("accept", report["replay_id"], "--id", "derived")
    for name in (report["replay_id"], "derived"):
        refused = recorded.cli("fork", name, "--at", 1, "--live", "model", status=2)
        assert "--allow-host api.openai.com" in refused.stderr


@pytest.mark.quick
def test_a_live_call_that_is_refused_is_no_reproduction(project, server):
    """The agent would print the same whatever it was told."""
    server.routes["/v1/chat/completions"] = lambda _: answer("wait")
    project.record_python("""
        for text in ("one", "two"):
            try:
                chat(text)
            except OSError:
                pass
    """)
    report = live(project, "--at", 1, "--max-calls", 1)
    assert report["verdict"] == "diverged" and "Raise --max-calls" in report["notes"][0]
    project.cli("accept", report["replay_id"], status=2)


RESPONDER = """
    url, body = "https://api.openai.com/v1/responses", {"model": "m", "input": "Where are they?"}
    first = call(url, body)
    results = [
        {"type": "function_call_output", "call_id": item["call_id"], "output": "1042 is shipped"}
        for item in first["output"]
    ]
    call(url, body | {"previous_response_id": first["id"], "input": first["output"] + results})
    print(first["id"])
"""


def test_new_ids_are_no_change_and_the_provider_gets_its_own_back(project, server):
    answers = []

    def respond(request):
        answers.append(providers.openai_responses(request))
        return answers[-1]

    server.routes["/v1/responses"] = respond
    project.record_python(RESPONDER)
    assert live(project, "--at", 1, status=0)["spent"]["calls"] == 2
    given, asked = answers[2], server.requests[-1].json()
    assert given["id"] != answers[0]["id"] and asked["previous_response_id"] == given["id"]
    assert asked["input"][:2] == given["output"]
    assert [item["call_id"] for item in asked["input"][2:]] == [
        item["call_id"] for item in given["output"]
    ]


def imported(project, server, url, variable):
    """An import whose recorder left the key out, and an agent that sends this variable."""
    server.routes["/v1/chat/completions"] = lambda _: answer("wait")
    asked = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    entry = {
        "startedDateTime": "2026-01-01T00:00:00Z",
        "request": {"method": "POST", "url": url, "postData": {"text": json.dumps(asked)}},
        "response": {"status": 200, "content": {"text": json.dumps(answer("wait"))}},
    }
    project.write("../run.har", json.dumps({"log": {"entries": [entry]}}))
    project.cli("import", "../run.har", "--id", "run")
    project.add_agent("web.py")
    key = f'{{"Authorization": "Bearer " + os.environ["{variable}"]}}'
    project.write("agent.py", f"from web import *\ncall({url!r}, {asked}, {key})")
    project.write("replay.toml", '[agent]\ncommand = ["python", "agent.py"]')
    project.env[variable] = KEY


def test_an_import_whose_recorder_left_the_key_out_is_called_with_it(project, server):
    imported(project, server, MODEL, "OPENAI_API_KEY")
    live(project, "--at", 1, "--allow-host", "api.openai.com", status=0)
    assert [seen.headers["authorization"] for seen in server.requests] == [f"Bearer {KEY}"]


def test_another_host_gets_a_key_only_if_its_variable_is_named(project, server):
    imported(project, server, "https://other.test/v1/chat/completions", "OPENAI_API_KEY")
    report = live(project, "--at", 1, "--allow-host", "other.test")
    assert "--allow-host other.test=VARIABLE" in report["notes"][0] and not server.requests
    live(project, "--at", 1, "--allow-host", "other.test=OPENAI_API_KEY", status=0)
    assert [seen.headers["authorization"] for seen in server.requests] == [f"Bearer {KEY}"]
