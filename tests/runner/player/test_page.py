"""The page's other views and states, on traces that are written by hand."""

import base64

import pytest
from playwright.sync_api import expect

from replay_mocks import hooks
from replay_mocks.exchange import Body
from replay_runner.player.page import exported
from replay_runner.trace.events import Exit, Fact, FileChange, Stream
from replay_runner.trace.outside import outside_run
from replay_runner.workflows.sweep import history
from tests.support.player import (
    PNG,
    chat,
    numbered,
    playing,
    request,
    sweep,
    system,
    tool_call,
    used,
    user,
)
from tests.support.project import Project
from tests.support.stored import write_trace

MARKUP = (
    '</script><!--<img class="planted" src=x onerror="window.ran=1"><script>window.ran=1</script>'
)
SVG = base64.b64encode(b'<svg xmlns="http://www.w3.org/2000/svg" onload="window.ran=1"/>').decode()


def hostile_events(ending=""):
    call = tool_call(f"{MARKUP}\u202e", text=MARKUP)
    tools = [{"function": {"name": f"{MARKUP}\u202e", "description": MARKUP}}]
    urls = "http://127.0.0.1:9/seen.png", f"data:image/svg+xml;base64,{SVG}"
    pictures = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    opening = [system(MARKUP + ending), user([{"type": "text", "text": MARKUP}, *pictures])]
    return numbered(
        chat(opening, MARKUP, [call], reasoning=MARKUP, model=MARKUP, tools=tools),
        request(f"https://shop.test/{MARKUP}", MARKUP.encode(), MARKUP.encode(), status=500,
                headers=((MARKUP, MARKUP),)),
        chat([system("x"), *used(call, MARKUP)], MARKUP),
        request(f"{hooks.PREFIX}checkpoint", {"name": MARKUP, "details": {MARKUP: MARKUP}}),
        Stream(kind="stdout", body=Body(f"{MARKUP}\u202e".encode())),
        FileChange(path=f"{MARKUP}\udce9", change="created", body=Body(MARKUP.encode())),
        Exit(status=1, exception=MARKUP),
    )  # fmt: skip


@pytest.fixture(scope="module", autouse=True)
def traces(store):
    write_trace(store, "hostile", hostile_events(), tags=(MARKUP,), command=(MARKUP,))
    write_trace(store, "other", hostile_events(" Be brief."))
    shot = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
    answer = "Thought: the button is red.\nAction: click"
    events = numbered(chat([user([shot])], answer, model="seer"), Exit(status=0))
    write_trace(store, "seeing", events, tags=("nightly",), created=1.7e9)
    for day, causes in enumerate([{}, {MARKUP: ["hostile"]}, {MARKUP: ["hostile", "other"]}], 2):
        history.save(store, sweep(day, causes))


def expect_only_text(page, within):
    expect(within).to_contain_text(MARKUP)
    assert page.locator(".planted, body script, body img").count() == 0
    assert page.evaluate("window.ran") is None


@pytest.mark.parametrize("where", ["served", "exported"])
def test_recorded_markup_stays_text(page, player, store, tmp_path, where):
    file = tmp_path / "run.html"
    file.write_text(exported(store.open("hostile")))
    page.goto(f"{player.url if where == 'served' else file.as_uri()}#/runs/hostile")
    step = page.get_by_role("region", name="This step")
    page.get_by_text("Raw exchange").click()
    for number in range(1, 8):
        expect(step).to_have_attribute("data-step", str(number))
        expect_only_text(page, step)
        assert "\u202e" not in page.locator("body").text_content()
        page.keyboard.press("ArrowRight")
    page.get_by_role("button", name="Flags").click()
    expect(page.locator(".hit").first).to_contain_text("</script>")
    page.get_by_label("Search this run").fill(MARKUP)
    expect_only_text(page, page.locator(".hit mark").first)


@pytest.mark.parametrize("place", ["", "sweeps", "compare/hostile/other"])
def test_markup_stays_text_in_the_other_views(page, player, place):
    page.goto(f"{player.url}#/{place}")
    expect_only_text(page, page.get_by_role("main"))


def test_filters_narrow_the_runs_and_survive_a_reload(page, player):
    page.goto(player.url)
    names = page.locator("a.cover")
    page.get_by_label("Model").select_option("seer")
    expect(names).to_have_text(["seeing"])
    page.get_by_label("Outcome").select_option("failed")
    page.reload()
    page.get_by_role("button", name="Clear the filters").click()
    page.get_by_label("Search runs").fill("NIGHTLY")
    expect(names).to_have_text(["seeing"])
    page.get_by_label("From").fill("2024-01-01")
    expect(page.get_by_text("No run matches")).to_be_visible()


def test_a_sweep_by_cause_with_its_trend(page, player):
    page.goto(f"{player.url}#/sweeps")
    expect(page.locator(".trend .stack")).to_have_text(["0", "1", "2"])
    expect(page.locator(".cause")).to_contain_text("2 traces, 1 new")
    page.locator(".trend a").first.click()
    expect(page.get_by_text("No trace failed.")).to_be_visible()


def test_an_image_and_reasoning_that_was_only_written_out(page, player):
    page.goto(f"{player.url}#/runs/seeing")
    expect(page.get_by_role("img", name="A recorded image")).to_have_js_property("naturalWidth", 1)
    expect(page.get_by_role("heading", name="Reasoning")).to_contain_text(
        "as written in its answer"
    )
    expect(page.locator(".step .thought")).to_have_text("the button is red.")


def test_a_long_id_keeps_its_digits(page, player, store):
    write_trace(
        store, "long", numbered(chat([user("Go")], calls=[tool_call("get", order=2**63 - 1)]))
    )
    page.goto(f"{player.url}#/runs/long")
    expect(page.locator(".call .code")).to_have_text('{"order":9223372036854775807}')


def test_a_run_grows_while_it_is_recorded(page, player, store):
    first, slow, quick, last = numbered(
        *(request(f"https://shop.test/{n}") for n in "abc"), Exit(status=0)
    )
    writer = write_trace(store, "live", [], close=False)
    page.goto(f"{player.url}#/runs/live")
    expect(page.get_by_text("No steps yet")).to_be_visible()
    writer.append(first)
    writer.append(quick)
    titles, step = page.locator("a.row .title"), page.get_by_role("region", name="This step")
    expect(titles).to_have_text(["POST /a", "POST /c"])
    expect(step).to_have_attribute("data-step", "3")
    expect(page.locator(".badge.live")).to_be_visible()
    writer.append(slow)
    writer.append(last)
    writer.close()
    expect(titles).to_have_text(["POST /a", "POST /b", "POST /c", "Exit status 0"])
    expect(step).to_have_attribute("data-step", "4")
    expect(page.get_by_text("Finished")).to_be_visible()


def test_a_captured_run_says_what_it_lacks_and_why_it_failed(page, player, store):
    writer = store.create("captured")
    writer.append(outside_run("gateway", 1e9, b"salt"))
    for event in numbered(request("http://agent.test/ask", b"Hi", status=500, inbound=True)):
        writer.append(event)
    writer.append(Fact(name="failure", value="it replied 500"))
    writer.close()
    page.goto(f"{player.url}#/runs/captured")
    expect(page.get_by_text("This trace lacks the agent's output")).to_be_visible()
    expect(page.get_by_role("link", name="Failed: it replied 500")).to_be_visible()
    expect(page.get_by_role("heading", name="The agent was asked")).to_be_visible()
    page.get_by_role("button", name="Replay").click()
    page.get_by_role("button", name="Current code").click()
    expect(page.locator("dialog .notice.bad")).to_contain_text("command")


def test_error_and_empty_states(page, player, store, tmp_path):
    page.goto(f"{player.url}#/runs/hostel")
    expect(page.get_by_role("alert")).to_contain_text("Did you mean hostile?")
    for bundle in (write_trace(store, "damaged").folder / "files").iterdir():
        bundle.unlink()
    page.goto(f"{player.origin}/#/runs/damaged")
    expect(page.get_by_role("alert")).to_contain_text("damaged is damaged")
    with playing(Project(tmp_path / "empty", "local", {})) as unused:
        page.goto(unused.url)
        expect(page.get_by_text("No runs yet")).to_be_visible()
    page.get_by_role("link", name="Sweeps").click()
    expect(page.get_by_role("alert")).to_contain_text("The player has stopped")


def test_a_long_run_has_its_lanes_before_its_flags(page, player, store):
    pages = [request("https://shop.test/", method="GET")] * 2000
    write_trace(store, "lengthy", numbered(chat([user("Go")], "Done."), *pages))
    held = []
    page.route("**/flags?*", lambda route: held.append(route), times=1)
    with page.expect_request("**/flags?*"):
        page.goto(f"{player.url}#/runs/lengthy")
    colours = page.evaluate("""() => {
        const pen = document.querySelector("canvas").getContext("2d");
        return [[0, 27], [600, 27], [600, 48]].map((at) => pen.getImageData(...at, 1, 1).data.join());
    }""")
    assert len(set(colours)) == 3  # the model call, the empty track after it, and a request
    expect(page.locator(".leads")).to_have_text("Looking for trouble…")
    held[0].continue_()
    expect(page.locator(".leads")).to_have_text("Nothing was flagged in this run.")


def test_a_dropped_request_is_made_again(page, player):
    page.route("**/api/episodes/seeing", lambda route: route.abort(), times=1)
    page.goto(f"{player.url}#/runs/seeing")
    expect(page.locator(".step .thought")).to_have_text("the button is red.")


def test_lanes_and_idle_time(page, player):
    page.goto(player.url)
    rows = [("llm", 0, 2), ("http", 2, 4), ("http", 3, 5), ("http", 65, 66)]
    lanes, lengths = page.evaluate(
        """async (rows) => {
            const { assignLanes, pacing } = await import("axis.js");
            return [assignLanes(rows).map(({ track, lane, lanes }) => [track, lane, lanes.length]),
                    [false, true].map((skip) => pacing(rows, skip).lengths)];
        }""",
        [{"kind": kind, "at": at, "end": end} for kind, at, end in rows],
    )
    assert lanes == [[0, 0, 1], [1, 0, 2], [1, 1, 2], [1, 0, 1]]
    assert lengths == [[2, 1, 62, 1], [2, 1, 2.2, 1]]


def test_a_server_on_another_port_learns_nothing_and_a_run_still_exports(page, player, server):
    page.goto(f"{player.url}#/runs/seeing")
    with page.expect_download() as saving:
        page.get_by_role("button", name="Export").click()
    assert "the button is red" in saving.value.path().read_text()
    assert player.token not in page.url
    page.goto(server.url)
    assert page.evaluate("localStorage.length") == 0
    assert server.requests and player.token not in repr(server.requests)
