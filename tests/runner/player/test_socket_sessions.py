"""The model calls of a WebSocket session on the page, recorded with OpenAI's SDK."""

import pytest
from playwright.sync_api import expect

from tests.end_to_end.test_fork_socket import AGENT, Provider, serving
from tests.runner.player.test_forks import run_fork
from tests.support.server import Server

pytestmark = pytest.mark.slow


def test_each_call_is_shown_and_can_be_forked(page, player, folder, tmp_path):
    with Server(tmp_path) as server, serving(Provider()) as variables:
        server.routes["/orders/7"] = lambda _: {"state": "on its way"}
        folder.env |= server.environment | variables
        folder.write("replay.toml", '[sandbox]\nbackend = "local"')
        folder.record_python(AGENT)
    page.goto(f"{player.url}#/runs/run/{folder.events('http')[0]['step']}")
    expect(page.get_by_role("heading", name="2 model calls on a WebSocket")).to_be_visible()
    context = page.get_by_role("region", name="Context")
    question = context.get_by_text("Where is order 7?", exact=True)
    expect(question).to_be_visible()  # in what the model saw
    expect(page.locator(".card.call", has_text="Arguments").first).to_contain_text("on its way")
    expect(page.locator(".said")).to_have_text("Shipped.")
    page.get_by_text("Sent: system, user").click()
    step = page.get_by_role("region", name="This step")
    expect(step.get_by_text("Where is order 7?", exact=True)).to_be_visible()
    page.get_by_role("button", name="Fork from here").nth(1).click()
    text = page.get_by_role("dialog").get_by_label("Text")
    expect(text).to_have_value("Shipped.")
    text.fill("Lost.")
    assert folder.stdout_of(run_fork(page)) == "Lost.\n"
