import os

import pytest
from playwright.sync_api import expect, sync_playwright

from replay_runner.trace.store import Store
from tests.support.player import CHROMIUM, CHROMIUM_FLAGS, playing
from tests.support.project import Project

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("player") / "project", "local", {})


@pytest.fixture(scope="module")
def store(folder):
    return Store(folder.store)


@pytest.fixture(scope="module")
def player(folder):
    with playing(folder) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    if not os.path.exists(CHROMIUM):
        pytest.skip(f"{CHROMIUM} is missing: apt install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS)


@pytest.fixture(scope="module")
def window(browser):
    return browser.new_page(viewport={"width": 1280, "height": 800}, locale="en-US")


@pytest.fixture
def page(window):
    """Fails the test if a script throws, or if the page breaks its own content policy."""
    problems = []

    def note_error(error):
        problems.append(error)

    def note_message(message):
        problems.extend([message.text] * ("Content Security Policy" in message.text))

    window.goto("about:blank")
    window.on("pageerror", note_error)
    window.on("console", note_message)
    yield window
    window.remove_listener("pageerror", note_error)
    window.remove_listener("console", note_message)
    assert problems == []
