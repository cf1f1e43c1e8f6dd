"""The order of a SQLite database's commits and the requests that write."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from replay_runner.engine.sqlite_commits import commit_mark
from tests.support.edits import causes_after, passes_after

INTENT = "run(\"insert into refunds values (1, 'pending')\")"
PAY = 'call("/refunds", {"id": 1})'
COMMITTED_LATE = f"kept.execute('begin'); kept.execute{INTENT[3:]}; {PAY}; kept.execute('commit')"
TOO_EARLY = "a write began too early", "order"


def record_refund(project, journal, connection):
    with closing(sqlite3.connect(project.root / "shop.db")) as db:
        db.executescript(f"pragma journal_mode={journal}; create table refunds(id, state)")
    project.record_python(f"""
        import contextlib, sqlite3
        connect = lambda: sqlite3.connect("shop.db", isolation_level=None)
        kept = connect()
        def run(statement):
            with {connection} as db:
                return db.execute(statement).fetchall()
        run("select * from refunds"); call("/chat", {{"ask": "what now?"}})
        {INTENT}; {PAY}
        run("update refunds set state = 'paid'")
        call("/mails", {{"id": 1}})
    """)


@pytest.mark.parametrize("journal", ["delete", "wal"])
@pytest.mark.parametrize("connection", ["kept", "contextlib.closing(connect())"])
def test_a_payment_may_not_move_ahead_of_its_commit(project, journal, connection):
    record_refund(project, journal, connection)
    assert TOO_EARLY in causes_after(project, f"{INTENT}; {PAY}", f"{PAY}; {INTENT}")
    assert TOO_EARLY in causes_after(project, f"{INTENT}; {PAY}", COMMITTED_LATE)
    read_later = 'call("/chat", {"ask": "what now?"}); run("select 1 from refunds")'
    report = passes_after(
        project, 'run("select * from refunds"); call("/chat", {"ask": "what now?"})', read_later
    )
    assert report["divergences"] == []


@pytest.mark.parametrize("journal", ["delete", "truncate", "wal"])
def test_only_a_commit_changes_the_mark(tmp_path, journal):
    path = tmp_path / "shop.db"

    def mark():
        # Closing a file drops its process's locks, so the test's connection needs another reader.
        code = f"from {commit_mark.__module__} import *; print(commit_mark({str(path)!r}))"
        return subprocess.check_output([sys.executable, "-c", code])

    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"pragma journal_mode={journal}; create table refunds(id)")
    before = mark()
    with closing(sqlite3.connect(path)) as db:
        db.execute("select * from refunds").fetchall()
        db.execute("insert into refunds values (1)")
        assert mark() == before
        db.commit()
        assert mark() != before
    assert mark() != before


def test_a_pipe_and_a_text_have_no_mark(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "text").write_text("SQLite format 3")
    assert [commit_mark(tmp_path / name) for name in ("pipe", "text", "absent")] == [None] * 3


@pytest.mark.parametrize("statement", ["select 10", "insert into refunds values (10)"])
def test_a_database_that_another_program_had_open(project, statement):
    with closing(sqlite3.connect(project.root / "shop.db")) as db:
        db.executescript("pragma journal_mode=wal; create table refunds(amount)")
        project.record_python(f"""
            import sqlite3
            db = sqlite3.connect("shop.db", isolation_level=None)
            db.execute("select * from refunds").fetchall()
            db.execute("{statement}")
            db.close()
        """)
    assert project.replay()["divergences"] == []
    with closing(sqlite3.connect(project.root / "shop.db")) as db:
        db.executescript("delete from refunds")
    ((_, path),) = causes_after(project, statement, "insert into refunds values (99)")
    assert path.startswith('files["shop.db"].refunds["row 1"]')
