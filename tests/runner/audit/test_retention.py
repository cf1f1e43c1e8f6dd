import json
import threading
import time

from replay_runner.audit.retention import collect, set_hold
from replay_runner.base.config import RetentionSettings
from replay_runner.trace import trials
from replay_runner.trace.events import Fact
from replay_runner.views.documents import utc
from replay_runner.workflows.sweep import history
from replay_runner.workflows.sweep.report import Result, Sweep
from tests.support.stored import exchange, stored_bytes, write_trace

NOW, DAY = time.time(), 86400


def aged(store, name, days, replay_of="", **more):
    lineage = {"role": "replay", "parent": replay_of} if replay_of else {}
    return write_trace(store, name, created=NOW - days * DAY, **lineage, **more)


def gc(store, dry_run=False, **policy):
    return collect(store, RetentionSettings(**policy), NOW, dry_run=dry_run)


def test_the_policy_and_its_dry_run(store):
    aged(store, "old", 31), aged(store, "young", 29), aged(store, "golden", 400, tags=("golden",))
    (
        aged(store, "of-old", 1, "old"),
        aged(store, "stale", 8, "young"),
        aged(store, "fresh", 6, "young"),
    )
    aged(store, "of-golden", 8, "golden", tags=("golden",))
    aged(store, "accepted", 1, role="accepted", parent="old")
    aged(store, "long", 300, meta={"retention_policy": "year"})
    aged(store, "short", 2, meta={"retention_policy": "day"})
    aged(store, "unknown", 300, meta={"retention_policy": "7y"})
    told = exchange(
        1,
        b'{"details": {"retention_policy": "year"}}',
        url="http://hooks.replay.invalid/v1/metadata",
    )
    aged(store, "hooked", 300, events=[told])
    aged(store, "undated", 9000, source="vcr", lacks=("clock",))
    policy = {
        "days": 30,
        "replay_days": 7,
        "keep_tags": ["golden"],
        "policies": {"year": 365, "day": 1},
    }
    before, names = stored_bytes(store.root), set(store.ids())

    assert gc(store).removed == {}
    planned = gc(store, dry_run=True, **policy)
    assert stored_bytes(store.root) == before
    assert gc(store, **policy) == planned
    assert (
        names - set(store.ids())
        == planned.removed.keys()
        == {"old", "of-old", "stale", "of-golden", "short"}
    )
    assert planned.kept.keys() == {"golden", "unknown"}
    assert json.loads((store.root / "audit.jsonl").read_text())["traces"] == list(planned.removed)
    for name in store.ids():
        store.open(name).verify()


def test_a_hold_keeps_a_trace_its_recording_and_its_sweep_until_released(store):
    aged(store, "run", 9, command=("agent", "only-here")), aged(store, "again", 9, "run")
    result = Result(verdict="identical", status="reproduced", trace_id="run", replay_id="again")
    history.save(store, Sweep(id="old", created=utc(NOW - 9 * DAY), results=(result,)))
    history.save(store, Sweep(id="new", created=utc(NOW)))
    store.summaries()
    set_hold(store, ["again"], "legal", "a lawsuit", held=True)
    outcome = gc(store, days=1)
    assert (outcome.removed, outcome.sweeps, outcome.kept.keys()) == ({}, [], {"run", "again"})
    set_hold(store, ["again"], "legal", "settled", held=False)
    gc(store, days=1)
    assert stored_bytes(store.root).keys() == {".gitignore", "audit.jsonl", "sweeps/new.json"}


def test_what_is_running_or_unreadable_stays_and_what_was_abandoned_goes(store):
    aged(store, "run", 9)
    running = aged(store, "running", 9, "run", close=False)
    aged(store, "killed", 9, close=False)  # nothing keeps its writer, so its files close
    (aged(store, "damaged", 9).folder / "seal.json").unlink()
    starting = store.create("starting")
    outcome = gc(store, days=0)
    assert list(outcome.removed) == ["killed"]
    assert outcome.kept.keys() == {"run", "running", "damaged", "starting"}
    running.close(), starting.close()
    store.open("running").verify()


def test_recorders_and_readers_beside_it_lose_nothing(store):
    done, failures = threading.Event(), []

    def repeat(action):
        while not done.is_set():
            try:
                action()
            except Exception as error:
                failures.append(error)

    actions = (lambda: gc(store, days=1), store.summaries)
    threads = [threading.Thread(target=repeat, args=[action]) for action in actions]
    for thread in threads:
        thread.start()
    try:
        for number in range(30):  # each pair shares a snapshot through the pool
            aged(store, f"old-{number}", 9), aged(store, f"new-{number}", 0)
    finally:
        done.set()
        for thread in threads:
            thread.join()
    gc(store, days=1)
    assert failures == []
    assert store.ids() == sorted(f"new-{number}" for number in range(30))
    for name in store.ids():
        store.open(name).verify()


def test_the_tag_that_a_failed_episode_is_listed_with_keeps_it(store):
    aged(store, "failed", 9, source="gateway", events=[Fact(name="failure", value="status 500")])
    aged(store, "fine", 9, source="gateway")
    outcome = gc(store, days=1, keep_tags=["failed"])
    assert (list(outcome.removed), outcome.kept) == (["fine"], {"failed": "it has the tag failed"})


def test_a_running_search_keeps_its_recording(store):
    aged(store, "run", 9)
    with trials.beside(store) as scratch:
        aged(scratch, "trial", 0, "run")
        assert list(gc(store, days=1).kept) == store.ids() == ["run"]
    assert list(gc(store, days=1).removed) == ["run"]
