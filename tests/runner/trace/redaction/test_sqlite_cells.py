import sqlite3
from contextlib import closing

import pytest

from replay_runner.base.config import RedactSettings
from replay_runner.trace.redaction.ordinary import Probe
from replay_runner.trace.redaction.redactor import Redactor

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
