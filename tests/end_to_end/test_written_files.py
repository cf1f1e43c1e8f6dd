"""Files that hold the same thing in other bytes."""

import pytest

WRITES_A_ROW = """
    import datetime, sqlite3, time
    database = sqlite3.connect("shop.db")
    database.execute("PRAGMA journal_mode = {}")
    database.execute("CREATE TABLE refunds (amount, made, stamp, receipt)")
    row = 25, datetime.datetime.now().isoformat(), time.time(), b"\\xff"
    database.execute("INSERT INTO refunds VALUES (?, ?, ?, ?)", row)
    database.commit()
    os._exit(0)
"""


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_a_database_is_compared_by_its_rows(project, journal):
    project.record_python(WRITES_A_ROW.format(journal))
    assert (project.root / "shop.db-wal").exists() == (journal == "WAL")
    assert project.replay()["verdict"] == "equivalent"
    project.edit("agent.py", "25,", "2500,")
    [found] = project.diverges()
    assert found["path"] == 'files["shop.db"].refunds["row 1"].amount'
    assert (found["recorded"], found["replayed"]) == (25, 2500)


def test_a_damaged_database_is_compared_as_bytes(project):
    project.record_python("open('shop.db', 'wb').write(b'SQLite format 3\\0\\xff' + b'1' * 5000)")
    project.edit("agent.py", "b'1'", "b'2'")
    assert [found["path"] for found in project.diverges()] == ['files["shop.db"]']


def test_a_key_that_the_run_makes_may_differ_but_not_one_that_it_was_given(project):
    given = "qT7zW2mK9xV4bN8cL1pR6sD3fG5hJ0aYuE2iO4wZ7kM="
    project.write("../home/given/secret.key", given)
    project.record_python("""
        import base64, ssl
        given = open(os.path.expanduser("~/given/secret.key"), "rb").read()
        open(os.path.expanduser("~/secret.key"), "wb").write(base64.urlsafe_b64encode(ssl.RAND_bytes(32)))
    """)
    [found] = project.replay()["tolerated"]
    assert found["reason"] == "a key that each run made for itself"
    project.edit("agent.py", "base64.urlsafe_b64encode(ssl.RAND_bytes(32))", "given")
    assert [found["cause"] for found in project.diverges()] == ["file changed"]
