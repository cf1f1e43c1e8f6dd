"""The player on a coding agent's run."""

import pytest
from playwright.sync_api import expect

from replay_mocks.exchange import Body
from tests.support.watched import write_watched


@pytest.fixture(scope="module", autouse=True)
def traces(store):
    for name in ("coding", "again"):
        write_watched(store, name, seen=Body(b"{}"), readings=Body(b"\xff\0"))


def test_the_timeline_has_each_step_and_not_the_closing_entry(player):
    rows = {row["step"]: row for row in player.get("episodes/coding/timeline")["rows"]}
    assert list(rows) == list(range(1, 18))
    assert [(rows[n]["kind"], rows[n]["title"], rows[n]["error"]) for n in (4, 11, 16)] == [
        ("command", "pytest -q", False),
        ("signal", "SIGINT", False),
        ("git", 'committed "Fix" to refs/heads/main', False),
    ]
    assert rows[3]["error"]
    assert player.get("episodes/coding")["steps"] == 17


def test_a_search_reads_output_and_commit_messages(player):
    for query, step in (("1 failed", 3), ("It adds", 16)):
        assert [m["step"] for m in player.get("episodes/coding/search", q=query)["matches"]] == [
            step
        ]


def test_a_comparison_pairs_the_new_steps(player):
    rows = player.get("episodes/coding/compare/again")["rows"]
    assert [(r["recorded"]["step"], r["replayed"]["step"]) for r in rows] == [
        (step, step) for step in range(1, 18)
    ]


def test_the_page_shows_a_command_a_signal_and_a_commit(player, page):
    page.goto(player.url)
    for step, text in ((3, "1 failed"), (9, "/home/ann/invoice.txt"), (11, "got SIGINT"),
                       (16, "+    return a + b")):  # fmt: skip
        page.goto(f"{player.origin}/#/runs/coding/{step}")
        expect(page.locator("section.step")).to_contain_text(text)
