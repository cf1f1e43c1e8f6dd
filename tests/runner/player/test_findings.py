"""Verdicts and flags in the list of runs, and how they are kept between two servers."""

import shutil

import pytest
from playwright.sync_api import expect

from replay_mocks.exchange import Response
from replay_runner.player import findings as module
from replay_runner.player.catalogue import Catalogue, Filter
from replay_runner.trace.events import Exit
from replay_runner.trace.store import Store
from tests.support.player import numbered, request
from tests.support.project import Project
from tests.support.stored import stored_bytes, write_trace


def refunds(*amounts, replayed=False):
    url = "https://shop.test/ann-example/refunds"
    sent = [
        request(url, {"amount": amount}, answered_from=step * replayed)
        for step, amount in enumerate(amounts, 1)
    ]
    answered = (
        each.model_copy(update={"response": Response(status=200, at=step + 0.1)})
        for step, each in enumerate(sent, 1)
    )
    return numbered(*answered, Exit(status=0))


def write_runs(store):
    write_trace(store, "twice", refunds(10, 10), created=1e9)
    write_trace(
        store,
        "same",
        refunds(10, 10, replayed=True),
        role="replay",
        parent="twice",
        created=1e9 + 1,
    )
    write_trace(
        store,
        "more",
        refunds(10, 99, replayed=True),
        role="replay",
        parent="twice",
        created=1e9 + 2,
    )


def listed(store):
    """Each call is as a new server's first."""
    found = Catalogue(store).search(Filter(), 0, 50, float("inf"))["episodes"]
    return {run["id"]: (run["verdict"], run["flags"]) for run in found}


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project", "local", {})
    write_runs(Store(project.store))
    return project


def test_the_list_calls_neither_a_double_refund_nor_a_divergence_a_success(store, player, page):
    write_runs(store)
    write_trace(store, "orphan", refunds(10), role="replay", parent="deleted", created=1)
    page.goto(player.url)

    def badges(name):
        row = page.get_by_role("row").filter(has=page.locator("a.cover", has_text=name))
        return row.locator("td:not(.name) .badge")

    expect(badges("twice")).to_have_text(["Finished", "Duplicated write", "Diverged"])
    expect(page.locator("a.cover")).to_have_text(["twice", "orphan"])
    page.get_by_role("button", name="2 runs under twice").click()
    expect(badges("more")).to_have_text(["Diverged"])
    expect(badges("same")).to_have_text(["Identical", "Duplicated write"])
    expect(badges("orphan")).to_have_text(["Finished"])
    expect(page.locator(".badge.good")).to_have_text(["Identical"])


def test_a_second_server_reads_and_compares_nothing_again(project, monkeypatch):
    store = Store(project.store)
    first = listed(store)
    assert first["same"] == ("identical", {"duplicated_write": 1})
    monkeypatch.delattr(module, "compare")
    monkeypatch.delattr(module, "Episode")
    assert listed(store) == first


def test_a_kept_verdict_does_not_outlive_its_parent(project):
    store = Store(project.store)
    assert listed(store)["same"][0] == "identical"
    shutil.rmtree(store.folder("twice"))
    write_trace(store, "twice", refunds(10, 99))
    assert [listed(store)[name][0] for name in ("same", "more")] == ["diverged", "identical"]
    with open(store.folder("twice") / "blobs.pack", "ab") as pack:
        pack.write(b"damage")
    assert listed(store)["more"][0] == "error"


def test_a_damaged_file_of_findings_changes_no_answer(project):
    store = Store(project.store)
    first, kept = listed(store), project.store / "index.sqlite.findings"
    assert kept.stat().st_mode & 0o777 == 0o600
    assert b'"diverged"' in kept.read_bytes()
    kept.write_bytes(kept.read_bytes().replace(b'"diverged", ', b'"identical",'))
    assert listed(store) == first
    kept.write_bytes(b"no database" * 1000)
    assert listed(store) == first


@pytest.mark.parametrize("how", ["erased", "deleted"])
def test_nothing_is_kept_of_text_that_has_left_the_store(project, how):
    store = Store(project.store)
    listed(store)
    assert b"ann-example" in (project.store / "index.sqlite.findings").read_bytes()
    if how == "erased":
        project.cli("erase", "ann-example", "--reason", "asked")
    else:
        for name in store.ids():
            shutil.rmtree(store.folder(name))
        listed(store)
    assert not any(b"ann-example" in data for data in stored_bytes(project.store).values())


def test_baselines_come_first_with_their_replays_and_predecessors_under_them(project):
    store = Store(project.store)
    write_trace(store, "twice.2", role="accepted", parent="twice", name="twice", created=1e9 + 3)
    write_trace(store, "renamed", role="accepted", parent="twice.2", created=1e9 + 4)
    write_trace(store, "checked", role="replay", parent="renamed", created=1e9 + 5)
    write_trace(store, "shelved", created=1e9 + 6)
    write_trace(store, "orphan", role="replay", parent="deleted", created=1e9 + 7)
    write_trace(store, "hen", role="replay", parent="egg", created=1)
    write_trace(store, "egg", role="replay", parent="hen", created=2)
    project.cli("retire", "shelved")

    def search(**wanted):
        return Catalogue(store).search(Filter(**wanted), 0, 50, float("inf"))["episodes"]

    tops = search(folds=True)
    assert [(run["id"], run["standing"], run["folded"]) for run in tops[:3]] == [
        ("renamed", "baseline", 5), ("shelved", "retired", 0), ("orphan", "replay", 0)
    ]  # fmt: skip
    assert tops[0]["last_replay"]["id"] == "checked"
    under = [run["id"] for run in search(under="renamed")]
    assert under == ["checked", "twice.2", "more", "same", "twice"]
    assert sum(1 + run["folded"] for run in tops) == len(store.ids())
