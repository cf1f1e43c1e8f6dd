"""Forks, faults and live sweeps of the Responses API over a WebSocket, with OpenAI's SDK."""

import contextlib
import http
import json
import threading

import pytest
import websockets.sync.server
from websockets.exceptions import ConnectionClosed

from tests.end_to_end.test_fork_live import KEY, live
from tests.end_to_end.test_more_providers import forked

AGENT = """
    import openai, sys

    client = openai.OpenAI(websocket_base_url=os.environ["SOCKET_URL"])
    TOOLS = [{"type": "function", "name": "order", "parameters": {}}]

    def ask(connection, **more):
        connection.response.create(model="m", instructions="Be brief.", tools=TOOLS, store=False, **more)
        for event in connection:
            if event.type == "error":
                sys.exit(f"{event.status}: {event.error.message}")
            if event.type == "response.completed":
                return event.response

    with client.responses.connect() as connection:
        response = ask(connection, input="Where is order 7?")
        while response.output[-1].type == "function_call":
            result = {"type": "function_call_output", "call_id": response.output[-1].call_id}
            result["output"] = json.dumps(call("/orders/7"))
            response = ask(connection, input=[result], previous_response_id=response.id)
        print(response.output_text)
"""
RETRYING = """
    import openai, sys

    client = openai.OpenAI(websocket_base_url=os.environ["SOCKET_URL"])
    connection = client.responses.connect().enter()

    def ask(question):
        global connection
        while True:
            connection.response.create(model="m", input=question)
            try:
                while (event := connection.recv()).type not in ("error", "response.completed"):
                    pass
            except ValueError:
                sys.exit("unreadable")
            except Exception:
                connection = client.responses.connect().enter()
                continue
            if event.type != "error":
                return event.response.output_text

    print(ask("First?"), ask("Second?"))
    connection.close()
"""


class Provider:
    """Draws new ids each time, and like OpenAI knows an unstored answer only on its connection."""

    def __init__(self):
        self.got, self.keys, self.drawn = [], [], 0
        self.text, self.lookups, self.refusals = "Shipped.", 1, []
        self.answers_at_once = []

    def admit(self, connection, request):
        self.keys.append(request.headers["Authorization"])
        if self.text is None:
            return connection.respond(http.HTTPStatus.UNAUTHORIZED, f"bad key {self.keys[-1]}")
        return None

    def output(self, asked, name, results):
        is_hasty = not results and self.answers_at_once and self.answers_at_once.pop(0)
        if asked.get("tools") and results < self.lookups and not is_hasty:
            made = {
                "id": f"fc_{name}",
                "call_id": f"call_{name}",
                "name": "order",
                "arguments": "{}",
            }
            return [{"type": "reasoning", "id": f"rs_{name}"}, {"type": "function_call", **made}]
        text = self.text if asked.get("tools") else asked["input"].upper()
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return [{"type": "message", "id": f"msg_{name}", "role": "assistant", "content": content}]

    def serve(self, connection):
        known, results = {None}, 0
        with contextlib.suppress(ConnectionClosed):
            for asked in map(json.loads, connection):
                self.got.append(asked)
                assert connection.ping().wait(10)
                if asked.get("previous_response_id") not in known or self.refusals:
                    status = self.refusals.pop() if self.refusals else 400
                    error = {"message": "not now", "type": "invalid_request_error"}
                    connection.send(json.dumps({"type": "error", "status": status, "error": error}))
                    continue
                self.drawn += 1
                results += "function_call_output" in json.dumps(asked)
                name = f"drawn{self.drawn:04}"
                known.add(f"resp_{name}")
                begun = {"id": f"resp_{name}", "status": "in_progress", "output": []}
                usage = {"input_tokens": 400, "output_tokens": 100}
                output = self.output(asked, name, results)
                done = begun | {"status": "completed", "output": output, "usage": usage}
                lane = {key: asked[key] for key in asked.keys() & {"stream_id"}}
                for kind, state in (("response.created", begun), ("response.completed", done)):
                    connection.send(json.dumps({"type": kind, "response": state} | lane))


@contextlib.contextmanager
def serving(provider):
    """Gives the variables with which an agent finds the provider."""
    with websockets.sync.server.serve(
        provider.serve, "127.0.0.1", 0, process_request=provider.admit
    ) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        url = f"ws://127.0.0.1:{running.socket.getsockname()[1]}/v1"
        yield {"SOCKET_URL": url, "OPENAI_API_KEY": KEY}


@pytest.fixture
def provider(project, server):
    server.routes["/orders/7"] = lambda _: {"state": "shipped"}
    with serving(scripted := Provider()) as variables:
        project.env |= variables
        yield scripted


@pytest.fixture
def recorded(project, provider):
    assert project.record_python(AGENT).stdout == "Shipped.\n"
    provider.got.clear()
    provider.keys.clear()
    return project


def at(project, number=0):
    """Returns the flag for the session's step, or for that of a later request."""
    return "--at", project.events("http")[number]["step"]


def sweep(project, *flags, status):
    arguments = "sweep", "--live", "model", "--backend", "local", "--json"
    return json.loads(project.cli(*arguments, *flags, status=status).stdout)


def test_a_model_that_does_the_same_again_causes_no_divergence(recorded, provider, server):
    server.requests.clear()
    report = live(recorded, "--at", 1, status=0)
    assert report["spent"] == {"calls": 2, "tokens": 1000}
    assert report["outcomes"][0]["tools_chosen"] == ["order"]
    assert provider.keys == [f"Bearer {KEY}"] and not server.requests
    first, second = provider.got
    assert first["type"] == "response.create" and "stream" not in first
    assert second["previous_response_id"] == "resp_drawn0003"
    assert second["input"][0]["call_id"] == "call_drawn0003"


def test_another_answer_diverges_though_the_agent_does_not_show_it(project, provider):
    project.record_python(AGENT.replace("print(response.output_text)", ""))
    provider.text = "Lost."
    (found,) = live(project, "--at", 1)["divergences"]
    assert (found["cause"], found["replayed"]) == ("answer changed", "Lost.")


@pytest.mark.parametrize(("request_number", "flags"), [(0, ("--call", 2)), (1, ())])
def test_a_call_in_mid_session_brings_its_conversation(recorded, provider, request_number, flags):
    provider.text = "Lost."
    report = live(recorded, *at(recorded, request_number), *flags)
    assert recorded.stdout_of(report["replay_id"]) == "Lost.\n"
    (asked,) = provider.got
    assert "previous_response_id" not in asked
    question, made, result = asked["input"]
    assert question == {"role": "user", "content": "Where is order 7?"}
    assert made["call_id"] == result["call_id"] == "call_drawn0001" and "id" not in made


def test_the_prompt_is_rewritten(recorded, provider):
    done = recorded.cli("fork", "run", "--at", 1, "--prompt", "Be rude.", "--json", status=1)
    report = json.loads(done.stdout)
    assert {d["cause"] for d in report["divergences"]} == {"system prompt changed"}
    assert recorded.stdout_of(report["replay_id"]) == "Shipped.\n" and not provider.got
    live(recorded, "--at", 1, "--prompt", "Be rude.")
    assert [asked["instructions"] for asked in provider.got] == ["Be rude."] * 2


def test_the_model_goes_on_from_a_made_up_answer(recorded, provider):
    report = live(recorded, *at(recorded), "--tool-call", 'order={"id": 8}')
    assert provider.got[0]["input"][1]["arguments"] == '{"id": 8}'
    assert len(provider.got) == 1 and not report["notes"]


@pytest.mark.parametrize(
    ("flags", "said", "sent"),
    [(("--max-calls", 1), "cap of 1 live calls", 1), (("--max-tokens", 510), "cap of 510", 1)],
)
def test_the_caps_hold(recorded, provider, flags, said, sent):
    report = live(recorded, "--at", 1, *flags)
    assert said in report["notes"][0] and len(provider.got) == sent
    assert "no answer" in recorded.cli("accept", report["replay_id"], "--force", status=2).stderr


def test_nothing_leaves_that_lets_the_provider_act(recorded, provider):
    hosted = "--param", 'tools=[{"type": "web_search"}]'
    done = recorded.cli("fork", "run", "--at", 1, "--live", "model", *hosted, status=2)
    assert "`web_search` would let the provider" in done.stderr
    recorded.edit("agent.py", '"type": "function", ', '"type": "mcp", ')
    assert (
        "`mcp` would let the provider" in live(recorded, "--at", 1, "--code", "current")["notes"][0]
    )
    recorded.edit("agent.py", '"type": "mcp", ', '"type": "function", ')
    steer = (
        'connection.response.steer(input="Go", previous_response_id="resp_1"); connection.recv()'
    )
    recorded.edit("agent.py", "print(response.output_text)", steer)
    assert not provider.keys
    assert "only a `response.create`" in live(recorded, "--at", 1, "--code", "current")["notes"][0]
    assert [asked["type"] for asked in provider.got] == ["response.create"] * 2


def test_a_key_that_the_provider_quotes_stays_outside(recorded, provider):
    provider.text = f"Your key is {KEY}."
    printed = recorded.stdout_of(live(recorded, "--at", 1)["replay_id"])
    assert printed == "Your key is REPLAY_SECRET_OPENAI_API_KEY.\n"
    provider.text = None
    events = recorded.events("stderr", id=live(recorded, "--at", 1)["replay_id"])
    assert "".join(event["text"] for event in events) == "401: HTTP 401\n"


def test_a_live_sweep_pays_only_for_what_differs_and_judges_the_choices(recorded, provider):
    assert sweep(recorded, status=0)["spent"]["calls"] == 0 and not provider.keys
    recorded.edit("agent.py", "Be brief.", "Be kind.")
    provider.refusals = [429]
    (result,) = sweep(recorded, status=0)["results"]
    assert result["behaviour"] == "same" and len(provider.got) == 3
    assert result["live"]["cost_before"]["input_tokens"] == 800
    provider.lookups = 2
    (result,) = sweep(recorded, status=1)["results"]
    assert [change["what"] for change in result["changes"]] == ["now call order more often"]


def test_a_sweep_that_met_its_cap_goes_on_from_the_paid_answers(recorded, provider):
    recorded.edit("agent.py", "Be brief.", "Be kind.")
    (result,) = sweep(recorded, "--max-calls", 1, status=1)["results"]
    assert result["behaviour"] == "undecided" and len(provider.got) == 1
    (result,) = sweep(recorded, status=0)["results"]
    assert result["behaviour"] == "same" and len(provider.got) == 2
    recorded.cli("accept", "--all")
    recorded.cli("sweep", "--backend", "local")


def test_times_tells_the_models_own_variance(recorded, provider):
    recorded.edit("agent.py", "Be brief.", "Be kind.")
    provider.answers_at_once = [False, True, True, False]
    (result,) = sweep(recorded, "--times", 2, status=0)["results"]
    times = {"runs": 2, "changed": 1, "control_runs": 2, "control_changed": 1}
    assert result["live"]["times"] == times
    assert [asked["instructions"] for asked in provider.got[-2:]] == ["Be brief."] * 2


def test_calls_that_overlap_keep_their_lanes(project, provider):
    project.record_python("""
        import openai
        client = openai.OpenAI(websocket_base_url=os.environ["SOCKET_URL"])
        with client.responses.connect() as connection:
            for lane in "ab":
                connection.response.create(model="m", input=f"to {lane}", stream_id=lane)
            for event in (connection.recv() for _ in range(4)):
                if event.type == "response.completed":
                    print(event.stream_id, event.response.output_text)
    """)
    provider.got.clear()
    report = live(project, *at(project), "--call", 2, status=0)
    assert project.stdout_of(report["replay_id"]) == "a TO A\nb TO B\n"
    assert [(asked["stream_id"], asked["input"]) for asked in provider.got] == [("b", "to b")]


def test_an_agent_that_never_closes_can_make_more_calls(project, provider):
    project.record_python(RETRYING.replace("connection.close()", "sys.stdout.flush(); os._exit(0)"))
    live(project, "--at", 1, status=0)
    project.edit("agent.py", 'ask("Second?")', 'ask("Second?"), ask("Third?")')
    report = live(project, *at(project), "--call", 2, "--code", "current")
    assert project.stdout_of(report["replay_id"]) == "FIRST? SECOND? THIRD?\n"


def test_each_call_fails_in_each_way(project, provider):
    project.record_python(RETRYING)
    assert forked(project, *at(project), "--fault", "cut") == "FIRST? SECOND?\nexit status 0"
    done = project.cli("faults", "run", "--backend", "local", "--jobs", 1, "--json", status=1)
    found = {(f["call"], f["fault"]): f["outcome"] for f in json.loads(done.stdout)["results"]}
    expected = dict.fromkeys(("429", "500", "cut"), "recovered")
    expected |= {"timeout": "hung", "malformed": "gave up"}
    assert found == {(call, fault): how for call in (1, 2) for fault, how in expected.items()}
    assert len(provider.got) == 2


def test_a_call_that_is_not_tried_again_leaves_the_next_its_own_answer(project, provider):
    giving_up = (
        '"error":\n                return event.response.output_text\n            return "none"'
    )
    project.record_python(
        RETRYING.replace('"error":\n                return event.response.output_text', giving_up)
    )
    assert forked(project, *at(project), "--fault", "500") == "none SECOND?\nexit status 0"
    said = project.cli("faults", "run", "--backend", "local", "--jobs", 1, "--fault", "500").stdout
    assert "model call 2 on a WebSocket" in said and "2 faults: 2 gave up" in said


def test_a_plain_sweep_names_the_way_to_judge_a_changed_session(recorded):
    recorded.edit("agent.py", "Be brief.", "Be kind.")
    done = recorded.cli("sweep", "--backend", "local", "--json", status=1)
    assert "`--live model` gets it" in json.loads(done.stdout)["results"][0]["undecided"]
