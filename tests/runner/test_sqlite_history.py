"""The rows that a database lost, as worked out from its pages and as SQLite itself showed them."""

import random
import sqlite3
from contextlib import closing

import pytest

from replay_runner.engine.sqlite_history import SqliteHistory
from replay_runner.trace.held_contents import AT_THE_END

SCHEMA = """
    pragma page_size = 512;
    create table jobs(id integer primary key, state collate nocase, notes);
    create index by_state on jobs(state);
    create table leases(name primary key, holder) without rowid;
"""
STATEMENTS = (
    *["insert or replace into jobs values (:n, 'new', :text)"] * 4,
    "insert or replace into jobs values (-:n * 36028797018963968, 'far', :text)",
    "insert into jobs(state, notes) select state, notes from jobs where id < 0 limit 20",
    *["update jobs set state = upper(state) where id % 7 = :n % 7"] * 2,
    "update jobs set notes = substr(notes, 1, length(notes) - 1) || (:n % 10) where id % 5 = :n % 5",
    "delete from jobs where id between :n and :n + 40",
    "delete from jobs where id = (select max(id) from jobs)",
    *["insert or replace into leases values (:n % 9, :text)"] * 2,
    "delete from leases",
    "vacuum",
)


def rows_in(db):
    jobs = {("jobs", *row) for row in db.execute("select * from jobs")}
    return jobs | {("leases", *row) for row in db.execute("select * from leases")}


def spans_in(history):
    with closing(sqlite3.connect(":memory:")) as db:
        db.deserialize(history.lost_rows())
        for (table,) in db.execute("select name from sqlite_schema").fetchall():
            for *values, _, first, last in db.execute(f"select * from {table}"):
                yield (table, *values), first, last


@pytest.mark.parametrize("seed", range(12))
def test_each_lost_row_is_found_with_its_looks(seed):
    chance, history, seen = random.Random(seed), SqliteHistory(1), [set()]
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.executescript(("pragma encoding = 'utf-16';" if seed == 0 else "") + SCHEMA)
        for look in range(1, 121):
            for statement in chance.choices(STATEMENTS, k=chance.randrange(3)):
                text = "x" * chance.choice([3, 3, 40, 1500 if seed % 2 else 90])
                db.execute(statement, {"n": chance.randrange(200), "text": text})
            history.add(db.serialize(), look)
            seen.append(rows_in(db))
    spans = list(spans_in(history))
    lost = {(row, look) for look in range(1, 120) for row in seen[look] - seen[look + 1]}
    assert lost == {(row, last) for row, _, last in spans if last != AT_THE_END}
    for row, first, last in spans:
        assert row not in seen[first - 1] and all(row in rows for rows in seen[first : last + 1])


def test_a_version_that_was_half_written_hides_no_other():
    history = SqliteHistory(1)
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.executescript(f"{SCHEMA} insert into jobs values (1, 'new', '')")
        history.add(db.serialize(), 1)
        history.add(db.serialize()[:100] + b"\xff" * 900, 2)
        db.execute("delete from jobs")
        history.add(db.serialize(), 3)
    assert [row for row, *_ in spans_in(history)] == [("jobs", 1, "new", "")]
