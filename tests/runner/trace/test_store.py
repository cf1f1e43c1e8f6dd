import shutil
import sqlite3
import subprocess

import pytest

from replay_runner.base.errors import InputError
from replay_runner.trace.store import Store
from tests.support.stored import write_trace


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "store")
    write_trace(store, "refund-2", created=1)
    write_trace(store, "refund", created=2)
    write_trace(store, "order", created=3)
    write_trace(store, "again", created=4, role="replay", parent="order")
    return store


def test_ids_prefixes_and_last(store):
    names = ["refund", "refund-", "o", "last"]
    assert [*map(store.resolve, names)] == ["refund", "refund-2", "order", "order"]
    assert store.resolve("last", replays=True) == "again"


@pytest.mark.parametrize(
    ("name", "message"),
    [("ref", "fits 2 traces"), ("ordr", "Did you mean order"), ("", "no trace"), ("..", "no trace"),
     ("../traces/order", "no trace"), ("x" * 5000, "no trace")],
    ids=range(6),
)  # fmt: skip
def test_a_name_that_fits_no_one_trace(store, name, message):
    with pytest.raises(InputError, match=message):
        store.resolve(name)


@pytest.mark.parametrize("name", ["last", "", "../out", "a b", "-x", "order", "a\n"])
def test_an_id_that_cannot_be_used(store, name):
    with pytest.raises(InputError):
        store.create(name)
    assert len(store.ids()) == 4 and store.open("order").complete


def other_table(path):
    path.unlink()
    database = sqlite3.connect(path)
    database.execute("CREATE TABLE summaries (other)")
    database.close()


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b"not a database" * 100),
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"4, true", b"7, true")),
        lambda path: path.write_bytes(path.read_bytes().replace(b"4, true", b"\xff" * 7)),
        other_table,
    ],
)
def test_the_index_is_rebuilt(store, damage):
    expected, index = store.summaries(), store.root / "index.sqlite"
    damage(index)
    assert store.summaries() == expected
    assert index.read_bytes().count(b"4, true") == 4


def test_the_index_follows_the_traces(store):
    store.summaries()
    shutil.rmtree(store.root / "traces/refund")
    (store.root / "traces/order/blobs.pack").write_bytes(b"")
    problems = {summary.id: bool(summary.problem) for summary in store.summaries()}
    assert problems == {"refund-2": False, "order": True, "again": False}


def test_the_index_holds_nothing_of_a_trace_that_is_still_open(store):
    write_trace(store, "open", close=False, command=("agent", "not-yet-recognised"))
    assert "open" in [summary.id for summary in store.summaries()]
    assert b"not-yet-recognised" not in (store.root / "index.sqlite").read_bytes()


def test_a_copied_folder_is_a_whole_trace(store, tmp_path):
    shutil.copytree(store.root / "traces/order", tmp_path / "other/traces/order")
    shutil.rmtree(store.root)
    trace = Store(tmp_path / "other").open("order")
    assert [data for _, data in trace.files()] == [b"print('done')\n"]


@pytest.mark.parametrize(
    "before", [{}, {"notes.txt": ""}, {".gitignore": "*.log"}, {"traces/x": ""}]
)
def test_git_sees_nothing_of_a_store_and_all_of_the_users_files_beside_it(tmp_path, before):
    for name, text in before.items():
        (tmp_path / "kept" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "kept" / name).write_text(text)
    store = Store(tmp_path / "kept")
    write_trace(store, "run", [])
    store.salt_input()
    git = "git", "-C", tmp_path, "-c", "core.excludesFile="
    subprocess.run([*git, "init", "-q"], check=True)
    seen = subprocess.check_output([*git, "ls-files", "--others", "--exclude-standard"], text=True)
    assert set(seen.split()) - {"kept/.gitignore"} == {"kept/notes.txt"} & {
        f"kept/{n}" for n in before
    }
