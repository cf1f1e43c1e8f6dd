import sqlite3
from contextlib import closing

import pytest

from replay_runner.audit.mask import Mask
from replay_runner.trace import sqlite_pages
from replay_runner.verdict import sqlite_files

NAME = "Johanna Vandersloot"


@pytest.mark.parametrize("pack", [bytes, sqlite_pages.full_log_of])
def test_a_name_that_two_pages_share_is_erased(pack):
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("create table chats(text)")
        texts = [" " * (4500 + at) + NAME + " " * (4600 - at) for at in range(0, 4200, 10)]
        db.executemany("insert into chats values (?)", zip(texts))
        db.commit()
        masked = Mask([NAME]).data(pack(db.serialize()))
    rows = sqlite_files.contents(sqlite_pages.unpacked(masked))["chats"].values()
    (stand_in,) = {row["text"].strip() for row in rows}
    assert len(rows) == len(texts) and len(stand_in) == len(NAME) and stand_in != NAME


def test_the_rows_of_a_log_still_count_once_a_name_in_it_is_erased(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as db:
        db.executescript("create table refunds(name, amount); pragma journal_mode=wal")
        db.execute("insert into refunds values (?, 10)", [NAME])
        files = [Mask([NAME]).data((tmp_path / name).read_bytes()) for name in ("db", "db-wal")]
    for name, data in zip(("copy", "copy-wal"), files, strict=True):
        (tmp_path / name).write_bytes(data)
    with closing(sqlite3.connect(tmp_path / "copy")) as db:
        ((name, amount),) = db.execute("select * from refunds")
    assert name != NAME and amount == 10


def test_the_words_of_a_name_leave_a_full_text_index():
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.execute("create virtual table chats using fts5(text)")
        db.execute("insert into chats values (?)", [f"refund for {NAME}"])
        db.deserialize(masked := Mask([NAME]).data(db.serialize()))
        assert db.execute("select rowid from chats('refund')").fetchall() == [(1,)]
    assert b"vandersloot" not in masked.lower() and b"johanna" not in masked.lower()
