"""PostgreSQL's logins, and the secrets in its statements and rows."""

import shutil

import pytest

from tests.end_to_end.test_postgres import CONNECT
from tests.support.services import PASSWORD, reproduces, stored_bytes


@pytest.mark.parametrize(
    "options",
    [
        "user=old sslmode=disable",
        "user=plain",
        "sslmode=disable",
        "channel_binding=require",
        "sslmode=require sslnegotiation=direct",
        "sslmode=verify-full sslrootcert=ca.pem",
        "host={folder}",
    ],
)
def test_each_login_works_and_is_made_up_in_a_replay(project, postgres, server, options):
    shutil.copy(server.folder / "test-ca.pem", project.root / "ca.pem")
    place = f"host=localhost port={postgres.port} user=shop dbname=postgres "
    project.env |= {
        "PGPASSWORD": PASSWORD,
        "DATABASE_URL": place + options.format(folder=postgres.folder),
    }
    recording = project.record_python(
        CONNECT
        + "print(db.execute('select ssl from pg_stat_ssl where pid = pg_backend_pid()').fetchone())"
    )
    assert recording.stdout == f"({not ('disable' in options or 'host' in options)},)\n"
    assert reproduces(project, recording, postgres)["verdict"] == "identical"


def test_a_password_that_nothing_gave_away_still_logs_in_to_a_server_that_nobody_vouches_for(
    project, postgres, server
):
    server.distrust(project.env)
    del project.env["DATABASE_URL"]
    recording = project.record_python(f"""
        import psycopg
        for word in ("wrong", {PASSWORD[::-1]!r}[::-1]) * 2:
            try:
                with psycopg.connect("host=localhost port={postgres.port} user=shop dbname=postgres "
                                     "sslmode=require", **{{"pass" + "word": word}}) as db:
                    print(db.execute("select count(*) from orders").fetchone())
            except psycopg.OperationalError as error:
                print("authentication failed" in str(error))
    """)
    assert recording.stdout == "True\n(3,)\n" * 2
    reproduces(project, recording, postgres)


def test_secrets_in_parameters_rows_and_blobs_are_not_stored_and_a_name_can_be_erased(
    project, postgres
):
    postgres.run("create table logins (name text, password text, notes bytea)")
    postgres.run("insert into logins values ('Ann', 'from-the-Table-77', 'for Zoë Quist')")
    recording = project.record_python(f"""{CONNECT}
import pickle
word, key = "-".join(["in", "a", "Parameter", "5"]), "sk-ant-api03-" + "aB3" * 30
db.execute("insert into logins (name, password, notes) values (%s, %s, %s)",
           ["Bob", word, b"\\xff\\xd9" + key.encode()])
db.execute("insert into logins (name, password) select * from unnest(%s::text[], %s::text[])",
           [["Eve"], ["-".join(["in", "an", "Array", "3"])]])
db.execute("insert into logins (notes) values (%s)", [pickle.dumps({{"password": word[::-1]}})])
db.execute("alter role old password '" + "-".join(["in", "a", "Literal", "9"]) + "'")
for binary in (False, True):
    print([len(row[2] or "") for row in db.execute("select * from logins", binary=binary)])
""")
    reproduces(project, recording, postgres)
    stored = stored_bytes(project)
    assert "for Zoë Quist".encode() in stored
    for secret in (
        b"from-the-Table-77",
        b"in-a-Parameter-5",
        b"in-a-Literal-9",
        b"aB3aB3" * 10,
        b"in-an-Array-3",
        b"5-retemaraP-a-ni",
    ):
        assert secret not in stored.replace(b'"aB3" * 30', b"")
        assert secret.hex().encode() not in stored
    project.cli("erase", "Zoë Quist", "--reason", "asked")
    assert "Zoë Quist".encode() not in stored_bytes(project)


def test_a_password_in_a_row_with_no_list_of_columns_is_not_stored(project, postgres):
    postgres.run("create table logins (name text, password text, since text)")
    postgres.run("create table shops (code text, word text)")
    recording = project.record_python(f"""{CONNECT}
db.execute("insert into logins values (%s, %s, '2031-05-06')", ["ann@shop.test", "yrettab-esroh"[::-1]])
db.execute("insert into logins values ('Bob', '" + "22retnuh"[::-1] + "', 'premium_plan')")
with db.cursor().copy("copy logins from stdin") as copy:
    copy.write_row(["Eve", "!1302remmus"[::-1], ""])
db.execute("insert into shops values ('ORD-2031-00017', %s)", ["3&r0d4bu0rT"[::-1]])
db.execute("create table doors (id numeric(4, 0), primary key (id), password text, room text)")
db.execute("insert into doors values (1, %s, 'Hall-9b-West'), (2, %s, '')",
           ["emases"[::-1], "hsifdrows"[::-1]])
""")
    reproduces(project, recording, postgres)
    stored = stored_bytes(project)
    secrets = b"horse-battery", b"hunter22", b"summer2031!", b"Tr0ub4d0r&3", b"sesame", b"swordfish"
    assert [secret for secret in secrets if secret in stored] == []
    shown = project.cli("show", "run", "--json").stdout + stored.decode("latin-1")
    for kept in "ann@shop.test", "2031-05-06", "premium_plan", "ORD-2031-00017", "Hall-9b-West":
        assert kept in shown
    project.edit("agent.py", "22retnuh", "33retnuh")
    assert project.diverges()[0]["cause"] == "statement changed"
