"""The player on a coding agent's run."""

import pytest
from playwright.sync_api import expect

from replay_mocks.exchange import Body
from replay_mocks.protocols.wire import answer_of
from replay_runner.player.page import exported
from tests.support.player import numbered, request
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


def test_minor_steps_are_hidden_and_stepped_over_until_they_are_asked_for(player, page):
    page.goto(f"{player.url}#/runs/coding/1")
    numbers, step = page.locator("a.row .number"), page.locator("section.step")
    expect(numbers.nth(1)).to_have_text("3")
    expect(page.locator("a.row .title").nth(1)).to_have_text("pytest -q")
    page.keyboard.press("ArrowRight")
    expect(step).to_contain_text("During the model's Bash call at step 1")
    page.keyboard.press("ArrowRight")
    expect(step).to_have_attribute("data-step", "5")
    page.goto(f"{player.origin}/#/runs/coding/4")
    expect(page.locator("a.row[aria-current] .number")).to_have_text("4")
    page.get_by_role("button", name="Show", exact=True).click()
    expect(numbers.nth(1)).to_have_text("2")


@pytest.mark.parametrize("is_exported", [False, True])
def test_a_model_call_shows_its_edit_and_the_run_all_its_changes(player, page, folder, is_exported):
    if is_exported:
        folder.cli("export", "coding", "--format", "html", "-o", "coding.html")
    start = (folder.root / "coding.html").as_uri() if is_exported else player.url
    page.goto(f"{start}#/runs/coding/5")
    step = page.locator("section.step")
    expect(step.locator(".patch .added > *")).to_have_text(["", "2", "+    return a + b"])
    expect(step.locator(".patch del, .patch ins")).to_have_text(["-", "+"])
    page.get_by_role("button", name="Changes").click()
    changes = page.get_by_role("dialog")
    files = changes.locator(".changed-file > header .mono")
    expect(files).to_have_text(["calc.py", "/home/ann/invoice.txt"])
    changes.get_by_text("1 file by").click()
    expect(files).to_have_text(["calc.py", "/home/ann/invoice.txt", "calc.py"])
    changes.get_by_role("link", name='committed "Fix"').click()
    expect(changes).to_have_count(0)
    expect(step).to_have_attribute("data-step", "16")


def test_a_step_shows_the_code_that_made_it_and_an_export_only_names_it(player, page, store):
    places = "calc.py:2", "calc.py:3", "gone.py:1"
    events = [request("https://shop.test/sums", where=where) for where in places]
    trace = write_watched(store, "placed", numbered(*events))
    steps = [player.get(f"episodes/placed/steps/{step}") for step in (1, 2, 3)]
    assert [(step["where"], bool(step["source"])) for step in steps] == list(
        zip(places, (True, False, False), strict=True)
    )
    page.goto(f"{player.url}#/runs/placed/1")
    expect(page.locator("section.step > header")).to_contain_text("calc.py:2")
    expect(page.locator(".listing [aria-current]")).to_have_text("2    return a - b")
    assert "calc.py:2" in exported(trace)
    assert "return a - b" not in exported(trace)


def test_a_query_shows_200_rows_and_says_that_there_are_more(player, page, store):
    lines = [("columns", []), *(("row", {"id": n, "note": None}) for n in range(250))]
    answer = answer_of([*lines, ("done", "SELECT 250")]).body.read()
    query = request("postgres://db.test:5432/shop", {"sql": "select 1"}, answer, method="SQL")
    write_watched(store, "query", numbered(query))
    page.goto(f"{player.url}#/runs/query/1")
    expect(page.locator(".rows tbody tr")).to_have_count(200)
    expect(page.locator(".rows tbody tr").last.locator("td")).to_have_text(["199", "null"])
    expect(page.locator("section.step")).to_contain_text("These are the first 200 rows.")
