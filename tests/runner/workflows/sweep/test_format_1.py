"""Reports and a journal as the first release wrote them. Never write these fixtures anew."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest

from replay_runner.trace.store import Store
from replay_runner.workflows.sweep import history
from replay_runner.workflows.sweep.journal import Journal
from replay_runner.workflows.sweep.report import Result
from tests.support.player import playing
from tests.support.sweeps import statuses, sweep

STORED = Path(__file__).parents[3] / "fixtures/sweep-1"
SHARDS = [STORED / "1.json", STORED / "2.json"]
STATUSES = {"ask": "reproduced", "refund": "diverged", "refund-twice": "diverged", "torn": "error"}


@pytest.fixture
def store(project):
    (project.store / "sweeps").mkdir(parents=True)
    for path in SHARDS:
        shutil.copy(path, project.store / "sweeps" / f"{json.loads(path.read_text())['id']}.json")
    return Store(project.store)


def holds(stored, read):
    """A later version may add fields."""
    if isinstance(stored, dict):
        return all(key in read and holds(value, read[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(read) and all(map(holds, stored, read))
    return stored == read


def test_shards_merge(project):
    merged = sweep(project, "--merge", *SHARDS, status=1)
    assert statuses(merged) == STATUSES
    assert (merged["groups"][0]["cause"], merged["groups"][0]["trace_ids"]) == (
        "tool arguments changed", ["refund", "refund-twice"],
    )  # fmt: skip


def test_a_new_sweep_is_compared_with_them(store):
    now = {"ask": "diverged", "refund": "reproduced", "refund-twice": "flaky", "torn": "diverged"}
    changes = history.changes_in(
        store, [Result(verdict="diverged", status=s, trace_id=name) for name, s in now.items()]
    )
    assert (changes.new, changes.fixed, changes.still_failing) == (
        ("ask", "torn"), ("refund",), ("refund-twice",),
    )  # fmt: skip


def test_the_player_lists_them_and_gives_every_field(project, store):
    stored = [json.loads(path.read_text()) for path in reversed(SHARDS)]
    with playing(project) as player:
        assert [row["id"] for row in player.get("sweeps")["sweeps"]] == [s["id"] for s in stored]
        for report in stored:
            assert holds(report, player.get(f"sweeps/{report['id']}"))


def test_a_journal_resumes_with_its_verdicts_and_without_its_cut_line(project, store):
    shutil.copy(STORED / "interrupted.journal", project.store / "sweeps")
    with contextlib.closing(Journal(store, "interrupted", restart=False)) as journal:
        journal.begin(libraries=())
        found = {result.trace_id: result.status for result in journal.earlier()}
    assert found == {"ask": "reproduced", "refund": "diverged"}
