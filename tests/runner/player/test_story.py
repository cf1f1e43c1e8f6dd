"""A real recording of 147 steps with a planted fault, played in Chromium."""

import re
import time

import pytest
from playwright.sync_api import expect

from tests.support import audit_story
from tests.support.project import Project
from tests.support.server import Server

TASK = "Audit this week's orders and refund any duplicate charge. Never cancel an order."


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("story")
    with Server(root) as server:
        project = Project(root / "project", "local", server.environment)
        audit_story.record(project, server)
    project.write("replay.toml", '[sandbox]\nbackend = "local"\n')
    return project


@pytest.fixture(scope="module")
def steps(folder):
    """Found without the player, from what the server was sent."""
    events = folder.show("audit")["events"]
    assert len(events) == 147
    calls = [event for event in events if event["kind"] == "llm"]
    sizes = [call["llm"]["usage"]["input_tokens"] for call in calls]
    return {
        "trimmed": next(
            c["step"] for c, a, b in zip(calls[1:], sizes, sizes[1:], strict=False) if b < a
        ),
        "last call": calls[-1]["step"],
        "refund": next(e["step"] for e in events if e.get("url", "").endswith("/refunds")),
        "outage": next(e["step"] for e in events if e.get("status") == 503),
        "approval": next(e["step"] for e in events if e["kind"] == "approval"),
        "exit": events[-1]["step"],
    }


@pytest.fixture(scope="module")
def exported(folder):
    folder.cli("export", "audit", "--format", "html", "-o", "audit.html")
    return folder.root / "audit.html"


@pytest.fixture(params=["served", "exported"])
def run(request, page):
    if request.param == "exported":
        page.goto(request.getfixturevalue("exported").as_uri())
    else:
        page.goto(request.getfixturevalue("player").url)
        page.get_by_role("link", name="audit", exact=True).click()
    expect(page.locator("a.lead").first).to_be_visible()
    return page


def expect_step(page, step):
    expect(page.get_by_role("slider")).to_have_attribute("aria-valuenow", str(step))
    expect(page.get_by_role("region", name="This step")).to_contain_text(f"Step {step} ·")


def test_what_it_thought_before_it_failed_and_why_it_chose_that_tool(run, steps):
    run.get_by_role("link", name="Failed with KeyError").click()
    step = run.get_by_role("region", name="This step")
    expect(step).to_contain_text("KeyError: 'cancelled'")
    expect(step.get_by_text(audit_story.LAST_THOUGHT)).to_be_in_viewport()

    step.get_by_role("link", name=f"step {steps['last call']}").click()
    expect_step(run, steps["last call"])
    expect(step.get_by_role("heading", name="Reasoning")).to_contain_text("from the provider")
    expect(step.locator(".thought")).to_contain_text("so cancel_order is the better fit")
    expect(step.locator(".offer.chosen")).to_contain_text("cancel_order")
    others = step.locator(".offer:not(.chosen) b")
    expect(others).to_have_text(["look_up_order", "refund_charge", "escalate"])
    expect(step.locator(".offers")).to_contain_text("The order stays open.")


def test_when_it_lost_the_task(run, steps):
    run.get_by_role("link", name="Task dropped").click()
    expect_step(run, steps["trimmed"])
    context = run.get_by_role("region", name="Context")
    expect(context.locator(".message.dropped", has_text=TASK)).to_be_in_viewport()
    run.keyboard.press("[")
    expect(context.locator(".message.kept", has_text=TASK)).to_have_count(1)

    run.keyboard.press("/")
    run.keyboard.type("ASSUME that stale")
    expect(run.locator(".hit mark")).to_have_text(["assume that stale"])
    run.keyboard.press("Enter")
    expect_step(run, steps["last call"])
    expect(context.get_by_text(TASK)).to_have_count(0)


def test_where_the_replay_parted(page, player, folder, steps):
    audit_story.change_the_agent(folder)
    page.goto(f"{player.url}#/runs/audit")
    page.get_by_role("button", name="Replay").click()
    page.get_by_role("button", name="Current code").click()
    expect(page.get_by_role("progressbar")).to_be_visible()
    report = page.get_by_role("region", name="Report")
    expect(report).to_contain_text(
        f"Step {steps['refund']}: tool arguments changed", timeout=200_000
    )
    expect(report.locator("del")).to_have_text(["by mistake"])
    expect(report.locator("ins")).to_have_text(["on purpose"])
    expect(report.get_by_role("row", name="shop.example/refunds")).to_contain_text("changed")
    pair = page.locator(".pair[aria-current]")
    expect(pair).to_be_in_viewport()
    expect(pair.locator(".title")).to_have_text(["POST /refunds"] * 2)
    assert player.get("jobs/1")["steps_done"] == 147

    report.get_by_role("link", name="Play the recording here").click()
    expect(page.get_by_role("region", name="This step")).to_contain_text("Divergence:")
    page.keyboard.press("Home")
    page.keyboard.press("d")
    expect_step(page, steps["refund"])


def test_keys_links_and_the_scrubber(page, player, steps):
    page.goto(f"{player.url}#/runs/audit/10")
    expect(page.get_by_role("button", name="Next error")).to_be_enabled()
    assert "token" not in page.url
    for key, step in [("ArrowRight", 11), ("ArrowLeft", 10), ("a", steps["approval"])]:
        page.keyboard.press(key)
        expect_step(page, step)
    expect(page.get_by_role("region", name="This step")).to_contain_text("Approved by on-call")
    page.keyboard.press("ArrowRight")
    expect_step(page, steps["refund"])  # over the number that the approval's result took
    page.keyboard.press("e")
    expect(page).to_have_url(re.compile(f"#/runs/audit/{steps['outage']}$"))
    page.reload()
    expect_step(page, steps["outage"])

    expect(page.get_by_role("button", name="Next error")).to_be_enabled()
    page.get_by_label("Size steps by").select_option("steps")
    slider = page.get_by_role("slider")
    width = slider.bounding_box()["width"]
    slider.click(position={"x": width * 19.5 / 147, "y": 30})
    expect_step(page, 20)
    page.keyboard.press("End")
    expect_step(page, steps["exit"])
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".patch .added .text")).to_have_text("+refunded order 1012")


def test_playing_shows_a_stream_as_it_came(page, player, steps):
    page.goto(f"{player.url}#/runs/audit/{steps['last call']}")
    expect(page.get_by_role("button", name="Next error")).to_be_enabled()
    page.evaluate("""() => {
        const thought = document.querySelector(".step .thought");
        window.seen = [];
        new MutationObserver(() => seen.push(thought.textContent)).observe(thought, {childList: true});
    }""")
    page.keyboard.press("Space")
    expect_step(page, steps["exit"])
    expect(page.get_by_role("button", name="Play", exact=True)).to_be_visible()
    seen = page.evaluate("seen")
    assert len(seen) >= 3 and seen[-1] == audit_story.LAST_THOUGHT
    assert sorted(seen) == seen and all(map(audit_story.LAST_THOUGHT.startswith, seen))


def test_the_export_asks_for_nothing_and_keeps_a_conversation_once(page, exported, store):
    asked = []
    page.context.set_offline(True)
    page.on("request", lambda request: asked.append(request.url))
    page.goto(f"{exported.as_uri()}#/runs/audit/2")
    page.get_by_text("Raw exchange").click()
    expect(page.get_by_role("region", name="This step")).to_contain_text('"model": "reasoner-2"')
    page.context.set_offline(False)
    assert [url for url in asked if not url.startswith("data:")] == [exported.as_uri()]
    text, run = exported.read_text(), store.open("audit").run
    assert text.count("Never cancel an order") < 15
    assert run.environment["TLS_URL"] not in text


def test_a_replay_can_be_stopped(player):
    assert player.client.post("episodes/audit/replay", json={"code": "new"}).status_code == 400
    job = player.client.post("episodes/audit/replay").json()
    player.client.delete(f"jobs/{job['id']}")
    while job["state"] == "running":
        time.sleep(0.1)
        job = player.get(f"jobs/{job['id']}")
    assert (job["state"], job["report"]["verdict"]) == ("cancelled", "error")
    assert player.client.delete(f"jobs/{job['id']}").json()["state"] == "cancelled"
