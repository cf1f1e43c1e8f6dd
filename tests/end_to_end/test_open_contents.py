"""What files that stay open, and the rows of SQLite databases, held while a request was made."""

import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from replay_runner.engine.sqlite_commits import committed
from replay_runner.trace.store import Store
from replay_runner.verdict.sqlite_files import contents
from tests.support.edits import causes_after, passes_after

HELD = "file held something else during a request"
OUTBOX = """
    import contextlib, sqlite3, time, uuid
    connect = lambda: sqlite3.connect("shop.db", isolation_level=None)
    kept = connect()
    kept.execute("pragma journal_mode={journal}")
    def run(statement, *values):
        with {connection} as db:
            db.execute(statement, values)
    run("create table outbox(id, amount, at)"); run("create table paid(id)")
    for order in (1, 2):
        run("insert into outbox values (?, ?, ?)", str(uuid.uuid4()), 10 * order, time.time())
        call("/refunds", {{"id": order}})
        run("delete from outbox"); run("insert into paid values (?)", order)
    call("/mails", {{"id": 1}})
"""
STATUS = """
    import time
    status = open("status.json", "w")
    def say(**fields):
        status.seek(0); json.dump(fields | {"at": time.time()}, status); status.truncate()
        status.flush()
    say(paying=10); call("/refunds", {"id": 1})
    say(done=True); call("/mails", {"id": 1})
"""


@pytest.mark.parametrize("journal", ["delete", "wal"])
@pytest.mark.parametrize("connection", ["kept", "contextlib.closing(connect())"])
def test_a_row_that_is_deleted_after_its_request(project, journal, connection):
    project.record_python(OUTBOX.format(journal=journal, connection=connection))
    assert project.replay()["divergences"] == []
    [(cause, path)] = causes_after(project, "10 * order", "[10, 9999][order - 1]")
    assert cause == HELD and "outbox" in path and path.endswith("amount")
    assert passes_after(project, "10 * order", "order * 10")["divergences"] == []


def test_a_row_that_only_the_replay_has_for_a_while(project):
    project.record_python(OUTBOX.format(journal="wal", connection="kept"))
    mail = 'call("/mails", {"id": 1})'
    added = f'run("insert into outbox values (1, 2, 3)"); {mail}; run("delete from outbox")'
    assert [cause for cause, _ in causes_after(project, mail, added)] == [HELD]


def test_a_text_that_is_overwritten_in_place(project):
    project.record_python(STATUS)
    assert causes_after(project, "paying=10", "paying=9999") == [
        (HELD, 'files["status.json"].paying')
    ]
    pay = 'call("/refunds", {"id": 1})'
    assert HELD in dict(causes_after(project, f"say(paying=10); {pay}", f"{pay}; say(paying=10)"))
    assert passes_after(project, "paying=10", "paying=5 + 5")["divergences"] == []


def test_a_content_that_no_request_met_may_change(project):
    project.record_python(STATUS.replace("say(paying=10)", "say(step=1); say(paying=10)"))
    assert passes_after(project, "step=1", "step=2")["divergences"] == []


def test_a_text_that_is_overwritten_may_grow_by_chance(project):
    # The digits of a time vary in number.
    agent = STATUS.replace('{"at": time.time()}', '{"at": round(time.time(), digits.pop())}')
    project.record_python(agent.replace("import time", "import time; digits = [6, 3]"))
    assert passes_after(project, "[6, 3]", "[3, 6]")["divergences"] == []


def test_a_thread_that_writes_beside_the_requests_is_no_divergence(project):
    project.record_python("""
        import itertools, os, threading
        status, has_written, is_done = os.open("beat", os.O_WRONLY | os.O_CREAT), threading.Event(), False
        def beat():
            for number in itertools.takewhile(lambda _: not is_done, itertools.count()):
                os.pwrite(status, b"%09d" % number, 0); has_written.set()
        thread = threading.Thread(target=beat); thread.start(); has_written.wait()
        for order in range(3): call("/refunds", {"id": order})
        is_done = True; thread.join(); os.pwrite(status, b"the end!!", 0)
    """)
    assert project.replay()["divergences"] == []


@pytest.mark.parametrize("table", ["table t(a, b, c)", "virtual table t using fts5(a, b, c)"])
def test_a_row_with_a_secret_is_redacted_and_still_compared(project, table):
    project.env["SHOP_API_KEY"] = "sk-proj-Fk3aZ9qL2mX7vB4nT8cR1yW6uE5hJ0dS"
    project.record_python(f"""
        import os, sqlite3, time
        db = sqlite3.connect("shop.db", isolation_level=None); db.execute("create {table}")
        db.execute("insert into t values (?, 40, ?)", (os.environ["SHOP_API_KEY"], time.time()))
        call("/refunds", {{"id": 1}})
        db.executescript("drop table t; vacuum")
    """)
    held = [fact.body.read() for fact in Store(project.store).open("run").facts("open file")]
    assert b"REPLAY_SECRET" in held[0] and b"x7vb4nt8cr1y" not in b"".join(held).lower()
    [(cause, path)] = causes_after(project, "?, 40", "?, 41")
    assert cause == HELD and path.endswith((".b", ".c1"))
    assert passes_after(project, "?, 40", "?, 4 * 10")["divergences"] == []


def test_a_database_that_is_locked_for_one_process(project):
    agent = OUTBOX.format(journal="wal", connection="kept")
    project.record_python(
        agent.replace('kept.execute("', 'kept.executescript("pragma locking_mode=exclusive; ')
    )
    assert [cause for cause, _ in causes_after(project, "10 * order", "99 * order")] == [HELD]


def test_a_duration_so_short_that_it_has_an_exponent(project):
    project.record_python(
        STATUS.replace("paying=10", "elapsed=-time.monotonic() + time.monotonic(), rate=2.5e-05")
    )
    assert [cause for cause, _ in causes_after(project, "2.5e-05", "2.6e-05")] == [HELD]
    assert passes_after(project, "import time", "import time  # edited")["divergences"] == []


@pytest.mark.parametrize("seed", range(3))
def test_the_commits_in_a_log_are_read_as_sqlite_reads_them(tmp_path, seed):
    path, chance = tmp_path / "shop.db", random.Random(seed)
    # Closing a file drops its process's locks, so the test's connection needs another reader.
    code = f"""import sys, {committed.__module__} as m
for _ in sys.stdin: print(m.committed({str(path)!r}).hex(), flush=True)"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    statements = (
        *["insert into t values (hex(randomblob(3000)))"] * 3,
        "delete from t where rowid % 2",
        "vacuum",
        "pragma wal_checkpoint",
        "pragma wal_checkpoint(truncate)",
    )
    with (
        subprocess.Popen([sys.executable, "-c", code], **pipes) as reader,
        closing(sqlite3.connect(path, isolation_level=None)) as db,
    ):
        db.executescript("pragma journal_mode=wal; pragma cache_size=1; create table t(a)")
        for statement in chance.choices(statements, k=30):
            expected = db.executescript(statement).execute("select a from t").fetchall()
            db.executescript("begin; insert into t values (zeroblob(50000))")
            print(file=reader.stdin, flush=True)
            rows = contents(bytes.fromhex(reader.stdout.readline()))["t"]
            db.rollback()
            assert [(row["a"],) for row in rows.values()] == expected


def test_a_duration_in_a_pickled_row(project):
    project.record_python("""
        import pickle, sqlite3, time
        began = time.monotonic(); call("/refunds", {"id": 1})
        value = pickle.dumps({"elapsed": time.monotonic() - began, "rate": 0.125})
        with sqlite3.connect("cache.db") as db: db.execute("create table t as select ? as a", [value])
    """)
    assert causes_after(project, "0.125", "0.126")
    assert passes_after(project, "import pickle", "import os, pickle")["divergences"] == []
