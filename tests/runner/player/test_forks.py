"""Forking from the page, with a real agent in the sandbox."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

import replay_hooks
from replay_runner.trace.events import Exit, Variation
from tests.support.player import numbered, request, tool_call
from tests.support.server import Server
from tests.support.stored import write_trace

pytestmark = pytest.mark.slow

CLERK = """
    import json
    import replay_hooks as hooks

    @hooks.tool
    def tier():
        return "7"

    asked = {"model": "m", "messages": [{"role": "user", "content": "Is order 7 due a refund?"}]}
    said = call("/v1/chat/completions", asked)["choices"][0]["message"]
    order = call("/orders/7")
    is_approved = hooks.approval("refund", lambda: True)
    calls = [json.loads(made["function"]["arguments"]) for made in said.get("tool_calls") or ()]
    print(said["content"], calls, order, is_approved, repr(tier()))
    if order["damaged"] and is_approved:
        call("/refunds", {"order": 7})
"""
LONG_NUMBER = 2**63 + 1


@pytest.fixture(scope="module")
def steps(folder, tmp_path_factory):
    message = {"content": "Looking.\u202e", "tool_calls": [tool_call("look_up", order=LONG_NUMBER)]}
    with Server(tmp_path_factory.mktemp("shop")) as server:
        server.routes["/v1/chat/completions"] = lambda _: {"choices": [{"message": message}]}
        server.routes["/orders/7"] = lambda _: {"damaged": False}
        folder.env |= server.environment
        folder.write("replay_hooks.py", Path(replay_hooks.__file__).read_text())
        folder.write("replay.toml", '[sandbox]\nbackend = "local"')
        folder.record_python(CLERK, id="clerk")
        server.requests.clear()
        yield {event["kind"]: event["step"] for event in folder.show("clerk")["events"]}
        assert server.requests == []


def open_editor(page, player, trace_id, step):
    page.goto(f"{player.url}#/runs/{trace_id}/{step}")
    page.get_by_role("button", name="Fork from here").click()
    return page.get_by_role("dialog")


def run_fork(page):
    page.get_by_role("button", name="Run the fork").click()
    expect(page.get_by_role("region", name="Report")).to_be_visible(timeout=200_000)
    return page.url.rpartition("/")[2]


def test_a_result_is_edited_and_its_fork_is_forked(page, player, folder, steps):
    editor = open_editor(page, player, "clerk", steps["http"])
    expect(editor.get_by_label("Body")).to_have_value('{"damaged": false}')
    expect(editor.get_by_label("Status")).to_have_value("200")
    editor.get_by_label("Body").fill('{"damaged": true}')
    damaged = run_fork(page)
    expect(page.get_by_role("row", name="/refunds")).to_contain_text("new")
    expect(page.locator(".pair", has_text="made up")).to_contain_text("GET /orders/7")

    editor = open_editor(page, player, damaged, steps["approval"])
    expect(editor.get_by_label("Granted")).to_be_checked()
    editor.get_by_label("Denied").check()
    denied = run_fork(page)
    assert folder.stdout_of(denied).endswith("{'damaged': True} False '7'\n")

    page.goto(f"{player.url}#/runs/{denied}/{steps['approval']}")
    expect(page.get_by_role("region", name="This step")).to_contain_text("Made up:")
    expect(page.locator("a.row", has_text="GET /orders/7")).to_contain_text("made up")
    assert player.get(f"episodes/{denied}/forks")["inherited"] == [steps["http"]]
    page.get_by_role("button", name="Forks").click()
    expect(page.locator(".tree > li > .node")).to_contain_text("clerk")
    expect(page.locator(".tree li li li [aria-current]")).to_contain_text("the approval is denied")

    page.goto("about:blank")
    with page.expect_response(lambda answer: "parent=clerk" in answer.url) as newest_replay:
        page.goto(f"{player.url}#/runs/clerk/{steps['http']}")
    assert newest_replay.value.json()["episodes"] == []
    expect(page.get_by_role("region", name="This step")).to_contain_text("Forked here: the result")


def test_an_answer_is_edited_after_an_error_and_stays_text(page, player, folder, steps):
    editor = open_editor(page, player, "clerk", steps["llm"])
    expect(editor.get_by_label("Text")).to_have_value("Looking.\u202e")
    recorded = editor.get_by_label("Arguments").input_value()
    editor.get_by_label("Text").fill("--live=model")
    editor.get_by_label("Arguments").fill("{oops")
    editor.get_by_role("button", name="Run the fork").click()
    expect(editor.get_by_role("alert")).to_contain_text("look_up are not a JSON object")
    editor.get_by_label("Arguments").fill(recorded)
    forked = run_fork(page)
    assert folder.stdout_of(forked).startswith(f"--live=model [{{'order': {LONG_NUMBER}}}]")
    assert not player.get(f"episodes/{forked}")["run"]["variation"]["live"]


def test_a_tool_offers_its_result_and_the_faults_that_fit(page, player, steps):
    editor = open_editor(page, player, "clerk", steps["tool"])
    expect(editor.get_by_label("Result")).to_have_value('"7"')
    editor.get_by_role("button", name="Fault").click()
    expect(editor.get_by_role("radio")).to_have_count(1)
    assert player.get(f"episodes/{run_fork(page)}")["outcome"] == "failed"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"at": 1, "live": "model"}, "live is wrong for a fork"),
        ({"answer": "x"}, "at is wrong"),
        ([], "the body is wrong"),
        ({"at": 1, "tool_calls": [{"name": "a=b", "arguments": "{}"}]}, "tool_calls.0.name"),
        ({"at": 1, "answer": "\0"}, "NUL"),
        ({"at": 2, "result": "x" * 200_000}, "longer than 128 KB"),
    ],
)
def test_a_bad_edit_is_refused(player, steps, edit, message):
    answer = player.client.post("episodes/clerk/fork", json=edit)
    assert answer.status_code == 400 and message in answer.json()["error"]


def test_output_cannot_be_edited(player, steps):
    refusal = player.get(f"episodes/clerk/steps/{steps['stdout']}/draft", status=400)
    assert "no answer that a fork can change" in refusal["error"]


def test_an_mcp_result_is_offered_whole(player, store):
    result = {"content": [{"type": "text", "text": "49"}], "isError": False}
    asked = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "total"}}
    answer = {"jsonrpc": "2.0", "id": 1, "result": result}
    write_trace(store, "mcp", numbered(request("https://tools.test/mcp", asked, answer)))
    draft = player.get("episodes/mcp/steps/1/draft")
    assert (draft["kind"], json.loads(draft["result"])) == ("mcp", result)
    assert "error" in draft["faults"]


def test_the_tree_holds_only_forks_and_ends_in_a_circle(player, store):
    fork = {"role": "replay", "variation": Variation(at=1)}
    write_trace(store, "hen", parent="egg", **fork)
    write_trace(store, "egg", parent="hen", **fork)
    write_trace(store, "again", parent="hen", role="replay")
    tree = player.get("episodes/hen/forks")["episodes"]
    assert [(run["id"], run["depth"]) for run in tree] == [("egg", 0), ("hen", 1)]
    for role, found in (("replay", "again"), ("fork", "egg")):
        (run,) = player.get("episodes", parent="hen", role=role)["episodes"]
        assert run["id"] == found


def test_a_minimized_trace_says_what_it_is(page, player, store):
    ended = Exit(status=137, stopped_by="end")
    events = numbered(request("https://shop.test/orders", borrowed=True), ended)
    write_trace(store, "small", events, role="minimized", parent="whole")
    page.goto(f"{player.url}#/runs/small")
    expect(page.locator(".summary")).to_contain_text("minimized from whole")
    expect(page.locator("a.row").first).to_contain_text("borrowed")
    expect(page.locator("a.row").last).to_contain_text("End of the minimized trace")
    expect(page.locator(".leads")).to_contain_text("Nothing was flagged")
    expect(page.locator(".summary")).not_to_contain_text("Failed")
    for outcome, total in (("failed", 0), ("unknown", 1)):
        assert player.get("episodes", role="minimized", outcome=outcome)["total"] == total


def test_a_superseded_run_is_forked_itself_and_not_its_successor(page, player, folder, steps):
    folder.record_python(CLERK.partition("    asked =")[0] + "    print(tier())", id="first")
    folder.edit("agent.py", "print(tier())", "print('tier', tier())")
    folder.cli("run", "first", "--code", "current", status=1)
    assert "first.2 is the new baseline" in folder.cli("accept", "last").stdout
    editor = open_editor(page, player, "first", folder.events("tool", id="first")[0]["step"])
    editor.get_by_label("Result").fill("8")
    assert folder.stdout_of(run_fork(page)) == "8\n"
