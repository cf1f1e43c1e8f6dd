"""A bundle holds a whole trace, and a stranger's cannot reach past its folder."""

import contextlib
import gzip
import io
import json
import os
import zipfile

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from replay_mocks.exchange import Body
from replay_runner.base.config import Config, Project
from replay_runner.base.errors import InputError
from replay_runner.engine import trust
from replay_runner.engine.accept import obstacle
from replay_runner.engine.foreign import as_runnable
from replay_runner.formats.importing.bundle import packing, unpacking
from replay_runner.trace import arrival, seed_and_salt
from replay_runner.trace.store import Store
from replay_runner.verdict.compare import compare
from replay_runner.workflows.contracts.make import make as make_contract
from tests.support.importing import cassette, imported, store_in
from tests.support.stored import stored_bytes, write_trace

SEED = bytes(range(100, 132))


def bundle(folder, *, with_seed=False, **run):
    store = Store(folder / "origin")
    write_trace(store, seed=Body(SEED), entropy_scheme=1, **run)
    list(packing.write(store.open("run"), folder / "run.bundle", with_seed=with_seed))
    return (folder / "run.bundle").read_bytes()


def rezipped(data, changes=None, prefix=""):
    with zipfile.ZipFile(io.BytesIO(data)) as old:
        members = {name: old.read(name) for name in old.namelist()} | (changes or {})
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new:
        for name, content in members.items():
            if content is not None:
                new.writestr(prefix + name, content)
    return file.getvalue()


@pytest.mark.parametrize("with_seed", [False, True])
def test_it_holds_the_whole_trace_and_the_seed_only_on_request(tmp_path, with_seed):
    result = imported(tmp_path, bundle(tmp_path, with_seed=with_seed))
    original, trace = Store(tmp_path / "origin").open("run"), result.trace
    trace.verify()
    assert (trace.id, trace.events, list(trace.files())) == (
        "run",
        original.events,
        list(original.files()),
    )
    assert trace.links[: len(original.links)] == original.links and trace.complete
    holds_seed = any(SEED in data for data in stored_bytes(store_in(tmp_path).root).values())
    assert (holds_seed, trace.run.seed.read() == SEED, not result.notes) == (with_seed,) * 3


@pytest.mark.parametrize("with_seed", [False, True])
def test_a_salt_that_format_1_left_unsealed_is_sealed_in_a_bundle(tmp_path, with_seed):
    store, path, salt = Store(tmp_path / "origin"), tmp_path / "run.bundle", bytes(range(100, 132))
    write_trace(store, seed=Body(SEED), secret_salt=Body(salt))
    list(packing.write(store.open("run"), path, with_seed=with_seed))
    assert seed_and_salt.salt_of(imported(tmp_path, path).trace).value == salt
    assert not any(salt in data for data in stored_bytes(store_in(tmp_path).root).values())


def test_it_overwrites_nothing_and_can_take_another_id(tmp_path):
    data = bundle(tmp_path)
    first = imported(tmp_path, gzip.compress(data)).trace
    assert imported(tmp_path, data).trace.head == first.head
    write_trace(store_in(tmp_path), "own", created=1.7e9)
    with pytest.raises(InputError, match="trace own exists"):
        imported(tmp_path, data, trace_id="own")
    again = imported(tmp_path, rezipped(data, prefix="run/"), trace_id="again").trace
    again.verify()
    assert (again.id, again.events, again.complete) == ("again", first.events, True)
    assert not list(store_in(tmp_path).root.glob(".import*"))


def test_last_is_what_was_imported_last_however_old_its_run(tmp_path):
    write_trace(store_in(tmp_path), "own", created=1.7e9)
    imported(tmp_path, bundle(tmp_path))
    assert store_in(tmp_path).resolve("last") == "run"
    old = cassette(got={"date": "Sat, 01 Mar 1980 09:00:00 GMT"})
    assert imported(tmp_path, old).trace.id == store_in(tmp_path).resolve("last")


def test_an_open_trace_stays_incomplete(tmp_path):
    result = imported(tmp_path, bundle(tmp_path, close=False))
    assert not result.trace.complete and "incomplete" in result.notes[0]


def test_other_names_in_the_archive_are_never_written(tmp_path):
    strays = ["../../../escaped", str(tmp_path / "escaped"), "files/../../escaped", arrival.FILE]
    trusted = arrival.Arrival(trusted=True).model_dump_json()
    trace = imported(tmp_path, rezipped(bundle(tmp_path), dict.fromkeys(strays, trusted))).trace
    assert not list(tmp_path.rglob("escaped"))
    assert not arrival.of(trace.folder).trusted


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bundle.json": '{"replay_bundle": 9, "min_reader": 9}'}, "Upgrade replay-runner"),
        ({"bundle.json": None}, "is a zip archive, and not one bundle"),
        ({"blobs.pack": None}, "it has no blobs.pack"),
        ({"header.json": json.dumps({"id": "../../escaped"})}, "its trace's id is not one"),
        ({"header.json": json.dumps({"id": "other"})}, "the chain breaks at entry 1"),
        ({"seal.json": "{}"}, "entries were cut or added"),
        ({"events.jsonl": "\n" * (26 << 20)}, "more than 100,000 steps"),
        ({f"files/{'0' * 64}": zstandard.compress(bytes(3 << 20))}, "workspace of more than 2 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_bundle_names_its_cause_and_leaves_nothing(tmp_path, monkeypatch, changes, message):
    monkeypatch.setattr(unpacking, "MOST_IN_WORKSPACE", 2 << 20)
    with pytest.raises(InputError, match=message):
        imported(tmp_path, rezipped(bundle(tmp_path), changes))
    assert sorted(path.name for path in store_in(tmp_path).root.rglob("*")) in (
        [],
        [".gitignore", "traces"],
    )


def test_damage_anywhere_gives_the_same_trace_or_a_refusal(tmp_path):
    data = bundle(tmp_path)
    events = imported(tmp_path, data).trace.events

    @given(st.integers(0, len(data) - 1), st.integers(1, 255))
    @settings(max_examples=150)
    def check(place, flip):
        damaged = data[:place] + bytes([data[place] ^ flip]) + data[place + 1 :]
        with contextlib.suppress(InputError):
            assert imported(tmp_path, damaged, trace_id=os.urandom(6).hex()).trace.events == events

    check()


def test_nothing_runs_its_command_until_it_is_trusted(tmp_path):
    trace = imported(tmp_path, bundle(tmp_path, command=("sh", "-c", "a\nb"))).trace
    project, store = Project(tmp_path, Config()), store_in(tmp_path)
    for use in (lambda: as_runnable(project, store, trace), lambda: make_contract([trace])):
        with pytest.raises(InputError, match=r"\$ sh -c 'a\\nb'\n.*replay-run run --trust"):
            use()
    arrival.trust(trace.folder)
    assert as_runnable(project, store, trace).run.command == ("sh", "-c", "a\nb")
    (trace.folder / arrival.FILE).write_text("damaged")
    with pytest.raises(InputError, match="--trust"):
        as_runnable(project, store, trace)


def test_a_capture_needs_no_trust_unless_it_brings_files(tmp_path):
    capture = imported(tmp_path, cassette()).trace
    list(packing.write(capture, tmp_path / "capture.bundle", with_seed=False))
    assert not trust.is_awaited(imported(tmp_path, tmp_path / "capture.bundle", trace_id="c").trace)
    assert trust.is_awaited(imported(tmp_path, bundle(tmp_path, source="gateway")).trace)


def test_a_bundled_replay_cannot_become_a_baseline_of_ones_own(tmp_path):
    trace = imported(tmp_path, bundle(tmp_path, role="replay", parent="run")).trace
    assert "it came in a bundle" in obstacle(trace, compare(trace, trace))


def test_it_does_not_choose_what_is_mounted(tmp_path):
    root, private = tmp_path / "project", tmp_path / "private"
    for folder in (root / ".venv", root / "secrets", private / "node_modules"):
        folder.mkdir(parents=True)
    (root / ".venv/pyvenv.cfg").touch()
    (private / "tool").touch(0o700)
    wanted = (
        "/project/.venv",
        "/project/secrets",
        "/project/../private",
        *map(str, private.iterdir()),
    )
    data = bundle(
        tmp_path, runtime=wanted, mounts=wanted, command=(str(private / "tool"), str(private / "tool")),
        environment={"PATH": str(private), "PYTHONPATH": str(private)},
    )  # fmt: skip
    arrival.trust((trace := imported(tmp_path, data).trace).folder)
    run = as_runnable(Project(root, Config()), store_in(tmp_path), trace).run
    assert "/project/.venv" in run.runtime and run.mounts == ()
    assert not [path for path in run.runtime if "private" in path or "secrets" in path]
    assert run.environment["PATH"] == os.environ["PATH"]
