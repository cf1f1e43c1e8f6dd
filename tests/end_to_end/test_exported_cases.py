"""The Playwright test runs in a real Chromium, and the Markdown case goes through a real parser."""

import json

from markdown_it import MarkdownIt

from replay_mocks.exchange import Body
from replay_runner.trace.events import Exit, Stream
from replay_runner.trace.store import Store
from tests.support.player import CHROMIUM_FLAGS
from tests.support.regression import run_pytest
from tests.support.stored import exchange, write_trace

BROWSER_AGENT = """
import shutil
from playwright.sync_api import sync_playwright
chat("what now?")
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=%r)
    page = browser.new_page()
    page.goto(URL + "/old")
    page.get_by_role("link").click()
    page.wait_for_load_state()
    browser.close()
"""
# Each way out carries a number that no recording has, and leads to the test's own server.
CALLS_HOME = """
fetch("/beacon?" + Math.random());
new WebSocket(`ws://${location.host}/socket`).onerror = () => {};
"""
TITLE = "Orders \"); 1 / 0 # %s 'é\\"


def test_the_playwright_test_opens_the_pages_and_nothing_leaves(project, server):
    def page(text, status=200, kind="text/html; charset=utf-8"):
        return lambda request: request.reply(text.encode(), status, {"Content-Type": kind})

    server.routes |= {
        "/old": lambda request: request.reply(b"", 302, {"Location": "/orders"}),
        "/orders": page(f'<title>{TITLE}</title><script src="/a.js"></script><a href="/7">7</a>'),
        "/a.js": page(CALLS_HOME, kind="text/javascript"),
        "/7": page("<title>No such &amp; order</title>", 404),
    }
    project.record_python(BROWSER_AGENT % CHROMIUM_FLAGS)
    project.cli("export", "run", "--format", "playwright", "-o", "test_pages.py")
    har = (project.root / "test_pages.har").read_text()
    paths = {
        entry["request"]["url"].removeprefix(server.url)
        for entry in json.loads(har)["log"]["entries"]
    }
    assert {"/old", "/orders", "/a.js", "/7"} <= paths and "/v1/chat/completions" not in paths

    connections = len(server.connections)
    status, output = run_pytest(project.root, project.env)
    assert status == 0 and "2 passed" in output, output
    (project.root / "test_pages.har").write_text(har.replace(f"{server.url}/7", f"{server.url}/8"))
    status, output = run_pytest(project.root, project.env)
    assert status == 1 and "1 failed, 1 passed" in output, output
    assert len(server.connections) == connections


def test_a_run_with_no_browser_has_no_playwright_test(project):
    write_trace(Store(project.store))
    done = project.cli("export", "run", "--format", "playwright", "-o", "test_a.py", status=2)
    assert "--format pytest" in done.stderr and not list(project.root.glob("test_a.*"))


def test_the_markdown_case_holds_recorded_text_as_text(project):
    hostile = "`x` ``\n```\n# Heading <img src=x> [a](http://a.test) **b** \x1b[2J`"
    url = "http://shop.test/refunds/`<b>`"
    events = [
        exchange(1, b"{}", url=url), exchange(2, b"{}", url=url),
        Stream(kind="stdout", step=3, body=Body(hostile.encode())), Exit(step=4, status=1),
    ]  # fmt: skip
    meta = {"linked_incident": hostile, "linked_requirement": "REQ-12", "agent_name": hostile}
    write_trace(Store(project.store), events=events, meta=meta, command=("agent", hostile))
    project.cli("export", "run", "--format", "testcase", "-o", "case.md")
    text = (project.root / "case.md").read_text()
    blocks = MarkdownIt().parse(text)
    headings = [
        blocks[i + 1].content for i, block in enumerate(blocks) if block.type == "heading_open"
    ]
    assert headings == ["Test case `run`", "Preconditions", "Steps", "Expected", "Actual", "Links"]
    inline = [child for block in blocks for child in block.children or ()]
    assert {child.type for child in inline} == {"text", "code_inline"}
    assert not any("img" in child.content for child in inline if child.type == "text")
    shown = hostile.replace("\x1b", "\\x1b") + "\n"
    assert [block.content for block in blocks if block.type == "fence"] == [shown]
    for line in (
        "makes 1 write, and repeats none",
        "Step 2, duplicated write",
        "Requirement: `REQ-12`",
    ):
        assert line in text
