"""What a release has stored opens and replays in every later one. The fixtures never change."""

import os
import shutil
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.fixture
def stored(project):
    shutil.copytree(FIXTURES / "format-1", project.store / "traces/format-1")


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


def test_format_1_can_be_erased_from(project, stored):
    """Its chain, and the pack that it was written with, are older than `replay erase`."""
    before = project.show("format-1")
    project.cli("erase", "SHOP_API_KEY", "--reason", "a test")
    project.cli("verify", "format-1")
    after = project.show("format-1")
    assert "SHOP_API_KEY" not in after["run"]["environment"]
    assert [event["kind"] for event in after["events"]] == [e["kind"] for e in before["events"]]
