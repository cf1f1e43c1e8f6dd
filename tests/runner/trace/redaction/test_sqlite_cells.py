import random
import sqlite3
from contextlib import closing

import pytest

from replay_runner.base.config import RedactSettings
from replay_runner.trace.redaction.ordinary import Probe
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.redaction.stand_ins import StandIns, shapes_in
from replay_runner.trace.redaction.vault import Vault
from replay_runner.verdict import sqlite_files

RANDOM = "q7Lm2Xv9Rt4Kp8Zs1Wd6b3Nc8Hy5Jf0Ga7Ue2Qi9"


@pytest.mark.parametrize("key", [f"sk-ant-api03-{RANDOM}", f"ghp_{RANDOM}", "AKIAQ7LM2XV9RT4KP8ZS"])
def test_a_key_between_two_other_texts_of_a_row_is_found(key):
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("create table t(a, b, c)")
        db.execute("insert into t values ('anna', ?, 'berlin')", [key])
        db.commit()
        data = db.serialize()
    assert not Probe(RedactSettings()).is_ordinary("shop.db", data)
    redactor = Redactor(b"salt", RedactSettings())
    redactor.scan_file("shop.db", data)
    cleaned = redactor.clean_file(data)
    assert key[-12:].encode() not in cleaned and b"anna" in cleaned and b"berlin" in cleaned


@pytest.mark.parametrize("word", [RANDOM, RANDOM.lower()])
def test_a_key_is_taken_out_of_a_full_text_index(word):
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("create virtual table t using fts5(a)")
        db.execute("insert into t values (?)", [f"my q7 key is sk-proj-{word}"])
        db.commit()
        data = db.serialize()
    redactor = Redactor(b"salt", RedactSettings())
    redactor.scan_file("memory.db", data)
    assert word[8:24].lower().encode() not in redactor.clean_file(data).lower()


KEY = f"sk-ant-api03-{RANDOM}"
SCHEMA = """
    create table notes(body, extra);
    create table keys(key primary key, owner check (owner not like 'REPLAY%')) without rowid;
    create index by_body on notes(body);
    create table edits(at);
    create trigger count_edits after update on notes begin insert into edits values (1); end;
    create view lengths as select length(body) from notes;
    create virtual table words using fts5(body);
    create table settings(key default '%s', json check (json_valid(json)));
    insert into settings(json) values ('{}');
    create virtual table behind using fts5(owner, content=owners);
    create table owners(owner);
    insert into owners values ('anna'), (cast(x'ff41' as text));
    pragma user_version = 7;
""".replace("%s", KEY)
QUERIES = (
    "pragma integrity_check", "pragma user_version", "pragma journal_mode",
    "select rowid, * from notes", "select * from keys", "select * from edits",
    "select name, sql from sqlite_master order by 1", "select rowid from words('refund')",
    "select * from settings", "select rowid from behind('anna')",
)  # fmt: skip


def random_files(folder, chance):
    """Returns a database, and its log, that hold the key in rows, indexes and free space."""
    with closing(sqlite3.connect(folder / "made", isolation_level=None)) as db:
        db.execute(f"pragma page_size = {chance.choice([512, 1024, 4096])}")
        db.execute(f"pragma encoding = '{chance.choice(['utf-8', 'utf-8', 'utf-16le'])}'")
        db.executescript(f"pragma secure_delete = off; pragma journal_mode = wal; {SCHEMA}")
        for number in range(chance.randrange(1, 30)):
            held = chance.choice([KEY, "none"])
            text = f"{'. ' * chance.randrange(700)}refund {held} {'. ' * chance.randrange(700)}"
            match chance.randrange(5):
                case 0:
                    db.execute("insert or ignore into keys values (?, ?)", [held, held])
                case 1:
                    db.execute("insert into words values (?)", [text])
                case 2:
                    db.execute("delete from notes where rowid % 3 = ?", [number % 3])
                    db.execute("pragma wal_checkpoint(restart)")
                case _:
                    db.execute("insert into notes values (?, ?)", [text, text.encode()])
        return [(folder / name).read_bytes() for name in ("made", "made-wal")]


def read(folder, database, log):
    folder.mkdir()
    (folder / "db").write_bytes(database)
    (folder / "db-wal").write_bytes(log)
    with closing(sqlite3.connect(folder / "db")) as db:
        return repr([db.execute(query).fetchall() for query in QUERIES])


@pytest.mark.parametrize("seed", range(25))
def test_redaction_changes_nothing_in_a_database_but_the_key(tmp_path, seed):
    database, log = random_files(tmp_path, random.Random(seed))
    redactor = Redactor(b"salt", RedactSettings())
    redactor.learn(KEY.encode(), "API_KEY")
    redactor.scan_sqlite_log(log, database)
    stored = [redactor.clean_file(data) for data in (database, log)]
    pieces = [RANDOM[at : at + 12].lower().encode() for at in range(len(RANDOM) - 11)]
    assert [
        piece for piece in pieces if piece in b"".join(stored).replace(b"\0", b"").lower()
    ] == []
    assert [redactor.clean_file(data) for data in stored] == stored

    stand_ins = StandIns(Vault(b"salt", {}), shapes_in(redactor.vault))
    given = read(tmp_path / "given", *map(stand_ins.file, stored))
    stand_in = stand_ins.text("REPLAY_SECRET_API_KEY")
    assert given == read(tmp_path / "real", database, log).replace(KEY, stand_in)


def test_a_database_that_cannot_be_rewritten_keeps_no_key_and_is_not_read_as_rows():
    with closing(sqlite3.connect(":memory:")) as db:
        db.create_collation("backwards", lambda a, b: (a < b) - (a > b))
        db.executescript("create table t(a); create index i on t(a collate backwards)")
        texts = [" " * (4500 + at) + KEY + " " * (4600 - at) for at in range(0, 4200, 25)]
        db.executemany("insert into t values (?)", zip(texts))
        db.commit()
        data = db.serialize()
    redactor = Redactor(b"salt", RedactSettings())
    redactor.learn(KEY.encode(), "API_KEY")
    cleaned = redactor.clean_file(data)
    assert not any(RANDOM[at : at + 16].encode() in cleaned for at in range(len(RANDOM) - 15))
    assert sqlite_files.contents(cleaned) is None
