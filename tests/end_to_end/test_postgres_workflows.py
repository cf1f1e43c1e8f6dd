"""Forks, faults, flags, exports and contracts of runs that use PostgreSQL."""

import json

from tests.end_to_end.test_postgres import CONNECT, REFUND
from tests.support.services import PASSWORD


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
