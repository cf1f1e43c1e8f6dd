"""Real clients against a real PostgreSQL, which is stopped before the replay."""

import json
import shutil

import pytest

from tests.support import services
from tests.support.services import PASSWORD, reproduces, stored_bytes

SAID = {
    "psycopg": "refused at its commit",
    "psycopg2": "42P01 3",
    "asyncpg": 'relation "absent" does not exist',
    "sqlalchemy": "['a', 'b', 'c', 'd', 'e', 'f']",
    "langgraph": "You have said 2 things.",
    "pgvector": "near",
}
CONNECT = "import psycopg; db = psycopg.connect(os.environ['DATABASE_URL'])\n"
REFUND = f"""{CONNECT}
db.execute("set search_path to public")
order = db.execute("select id from orders where customer = %s", ["Bob"]).fetchone()
db.execute("insert into refunds (order_id, amount) values (%s, %s)", [order[0], 10])
db.execute("update orders set status = 'refunded' where id = %s", order)
db.commit()
db.close()
"""


@pytest.mark.parametrize("client", SAID)
def test_a_client_reproduces_with_its_server_stopped(project, backend, postgres, client):
    project.add_agent(f"postgres/with_{client}.py")
    recording = project.record("python", f"with_{client}.py")
    assert SAID[client] in recording.stdout
    reproduces(project, recording, postgres)


def test_psql_reproduces_with_its_server_stopped(project, backend, postgres):
    project.write("rows.csv", "8,Eve\n9,Max\n")
    project.write(
        "script.sql",
        """
        \\d orders
        begin; delete from orders where id = 1; rollback;
        \\copy orders (id, customer) from rows.csv csv
        select nonsense;
        select * from orders where id > $1 \\bind 2 \\g
        """,
    )
    recording = project.record(services.program("psql"), postgres.url, "-Xf", "script.sql")
    assert "Zoë" in recording.stdout and "Max" in recording.stdout
    reproduces(project, recording, postgres)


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


@pytest.mark.quick
def test_a_changed_statement_is_located(project, postgres):
    project.record_python(REFUND)
    postgres.stop()
    source = (project.root / "agent.py").read_text()

    def first_after(old, new):
        project.write("agent.py", source)
        project.edit("agent.py", old, new)
        first = project.diverges()[0]
        return first["subject"][:19], first["cause"], first["recorded"], first["replayed"]

    assert first_after("order[0], 10]", "order[0], 1000]") == (
        "insert into refunds", "parameter $2 (amount) changed", 10, 1000,
    )  # fmt: skip
    update = "update orders set status = 'refunded'"
    assert first_after(' where id = %s", order', '"') == (
        update[:19], "statement changed", f"{update} where id = $1", update,
    )  # fmt: skip
    assert first_after("db.commit()", "")[:2] == ("COMMIT", "request not made")
    assert first_after("db.commit()", "db.rollback()")[2:] == ("COMMIT", "ROLLBACK")
    assert first_after("to public", "to other")[1:] == (
        "session setting search_path changed", "public", "other",
    )  # fmt: skip
    assert (
        first_after('db.execute("update', 'db.commit(); db.execute("update')[1]
        == "place in the transaction changed"
    )


def test_a_dropped_where_is_located_for_a_driver_that_describes_first(project, postgres):
    project.record_python("""
        import asyncio, asyncpg
        async def main():
            db = await asyncpg.connect(os.environ["DATABASE_URL"])
            await db.fetch("delete from orders where id = $1", 2)
        asyncio.run(main())
    """)
    project.edit("agent.py", ' where id = $1", 2', '"')
    first = project.diverges()[0]
    assert (first["cause"], first["replayed"]) == ("statement changed", "delete from orders")
    assert postgres.run("select count(*) from orders") == [(2,)]


def test_a_larger_pool_with_other_caches_gives_each_customer_their_own_rows(project, postgres):
    project.record_python("""
        import psycopg
        SIZE = 1
        pool = [psycopg.connect(os.environ["DATABASE_URL"]) for _ in range(SIZE)]
        for turn in range(12):
            with (db := pool[turn % SIZE]).transaction():
                db.execute("select set_config('app.order', %s, true)", [str(1 + turn % 3)])
                mine = "select customer from orders where id = current_setting('app.order')::int"
                print(db.execute(mine).fetchone())
    """)
    postgres.stop()
    project.edit("agent.py", "SIZE = 1", "SIZE = 5")
    report = project.replay("--code", "current")
    assert report["verdict"] == "equivalent"
    assert project.stdout_of(report["replay_id"]) == "('Ann',)\n('Bob',)\n('Zoë',)\n" * 4


def test_a_statement_that_moves_to_another_transaction_diverges(project, postgres):
    project.record_python("""
        import psycopg
        one, two = (psycopg.connect(os.environ["DATABASE_URL"]) for _ in range(2))
        pay = "insert into refunds (order_id, amount) values (%s, %s)"
        for db, row in zip([one, two, one, two], [(1, -5), (2, -7), (1, 5), (2, 7)]):
            db.execute(pay, row)
        one.commit(), two.rollback()
    """)
    report = project.replay()
    assert [e["rolled_back"] for e in report["effects"][:4]] == [False, True, False, True]
    assert project.cli("show", "run").stdout.count("[rolled back]") == 2
    project.edit("agent.py", "[one, two, one, two]", "[one, two, two, one]")
    assert project.diverges()[0]["cause"] == "place in the transaction changed"
    project.edit("agent.py", "[one, two, two, one]", "[one, two, one, two]")
    project.edit("agent.py", "one.commit(), two.rollback()", "two.commit(), one.rollback()")
    assert project.diverges()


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


def test_a_fork_changes_a_result(project, postgres):
    project.record_python(REFUND)
    step = next(e["step"] for e in project.events("sql") if e["subject"].startswith("select"))
    fork = "fork", "run", "--backend", "local", "--at", step, "--result"
    report = json.loads(project.cli(*fork, '[{"id": 3}]', "--json", status=None).stdout)
    first = report.get("report", report)["divergences"][0]
    assert (first["cause"], first["replayed"]) == ("parameter $1 (order_id) changed", 3)
    assert "each with id" in project.cli(*fork, '{"total": 3}', status=2).stderr


def test_faults_finds_the_insert_that_is_repeated_after_a_lost_commit(project, postgres):
    project.record_python("""
        import psycopg
        for attempt in range(2):
            try:
                with psycopg.connect(os.environ["DATABASE_URL"]) as db:
                    db.execute("insert into refunds (order_id, amount) values (2, 10)")
                break
            except psycopg.OperationalError:
                pass
    """)
    done = project.cli("faults", "run", "--backend", "local", "--fault", "cut", "--json", status=1)
    outcomes = {r["subject"][:6]: r for r in json.loads(done.stdout)["results"]}
    assert outcomes["insert"]["outcome"] == "recovered"
    assert outcomes["COMMIT"]["outcome"] == "repeated a write"
    assert "insert into refunds" in outcomes["COMMIT"]["detail"]
    assert postgres.run("select count(*) from refunds") == [(1,)]
    at = "--at", outcomes["insert"]["step"]
    done = project.cli("faults", "run", "--backend", "local", "--fault", "timeout", *at, status=1)
    assert "no timeout" in done.stdout


def test_a_repeated_insert_is_flagged_exported_and_forbidden_by_its_test(project, postgres):
    project.record_python(f"""{CONNECT}
for ending in (db.rollback, db.commit, db.commit):
    db.execute("insert into refunds (order_id, amount) values (%s, %s)", [2, 10])
    ending()
""")
    postgres.stop()
    inserts = [e["step"] for e in project.events("sql") if e["subject"].startswith("insert")]
    flags = [(f["kind"], f["step"], f["earlier_step"]) for f in project.show()["flags"]]
    assert flags == [("duplicated_write", inserts[2], inserts[1])]
    project.cli("export", "run", "--format", "otlp", "-o", project.root.parent / "spans.json")
    spans = (project.root.parent / "spans.json").read_text()
    assert spans.count('"INSERT refunds"') == 3 and spans.count("replay.rolled_back") == 1
    project.cli("export", "run", "--format", "pytest", "-o", "test_refund.py")
    assert "INSERT refunds" in (project.root / "test_refund.py").read_text()
    failed = project.cli("-q", "test_refund.py", program="pytest", status=1)
    assert "INSERT refunds was repeated" in failed.stdout
    project.edit("agent.py", "db.commit, db.commit", "db.commit")
    project.cli("-q", "test_refund.py", program="pytest")


def test_a_contract_answers_an_mcp_servers_own_queries(project, postgres):
    project.write(
        "shop.py",
        """
        import os, psycopg
        from mcp.server.mcpserver import MCPServer

        server = MCPServer("shop")

        @server.tool()
        def refund(order: int) -> str:
            with psycopg.connect(os.environ["DATABASE_URL"]) as db:
                db.execute("insert into refunds (order_id, amount) values (%s, %s)", [order, 10])
                return db.execute("select customer from orders where id = %s", [order]).fetchone()[0]

        server.run()
        """,
    )
    recording = project.record_python("""
        import asyncio, mcp

        async def main():
            server = mcp.StdioServerParameters(command="python", args=["shop.py"], env=dict(os.environ))
            async with mcp.Client(server) as client:
                print((await client.call_tool("refund", {"order": 2})).content[0].text)

        asyncio.run(main())
    """)
    assert recording.stdout == "Bob\n"
    postgres.stop()
    project.cli("contract", "make", "run", "-o", "shop.json")
    assert PASSWORD not in (project.root / "shop.json").read_text()
    check = "contract", "check", "shop.json", "--backend", "local", "--", "python", "shop.py"
    project.cli(*check)
    project.edit("shop.py", "[order, 10]", "[order, 1000]")
    assert "parameters.$2 was 10 and is 1000" in project.cli(*check, status=1).stdout


def test_a_connection_that_the_server_closed_while_it_was_idle_is_lost_again(project, postgres):
    recording = project.record_python(f"""{CONNECT}
import time
db.autocommit = True
process = db.execute("select pg_backend_pid() from orders").fetchone()
with psycopg.connect(os.environ["DATABASE_URL"]) as other:
    other.execute("select pg_terminate_backend(%s, 30000)", process)
time.sleep(2)
try:
    db.execute("delete from orders")
except psycopg.OperationalError as error:
    print(type(error).__name__)
""")
    assert recording.stdout == "AdminShutdown\n"
    reproduces(project, recording, postgres)


def test_each_new_connection_may_ask_about_a_type_again(project, postgres):
    postgres.run("create type mood as enum ('calm', 'cross')")
    project.record_python("""
        import asyncio, asyncpg
        SIZE = 1
        async def main():
            pool = [await asyncpg.connect(os.environ["DATABASE_URL"]) for _ in range(SIZE)]
            for turn, tenant in enumerate("abc"):
                await (db := pool[turn % SIZE]).execute(f"set search_path to {tenant}, public")
                print(await db.fetchval("select $1::mood[] from orders", ["calm"]))
        asyncio.run(main())
    """)
    postgres.stop()
    project.edit("agent.py", "SIZE = 1", "SIZE = 3")
    assert project.replay("--code", "current")["verdict"] == "equivalent"


def test_a_statement_that_leaves_the_state_of_its_connection_diverges(project, postgres):
    postgres.run(
        "create function as_tenant(t text) returns text return set_config('a.t', t, false)"
    )
    project.record_python("""
        import psycopg
        a, b = (psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) for _ in range(2))
        a.execute("create temp table orders (id int)")
        a.execute("delete from orders")
        a.execute("set session characteristics as transaction read only")
        a.execute("set default_transaction_read_only = off")
        a.execute("select pg_advisory_lock(7)")
        a.execute("select pg_advisory_unlock(7)")
        a.execute("reset all")
        a.execute("select as_tenant('Ann')"), b.execute("select as_tenant('Bob')")
        a.execute("delete from refunds")
    """)
    postgres.stop()
    for statement in ("delete from orders", "select pg_advisory_unlock", "delete from refunds"):
        project.edit("agent.py", f'a.execute("{statement}', f'b.execute("{statement}')
    project.edit("agent.py", 'a.execute("set default', 'b.execute("set default')
    assert {divergence["cause"] for divergence in project.diverges()} >= {
        "session setting temporary tables changed", "session setting advisory lock changed",
        "session setting default_transaction_read_only changed", "statement moved to another connection",
    }  # fmt: skip


def test_sqlalchemy_on_asyncpg_with_a_timeout_reproduces_on_changed_code(project, postgres):
    recording = project.record_python("""
        import asyncio, asyncpg, sqlalchemy
        from sqlalchemy.ext.asyncio import create_async_engine

        URL = os.environ["DATABASE_URL"].replace(":", "+asyncpg:", 1)
        REFUND = sqlalchemy.text("insert into refunds (amount) values (:n)")

        async def main():
            engine = create_async_engine(URL, pool_size=3)

            async def refund(amount):
                async with engine.begin() as db:
                    await db.scalar(sqlalchemy.text("select total from orders where id = 1"))
                    await db.execute(REFUND, {"n": amount})

            await asyncio.gather(*map(refund, range(5)))
            await engine.dispose()
            db = await asyncpg.connect(os.environ["DATABASE_URL"])
            try:
                await db.fetchval("select pg_sleep(60)", timeout=2.5)
            except TimeoutError:
                print(await db.fetchval("select count(*) from refunds"))
            await db.close()

        asyncio.run(main())
    """)
    assert recording.stdout == "5\n"
    reproduces(project, recording, postgres)
    project.edit("agent.py", "import asyncio,", "# a comment\nimport asyncio,")
    project.replay("--code", "current")


def test_equal_reads_of_a_connections_own_state_each_get_their_own_answer(project, postgres):
    project.record_python("""
        import psycopg
        a, b = (psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) for _ in range(2))
        for db, name in ((a, "Ann"), (b, "Bob")):
            db.execute(f"create temp table mine as select '{name}'::text")
            db.execute("insert into refunds (amount) values (%s)", [ord(name[0])])
        for sql in ("select lastval()", "select * from mine"):
            found = {db: db.execute(sql).fetchone()[0] for db in (a, b)}
            print(found[a], found[b])
    """)
    project.edit("agent.py", "for db in (a, b)}", "for db in (b, a)}")
    report = project.replay("--code", "current", status=1)
    assert project.stdout_of(report["replay_id"]) == "1 2\nAnn Bob\n"
