from datetime import UTC, datetime

import pytest

from replay_runner.base.config import Config, Project
from replay_runner.base.errors import InputError
from replay_runner.trace.events import Exit, Limits, Run
from replay_runner.trace.store import Store
from replay_runner.workflows.sweep.selection import Selection, select


def add(store, name, day=1, status=0, **fields):
    created = datetime(2025, 3, day, 12, tzinfo=UTC).timestamp()
    writer = store.create(name)
    writer.append(
        Run(created=created, clock_start=created, command=("agent",), workspace="/w", cwd="/w",
            limits=Limits(memory_mb=1, processes=1, timeout=1), **fields)
    )  # fmt: skip
    if status is not None:
        writer.append(Exit(step=1, status=status))
    writer.close()


@pytest.fixture
def choose(tmp_path):
    store = Store(tmp_path / "store")
    add(store, "old", tags=("eu",))
    add(store, "new", day=2, role="accepted", parent="old", tags=("eu",))
    add(store, "crash", day=3, status=1, meta={"agent_name": "billing"})
    add(store, "again", role="replay", parent="crash")
    add(store, "killed", status=None)

    def chosen(**fields):
        traces, notes = select(Project(tmp_path, Config()), store, Selection(**fields))
        return [summary.id for summary in traces], notes

    return chosen


def test_the_default_is_every_whole_baseline(choose):
    assert choose() == (["new", "crash"], ["left out 1 trace, incomplete: killed"])


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"tags": ("eu", "us")}, ["new"]),
        ({"agents": ("billing",)}, ["crash"]),
        ({"since": "2025-03-03"}, ["crash"]),
        ({"until": "2025-03-02"}, ["new"]),
        ({"since": "2025-03-02T13:00+02:00", "until": "2025-03-03T11:00"}, ["new"]),
        ({"outcome": "failed"}, ["crash"]),
        ({"outcome": "succeeded"}, ["new"]),
        ({"ids": ("ol", "crash")}, ["old", "crash"]),
    ],
)
def test_filters(choose, fields, expected):
    assert choose(**fields)[0] == expected


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tags": ("typo",)}, "no baseline trace fits"),
        ({"since": "7d"}, "no baseline trace fits"),
        ({"since": "last week"}, "is not a date"),
        ({"shard": "0/2"}, "from 1 to N"),
        ({"shard": "3/2"}, "from 1 to N"),
    ],
)
def test_a_selection_of_nothing_is_no_pass(choose, fields, message):
    with pytest.raises(InputError, match=message):
        choose(**fields)
