"""What a release has stored opens and replays in every later one. The fixtures never change."""

import os
import shutil
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.fixture
def stored(project):
    shutil.copytree(FIXTURES / "format-1", project.store / "traces/format-1")


@pytest.mark.quick
def test_format_1_opens_whole(project, stored):
    project.cli("verify", "format-1")
    trace = project.show("format-1")
    assert [event["kind"] for event in trace["events"]] == [
        "stdin", "llm", "stdout", "mcp", "mcp", "stdout", "file", "exit",
    ]  # fmt: skip
    assert trace["run"]["environment"]["SHOP_API_KEY"] == "REPLAY_SECRET_SHOP_API_KEY"


@pytest.mark.skipif(
    not os.path.exists("/usr/bin/python3"), reason="its agent needs /usr/bin/python3"
)
def test_format_1_replays_with_its_entropy(project, stored):
    assert project.replay(id="format-1")["verdict"] == "identical"


@pytest.mark.quick
def test_format_1_can_be_erased_from(project, stored):
    """Its chain, and the pack that it was written with, are older than `replay erase`."""
    before = project.show("format-1")
    project.cli("erase", "SHOP_API_KEY", "--reason", "a test")
    project.cli("verify", "format-1")
    after = project.show("format-1")
    assert "SHOP_API_KEY" not in after["run"]["environment"]
    assert [event["kind"] for event in after["events"]] == [e["kind"] for e in before["events"]]


@pytest.fixture
def watched(project):
    shutil.copytree(FIXTURES / "format-2", project.store / "traces/format-2")


def test_format_2_opens_whole(project, watched):
    project.cli("verify", "format-2")
    commands = project.events("command", id="format-2")
    assert [os.path.basename(command["path"]) for command in commands] == [
        "cat", "date", "od", "mkdir", "git", "cp", "git", "git",
    ]  # fmt: skip
    files = {event["path"] for event in project.events("file", id="format-2")}
    assert files == {"/tmp/format-2/home/state.txt", "ledger", "ledger/order.txt"}
    assert "refs/heads/main" in {event["ref"] for event in project.events("git", id="format-2")}


@pytest.mark.skipif(not os.path.exists("/usr/bin/git"), reason="its agent needs /usr/bin/git")
def test_format_2_replays_with_its_home_clock_and_entropy(project, watched):
    replayed = project.replay(id="format-2")["replay_id"]
    assert project.stdout_of(replayed) == project.stdout_of("format-2")
    assert project.stdout_of(replayed).startswith("refund 10\n")
