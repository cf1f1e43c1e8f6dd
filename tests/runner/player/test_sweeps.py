"""A real live sweep on its page: what changed, what it said and cost, and accepting it."""

import json
import time

import httpx
import pytest
from playwright.sync_api import expect

from replay_runner.trace.lineage import Lineage
from tests.support.project import Project
from tests.support.server import Server

AGENT = """
    import json, os, sys, urllib.request

    def post(path, body):
        data, kind = json.dumps(body).encode(), {"Content-Type": "application/json"}
        return json.load(urllib.request.urlopen(urllib.request.Request(os.environ["URL"] + path, data, kind)))

    messages = [{"role": "system", "content": "Be careful."}, {"role": "user", "content": sys.argv[1]}]
    said = post("/v1/chat/completions", {"model": "gpt-4o", "messages": messages})["choices"][0]["message"]
    if said.get("tool_calls"):
        post("/refunds", json.loads(said["tool_calls"][0]["function"]["arguments"]))
    print(said["content"])
"""


def model(request):
    prompt, ticket = (message["content"] for message in request.seen.json()["messages"])
    is_generous = "generous" in prompt
    said = {"content": "We are so <b>very</b> sorry." if is_generous else "We are sorry."}
    if ticket == "broken":
        function = {
            "name": "refund",
            "arguments": json.dumps({"amount": 99 if is_generous else 10}),
        }
        said["tool_calls"] = [{"id": "1", "type": "function", "function": function}]
    usage = {"prompt_tokens": 2000 if is_generous else 1000, "completion_tokens": 100}
    return {"choices": [{"message": said, "finish_reason": "stop"}], "usage": usage}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root, refunds = tmp_path_factory.mktemp("sweeps"), []
    with Server(root) as server:
        server.routes = {
            "/v1/chat/completions": model,
            "/refunds": lambda request: refunds.append(request.seen.json()) or {},
        }
        project = Project(root / "project", "local", server.environment | {"URL": server.url})
        project.write("replay.toml", '[sandbox]\nbackend = "local"\n')
        project.write("agent.py", AGENT)
        for ticket in ("broken", "late"):
            project.record("python", "agent.py", ticket, id=ticket)
        project.edit("agent.py", "careful", "generous")
        project.cli("sweep", "--live", "model", "--jobs", 1, status=1)
    assert refunds == [{"amount": 10}]
    return project


@pytest.fixture
def route(player):
    return f"sweeps/{player.get('sweeps')['sweeps'][0]['id']}/accept"


def baselines(store):
    return sorted(summary.id for summary in Lineage.of(store).baselines())


def test_a_change_is_shown_with_its_answers_and_cost_and_can_be_accepted(
    page, player, store, folder, route
):
    page.goto(f"{player.url}#/sweeps")
    expect(page.locator(".tile")).to_contain_text(["1as before", "1changed", "0undecided"])
    changed, same = page.locator(".cause").first, page.locator(".cause").last
    expect(changed).to_contain_text("/refunds")
    expect(changed).to_contain_text("1.1K tokens · $0.0035 → 2.1K tokens · $0.0060")
    expect(same.locator(".answer")).to_have_text(["We are sorry.", "We are so <b>very</b> sorry."])

    changed.get_by_role("button", name="Accept 1").click()
    confirmation = page.get_by_role("dialog")
    expect(confirmation).to_contain_text("99")
    expect(confirmation).to_contain_text("This also accepts: ")
    assert baselines(store) == ["broken", "late"]
    confirmation.get_by_role("button", name="Accept").click()
    expect(confirmation.get_by_role("link")).to_have_text(["broken.2"])
    assert baselines(store) == ["broken.2", "late"]
    expect(changed).to_contain_text("1 superseded since")
    expect(changed.get_by_role("button", name="Accept")).to_have_count(0)

    again = player.client.post(route, json={"traces": ["broken", "other"]}).json()
    assert again["accepted"] == []
    assert {each["id"]: each["reason"] for each in again["left"]} == {
        "broken": "broken is superseded by now",
        "other": "it is not in this sweep",
    }
    folder.cli("accept", "--undo")
    assert baselines(store) == ["broken", "late"]


def test_only_our_own_page_with_the_token_can_accept(player, store, route):
    wanted = {"traces": ["late"]}
    url = f"{player.origin}/api/{route}"
    assert httpx.post(url, json=wanted, trust_env=False).status_code == 401
    foreign = {"Origin": "http://127.0.0.1:1"}
    assert player.client.post(route, json=wanted, headers=foreign).status_code == 403
    assert player.client.get(route).status_code == 405
    for body in ({}, {"traces": "late"}, {"traces": [1]}, wanted | {"force": True}):
        assert player.client.post(route, json=body).status_code == 400
    assert "late" in baselines(store)


def test_a_replay_from_the_page_is_of_that_trace_and_not_of_its_saved_successor(
    player, folder, route
):
    folder.cli("save", "late")
    [made] = player.client.post(route, json={"traces": ["late"]}).json()["accepted"]
    assert (made["id"], made["file"]) == ("late.2", "replays/late.yaml")
    job = player.client.post("episodes/late/replay").json()
    while job["state"] == "running":
        time.sleep(0.1)
        job = player.get(f"jobs/{job['id']}")
    assert (job["report"]["trace_id"], job["report"]["verdict"]) == ("late", "identical")
    folder.cli("accept", "--undo")
