"""Real clients against a real PostgreSQL, which is stopped before the replay."""

import pytest

from tests.support import services
from tests.support.services import reproduces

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
