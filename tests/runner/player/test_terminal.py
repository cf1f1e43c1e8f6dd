"""A session on a real terminal, played back in Chromium."""

import pytest
from playwright.sync_api import expect

from replay_mocks.exchange import Body
from replay_runner.player.terminal import session
from replay_runner.trace.events import Exit, Stream
from replay_runner.trace.streams import Streams
from tests.support.player import numbered
from tests.support.project import BIN
from tests.support.stored import write_trace
from tests.support.terminal import Terminal

AGENT = r"""
    print("\x1b[?1049h\x1b[H\x1b[38;2;255;0;0mRefund <b>49</b>?\x1b[0m")
    answer = input("Say yes: ")
    print(f"\x1b[?1049lYou said {answer}.")
"""


@pytest.fixture(scope="module", autouse=True)
def recording(folder):
    folder.write("agent.py", AGENT)
    command = BIN / "replay", "record", "--id", "asked", "--", "python", "agent.py"
    with Terminal(command, cwd=folder.root, env=folder.env | {"TERM": "xterm"}) as terminal:
        terminal.answer("Say yes: ", "sure\r")
        assert terminal.wait() == 0


@pytest.mark.parametrize("is_exported", [False, True])
def test_the_screen_at_an_input_is_shown_and_plays_on_to_the_end(page, player, folder, is_exported):
    if is_exported:
        folder.cli("export", "asked", "--format", "html", "-o", "asked.html")
    page.goto((folder.root / "asked.html").as_uri() if is_exported else f"{player.url}#/runs/asked")
    page.get_by_role("link", name="stdin").click()
    question = page.locator("section.step .screen").get_by_text("Refund <b>49</b>?")
    expect(question).to_have_css("color", "rgb(255, 0, 0)")
    page.get_by_role("button", name="Terminal").click()
    terminal = page.get_by_role("dialog")
    terminal.get_by_role("button", name="Play").click()
    expect(terminal.locator(".screen")).to_have_text("You said sure.")
    terminal.get_by_label("Time").press("Home")
    expect(terminal.locator(".screen")).not_to_contain_text("You said")


def test_a_run_on_pipes_has_no_session(store):
    write_trace(store, "piped")
    assert session(store.open("piped")) is None


def test_broken_colour_codes_do_not_stop_the_screen(store):
    codes = "38", "38;5", "38;5;999", "38;2;1", "48;2;999;999;999", "4:3", ">4;2", ";;", "9" * 5000
    data = "".join(f"\x1b[{code}m." for code in codes).encode()
    events = numbered(Stream(kind="stdout", body=Body(data)), Exit(status=0))
    write_trace(store, "odd", events, streams=Streams(kinds=("terminal",) * 3))
    _, line = session(store.open("odd"))["lines"]
    assert "".join(text for text, *_ in line) == "." * len(codes)
