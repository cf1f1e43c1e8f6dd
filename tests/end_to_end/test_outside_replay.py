"""A trace with no code of its own replays the working tree."""

import json

import pytest

from replay_mocks.exchange import Body, Request, Response
from replay_runner.trace.events import Http
from replay_runner.trace.outside import outside_run
from replay_runner.trace.store import Store
from tests.support.gateway import run, running
from tests.support.importing import cassette
from tests.support.stored import leaks, stored_bytes

KEY = "sk-" + "Zq81" * 8
AGENT = """
    import os, sys
    from web import *
    sys.stdin.read()
    headers = {"Authorization": "Bearer " + os.environ["SHOP_KEY"], "Content-Type": "text/json"}
    print(call("https://shop.test/orders", {"order": 1042}, headers), os.environ["SHOP_KEY"][:6])
    open("receipt.txt", "w").close()
"""


def capture(project, trace_id="run", lacks=()):
    store = Store(project.store)
    writer = store.create(trace_id)
    writer.append(outside_run("gateway", 1.7e9, bytes(32), lacks=lacks))
    headers = (
        ("authorization", "Bearer REPLAY_SECRET_0123456789ab"),
        ("content-type", "text/json"),
    )
    request = Request(
        method="POST", url="https://shop.test/orders", headers=headers, body=Body(b'{"order":1042}')
    )
    answer = Response(status=200, body=Body(b'"shipped"'), at=0.2)
    writer.append(Http(step=1, request=request, response=answer, at=0.1, ended_at=0.2))
    writer.close()


@pytest.fixture
def captured(project):
    capture(project)
    project.add_agent("web.py")
    project.write("agent.py", AGENT)
    project.env["SHOP_KEY"] = KEY
    return project


def test_it_replays_with_the_given_command_and_the_replay_can_be_a_baseline(captured, backend):
    report = captured.replay("--", "python", "agent.py")
    assert (report["verdict"], report["exchanges"]) == ("identical", 1)
    assert "the agent's output" in report["not_compared"][0]
    assert "created receipt.txt" in [effect["subject"] for effect in report["effects"]]
    said = captured.stdout_of(report["replay_id"])
    assert said.startswith("shipped sk-") and KEY[:6] not in said
    assert not (captured.root / "receipt.txt").exists()
    assert leaks(stored_bytes(captured.store), [KEY]) == []
    if backend == "local":
        captured.cli("accept", report["replay_id"], "--id", "baseline")
        captured.edit("agent.py", "[:6]", "[:5]")
        assert [d["cause"] for d in captured.diverges(id="baseline")] == ["output changed"]


def test_the_configured_command_is_the_default_and_a_changed_request_diverges(captured):
    captured.write("replay.toml", '[agent]\ncommand = ["python", "agent.py"]')
    captured.edit("agent.py", "1042", "1043")
    report = captured.replay(status=1)
    assert [(d["path"], d["replayed"]) for d in report["divergences"]] == [("order", 1043)]


def test_what_cannot_be_replayed_says_why(captured):
    assert "replay-run run -- python agent.py" in captured.replay(status=2)["error"]
    capture(captured, "partial", lacks=["content"])
    refused = captured.cli("run", "partial", "--json", "--", "python", "agent.py", status=2)
    assert "viewed and not replayed" in json.loads(refused.stdout)["error"]


@pytest.mark.parametrize("source", ["import", "gateway"])
def test_a_value_that_a_pattern_hid_must_be_the_same_and_a_key_need_not(project, server, source):
    project.write("replay.toml", "[redact]\npatterns = ['customer-\\d+', 'shop_\\w{8}']")
    url, headers = "https://shop.test/a", {"authorization": "Bearer shop_abcd1234"}
    headers["content-type"] = "text/json"
    body = json.dumps({"to": "customer-17", "api_key": "shop_abcd1234"})
    if source == "import":
        document = cassette(url=url, sent=headers)
        document["interactions"][0]["request"]["body"] = body
        project.write("run.json", json.dumps(document))
        project.cli("import", "run.json", "--id", "run")
    else:
        server.routes["/a"] = lambda _: {}
        with running(project, "--upstream", "shop=https://shop.test") as gateway:
            gateway.client.headers.clear()
            gateway.client.post("/shop/a", content=body, headers=headers | run("run"))
    assert leaks(stored_bytes(project.store), ["customer-17", "shop_abcd1234"]) == []
    project.add_agent("web.py")
    project.write("agent.py", """
        import os, sys
        from web import *
        key = os.environ["SHOP_KEY"]
        headers = {"Authorization": "Bearer " + key, "Content-Type": "text/json"}
        call("https://shop.test/a", {"to": "customer-" + sys.argv[1], "api_key": key}, headers)
    """)  # fmt: skip
    project.env["SHOP_KEY"] = KEY
    assert project.replay("--", "python", "agent.py", "17")["divergences"] == []
    report = project.replay("--", "python", "agent.py", "18", status=1)
    assert [d["path"] for d in report["divergences"]] == ["to"]
