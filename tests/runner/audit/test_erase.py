import contextlib
import itertools
import json
import os

import pytest

from replay_mocks.exchange import Body, SocketMessage
from replay_mocks.server.data import HttpCall, MockData
from replay_runner.audit import custody, retention
from replay_runner.audit.erase import Request, erase
from replay_runner.base.errors import InputError
from replay_runner.trace import trials
from replay_runner.trace.events import Exit, Fact, FileChange, Http
from replay_runner.trace.pack import Pack
from replay_runner.trace.snapshot import Item
from replay_runner.trace.store import Store
from replay_runner.verdict.compare import compare
from replay_runner.workflows.sweep import history
from replay_runner.workflows.sweep.report import Group, Result, Sweep
from tests.support.stored import exchange, leaks, run_entry, stored_bytes, write_trace

NAME = "Quilleran"
DELTAS = [json.dumps({"delta": piece}).encode() for piece in ("Hi Quill", "eran!")]
TRACES_OF_IT = [NAME, "Quill", "eran!"]


def erased(store, *values, **options):
    return erase(store, Request(values or [NAME], "dpo", f"{NAME} asked", **options))


def write_everywhere(store, trace_id="run", close=True):
    writer = store.create(trace_id)
    files = [
        (Item(path=f"{NAME}.txt", type="file"), NAME.encode()),
        (Item(path="a", type="file"), b"a"),
    ]
    manifest = Body(writer.objects.save(files))
    writer.append(run_entry(snapshot=manifest, command=("agent", NAME), meta={"name": NAME}))
    history = b"".join(b"turn %d of %b. " % (n, NAME.encode()) for n in range(40))
    for step in (1, 2, 3):
        writer.append(exchange(step, history + b"x" * step, b"unrelated", f"http://a.test/{NAME}"))
    writer.append(
        exchange(4, answer=b"".join(b"data: %b\n\n" % d for d in DELTAS), headers=(("to", NAME),))
    )
    messages = tuple(SocketMessage(sender="server", type="text", body=Body(d)) for d in DELTAS)
    writer.append(exchange(5).model_copy(update={"messages": messages}))
    writer.append(FileChange(step=6, path=NAME, change="created", body=Body(NAME.encode())))
    writer.append(Fact(name="gap", value=NAME))
    writer.append(Exit(step=7, status=0))
    if close:
        writer.close()
    return writer


def test_nothing_is_left_in_any_stored_byte_and_the_rest_is_whole(store):
    folder, bystander = write_everywhere(store).folder, write_trace(store, "other").folder
    write_everywhere(store, "twin")
    chain, untouched = (folder / "events.jsonl").read_bytes(), stored_bytes(bystander)
    assert any(record.base for record in Pack(folder / "blobs.pack").records.values())
    assert NAME in store.summaries()[1].command

    before = stored_bytes(store.root)
    assert erased(store, dry_run=True).erased == ["run", "twin"]
    assert stored_bytes(store.root) == before

    outcome = erased(store)
    assert (outcome.erased, outcome.left) == (["run", "twin"], {})
    assert leaks(stored_bytes(store.root), TRACES_OF_IT) == []
    assert stored_bytes(bystander) == untouched
    assert (folder / "events.jsonl").read_bytes().startswith(chain)
    trace = store.open("run")
    trace.verify()
    stand_in = trace.run.command[1]
    assert sorted(data for _, data in trace.files()) == sorted([b"a", stand_in.encode()])
    assert trace.of_type(Http)[0].response.body.read() == b"unrelated"
    assert [(e.actor, e.reason) for e in trace.erasures] == [("dpo", f"{stand_in} asked")]
    logged = json.loads((store.root / "audit.jsonl").read_text())
    assert (logged["action"], logged["actor"], logged["traces"]) == (
        "erase",
        "dpo",
        ["run", "twin"],
    )
    assert erased(store).erased == []


def test_erasures_follow_one_another(store):
    write_everywhere(store)
    erased(store)
    assert erase(store, Request(["turn 7", "unrelated"], "dpo", "again")).erased == ["run"]
    store.open("run").verify()
    assert leaks(stored_bytes(store.root), ["turn 7 ", "unrelated", NAME]) == []
    assert "earlier erasure's reason" in erase(store, Request(["again"], "dpo", "why")).left["run"]


def test_erasing_two_people_does_not_hide_that_they_were_mixed_up(store):
    for name, sent in (("run", b"Jane Doe"), ("again", b"John Roe")):
        write_trace(store, name, [exchange(1, sent), Exit(step=2, status=0)])
    erased(store, "Jane Doe", "John Roe")
    assert compare(store.open("run"), store.open("again")).verdict == "diverged"


def test_sweep_reports_mocks_and_the_log(store):
    write_everywhere(store)
    changed = {
        "step": 1,
        "kind": "changed",
        "cause": "c",
        "recorded": {NAME: [NAME]},
        "detail": "Quill…",
    }
    results = (
        Result(verdict="diverged", trace_id="run", status="diverged", divergences=[changed]),
        Result(verdict="error", trace_id="other", status="error", error="no image"),
    )
    groups = [
        Group(
            status=r.status,
            cause="c",
            detail=detail,
            trace_ids=(r.trace_id,),
            example="",
            reproduce="",
        )
        for r, detail in zip(results, ("“Quill…” changed", "no image"), strict=True)
    ]
    history.save(store, Sweep(id="s1", created="2026-01-01", results=results, groups=groups))
    call = HttpCall(method="GET", url="/", status=200, chunks=[b"data: %b\n\n" % d for d in DELTAS])
    mock = store.root / "mocks/a/mock.json"
    mock.parent.mkdir(parents=True)
    data = MockData(format=1, kind="http", server="a", placeholder_prefix="S_", http=(call,))
    mock.write_text(data.text())
    for held in (True, False):
        retention.set_hold(store, ["run"], NAME, f"{NAME} sued", held=held)

    (store.root / "sweeps/s2.journal").write_text(results[0].model_dump_json())

    assert erased(store).files == [
        "audit.jsonl", "mocks/a/mock.json", "sweeps/s1.json", "sweeps/s2.journal",
    ]  # fmt: skip
    assert leaks(stored_bytes(store.root), TRACES_OF_IT) == []
    [sweep] = history.newest_first(store)
    assert [group.detail for group in sweep.groups] == ["[erased]", "no image"]
    assert sweep.results[1] == results[1]
    assert len(MockData.model_validate_json(mock.read_text()).http[0].chunks) == 2


def test_the_users_own_files_in_the_stores_folder_stay(store):
    write_everywhere(store)
    own = [store.root / name for name in ("notes.txt", "files/notes.txt", "scratch/notes.txt")]
    for path in own:
        path.parent.mkdir(exist_ok=True)
        path.write_text(NAME)
    assert erased(store).erased == ["run"]
    assert [path.read_text() for path in own] == [NAME] * 3


def test_what_cannot_be_erased_is_named_and_the_rest_is_done(store):
    running = write_everywhere(store, "running", close=False)
    for name in ("held", "damaged", "plain", f"for-{NAME}"):
        write_everywhere(store, name)
    retention.set_hold(store, ["held"], "legal", "a lawsuit", held=True)
    (store.folder("damaged") / "seal.json").write_text("{}")
    outcome = erased(store)
    causes = {"running": "being written", "held": "is held", "damaged": "cannot be searched",
              f"for-{NAME}": "in its id"}  # fmt: skip
    assert outcome.left.keys() == causes.keys()
    assert all(causes[name] in why for name, why in outcome.left.items())
    assert outcome.erased == [f"for-{NAME}", "plain"]
    assert NAME not in (store.root / "audit.jsonl").read_text()
    running.close()
    for name in ("running", "held"):
        store.open(name).verify()
        assert NAME in store.open(name).run.command


def test_a_trace_whose_recorder_was_killed(store):
    writer = write_everywhere(store, close=False)
    writer._blobs.pack.add(f"{NAME}, whose entry was never written".encode(), 0)
    (writer.folder / "blobs.pack.new").write_bytes((writer.folder / "blobs.pack").read_bytes())
    del writer  # its files close, as they do when a process dies
    assert erased(store).erased == ["run"]
    assert leaks(stored_bytes(store.root), TRACES_OF_IT) == []
    assert not store.open("run").complete


@pytest.mark.parametrize("can_exchange", [True, False])
@pytest.mark.parametrize("failing", ["fsync", "rename", "rmdir"])
def test_a_failure_at_any_point_leaves_a_whole_trace(tmp_path, monkeypatch, failing, can_exchange):
    real, fail_at, has_failed = getattr(os, failing), 0, True
    if not can_exchange:
        monkeypatch.setattr(custody, "_exchange", lambda *_: False)
    while has_failed:
        store, calls, fail_at = Store(tmp_path / str(fail_at)), itertools.count(1), fail_at + 1
        write_everywhere(store)

        def flaky(*arguments, calls=calls, fail_at=fail_at, **options):
            if next(calls) == fail_at:
                raise OSError("no space")
            return real(*arguments, **options)

        with monkeypatch.context() as patch, contextlib.suppress(OSError):
            patch.setattr(os, failing, flaky)
            erased(store)
        has_failed = next(calls) > fail_at
        store.open("run").verify()
        assert erased(store).left == {}
        assert leaks(stored_bytes(store.root), TRACES_OF_IT) == []


@pytest.mark.parametrize("values", [[], ["Jo"], ["----"], [NAME, ""]])
def test_a_value_that_would_be_found_anywhere_is_refused(store, values):
    write_everywhere(store)
    with pytest.raises(InputError, match=r"nothing to erase|unrelated text"):
        erase(store, Request(values, "dpo", "asked"))
    assert not store.open("run").erasures


def test_the_copies_of_a_running_search_are_named(store):
    write_everywhere(store)
    with trials.beside(store) as scratch:
        write_everywhere(scratch, "trial")
        (why,) = erased(store).left.values()
        assert "minimize" in why
    assert erased(store).left == {}
