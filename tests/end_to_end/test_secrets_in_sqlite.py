"""Keys that a SQLite database holds, in its file or in its write-ahead log."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.stored import leaks, stored_bytes

KEY = "sk-ant-api03-q7Lm2Xv9Rt4Kp8Zs1Wd6b3Nc8Hy5Jf0Ga7Ue2Qi9Bo4Tx1Vr6Mz"
LONG_NOTES = """
for number in range(0, 4200, 25):
    text = " " * (4500 + number) + KEY + " " * (4600 - number)
    db.execute("insert into notes values (?)", [text])
db.commit()
"""
"""So long that each goes on in another page, which for some begins inside the key."""


def pieces_left(project):
    pieces = [KEY[at : at + 12] for at in range(13, len(KEY) - 11)]
    return leaks(stored_bytes(project.store), pieces)


@pytest.mark.parametrize(
    ("journal", "ending"),
    [("wal", "db.close()"), ("wal", "os._exit(0)"), ("persist", "db.close()")],
)
def test_a_key_that_two_pages_share_is_not_stored(project, journal, ending):
    project.env["ANTHROPIC_API_KEY"] = KEY
    project.record_python(f"""
import sqlite3
KEY, db = os.environ["ANTHROPIC_API_KEY"], sqlite3.connect("memory.db")
db.executescript("pragma journal_mode={journal}; create table notes(text)")
{LONG_NOTES}
db.executescript("delete from notes where rowid % 2")
{ending}
""")
    assert pieces_left(project) == []
    assert project.replay()["divergences"] == []


def test_nor_is_it_stored_from_a_database_that_was_there(project):
    with closing(sqlite3.connect(project.root / "memory.db")) as db:
        db.execute("create table notes(text)")
        exec(LONG_NOTES)
    project.record_python("""
        import sqlite3
        print(sqlite3.connect("memory.db").execute("select sum(length(text)) from notes").fetchall())
    """)
    assert pieces_left(project) == []
    assert project.replay()["divergences"] == []


@pytest.mark.parametrize("ending", ["db.close()", "os._exit(0)"])
def test_a_row_beside_a_key_is_compared(project, ending):
    project.env["ANTHROPIC_API_KEY"] = KEY
    project.record_python(f"""
        import sqlite3
        db = sqlite3.connect("shop.db", isolation_level=None)
        db.executescript("create table refunds(key, amount); pragma journal_mode=wal")
        db.execute("insert into refunds values (?, 10)", [os.environ["ANTHROPIC_API_KEY"]])
        {ending}
    """)
    assert project.replay()["divergences"] == []
    project.edit("agent.py", "10)", "99)")
    assert project.diverges()[0]["path"] == 'files["shop.db"].refunds["row 1"].amount'


@pytest.mark.parametrize("is_in_the_log", [False, True])
def test_a_replay_reads_a_key_from_a_database_that_was_there(project, is_in_the_log):
    with closing(sqlite3.connect(project.root / "shop.db", isolation_level=None)) as db:
        db.executescript("pragma journal_mode=wal; create table keys(key, owner)")
        db.execute("insert into keys values (?, 'anna')", [KEY])
        if not is_in_the_log:
            db.execute("pragma wal_checkpoint(truncate)")
        db.execute("insert into keys values ('none', 'ben')")
        project.record_python("""
            import sqlite3
            for key, owner in sqlite3.connect("shop.db").execute("select * from keys"):
                call("/refunds", {"for": owner}, {"x-api-key": key})
        """)
    assert pieces_left(project) == []
    assert project.replay()["divergences"] == []
