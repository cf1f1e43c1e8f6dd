import pytest

from replay_runner.base.errors import DamagedTrace, InputError
from replay_runner.trace.events import Http
from replay_runner.trace.pack import Pack
from replay_runner.trace.store import Store
from tests.support.stored import exchange, leaks, stored_bytes, write_trace

FILES = ["header.json", "events.jsonl", "blobs.pack", "seal.json", "files/*"]


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def is_damaged(store):
    try:
        store.open("run").verify()
    except DamagedTrace:
        return True
    return False


@pytest.mark.parametrize("name", FILES)
def test_every_changed_byte_and_every_cut_is_found(store, name):
    [path] = write_trace(store).folder.glob(name)
    whole, missed = path.read_bytes(), []
    for place in range(len(whole)):
        masks = (1 << place % 8,) if len(whole) > 200 else (1, 2, 4, 8, 16, 32, 64, 128)
        flipped = [whole[:place] + bytes([whole[place] ^ m]) + whole[place + 1 :] for m in masks]
        for data in (*flipped, whole[:place]):
            path.write_bytes(data)
            missed += [] if is_damaged(store) else [place]
    assert not missed
    path.write_bytes(whole + b"\0")
    assert is_damaged(store)
    path.unlink()
    assert is_damaged(store)
    path.write_bytes(whole)
    assert not is_damaged(store)


@pytest.mark.parametrize("order", ["0134", "02134", "0123", "", "011234", "012344"])
def test_dropped_moved_and_repeated_entries_are_found(store, order):
    path = write_trace(store).folder / "events.jsonl"
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[int(number)] for number in order))
    assert is_damaged(store)


@pytest.mark.parametrize("replacement", [None, b"forged"])
def test_a_well_formed_pack_that_lacks_or_changes_a_blob(store, tmp_path, replacement):
    path = write_trace(store).folder / "blobs.pack"
    old, new = Pack(path), Pack(tmp_path / "new", create=True)
    for record in old.records.values():
        data = old.read(record)
        if data != b"second" or (data := replacement):
            new.add(data, record.lane, record.digest, record.salt)
    (tmp_path / "new").replace(path)
    with pytest.raises(DamagedTrace, match="digest" if replacement else "missing"):
        store.open("run").verify()


def test_a_crash_leaves_an_incomplete_trace_that_is_not_damaged(store):
    folder = write_trace(store, close=False).folder
    for name in ("events.jsonl", "blobs.pack"):
        with open(folder / name, "ab") as file:
            file.write(b'{"clo')
    assert not is_damaged(store)
    assert (store.open("run").complete, store.open("run").step_count) == (False, 4)


def test_a_trace_that_never_began_is_called_incomplete(store):
    store.create("run")
    with pytest.raises(InputError, match="is incomplete"):
        store.open("run")


def test_erasing_one_body_leaves_those_that_borrowed_from_it(store):
    shared = bytes(range(256)) * 4
    bodies = [shared + b"a private remark" + shared, shared + b"2" + shared, shared + b"3"]
    events = [exchange(step, body) for step, body in enumerate(bodies, 1)]
    writer = write_trace(store, events=events, close=False)
    before = {name: (writer.folder / name).read_bytes() for name in ("events.jsonl", "blobs.pack")}
    assert leaks(stored_bytes(store.root), ["private remark"])
    writer.scrub(
        lambda data: b"" if data == bodies[0] else data,
        lambda _, data: data,
        lambda e: e,
        "on request",
    )
    writer.close()
    trace = store.open("run")
    assert [event.request.body.read() for event in trace.of_type(Http)] == [b"", *bodies[1:]]
    assert [erasure.reason for erasure in trace.erasures] == ["on request"]
    assert (writer.folder / "events.jsonl").read_bytes().startswith(before["events.jsonl"])
    assert not leaks(stored_bytes(store.root), ["private remark"]) and not is_damaged(store)
    (writer.folder / "blobs.pack").write_bytes(before["blobs.pack"])
    assert is_damaged(store)
