"""Pools, transactions and the state of a PostgreSQL connection."""

from tests.end_to_end.test_postgres import CONNECT
from tests.support.edits import causes_after, passes_after
from tests.support.services import reproduces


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


def test_a_write_that_no_longer_waits_diverges_among_tasks_that_share_a_pool(project, postgres):
    project.record_python("""
        import asyncio, asyncpg
        async def refund(pool, order):
            await asyncio.sleep(order / 5)
            await pool.execute("select pg_sleep(0.3)")
            claim = pool.execute("update orders set status = 'claimed' where id = $1", order)
            pay = pool.execute("insert into refunds (order_id, amount) values ($1, 10)", order)
            await claim, await pay
        async def main():
            async with asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=4, max_size=4) as pool:
                await asyncio.gather(*(refund(pool, order) for order in (1, 2, 3)))
        asyncio.run(main())
    """)
    postgres.stop()
    together = causes_after(project, "await claim, await pay", "await asyncio.gather(claim, pay)")
    assert set(together) == {("a write began too early", "order")}
    passes_after(project, "def main", "def  main")


def test_tasks_that_empty_a_queue_may_share_their_writes_out_in_any_way(project, postgres):
    project.record_python("""
        import asyncio, asyncpg
        async def work(pool, amounts):
            for amount in amounts:
                await pool.execute("insert into refunds (order_id, amount) values (1, $1)", amount)
        async def main():
            async with asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=4, max_size=4) as pool:
                amounts = iter(range(1, 80))
                await asyncio.gather(*(work(pool, amounts) for _ in range(4)))
        asyncio.run(main())
    """)
    postgres.stop()
    passes_after(project, "work", "pay")
