"""What rows and open files held at a request, with threads, Node, overlapping requests or much data."""

import sqlite3
import time
from contextlib import closing

import pytest

from tests.support import machine
from tests.support.edits import causes_after, passes_after

HELD = "file held something else during a request"
WRONG = "10 * order", "(9999 if order == 2 else 10 * order)"
SHOP = """
    import asyncio, contextlib, httpx, sqlite3, subprocess, threading, time, uuid, replay_hooks
    from concurrent.futures import ThreadPoolExecutor
    db = sqlite3.connect("shop.db", isolation_level=None, check_same_thread=False)
    db.executescript("pragma journal_mode=JOURNAL; create table if not exists outbox(id, amount, key, at)")
    lock = threading.Lock()
    def run(statement, *values):
        with lock: db.execute(statement, values)
    def intend(order):
        run("insert into outbox values (?, ?, ?, ?)", order, 10 * order, str(uuid.uuid4()), time.time())
    def settle(order): run("delete from outbox where id = ?", order)
    def refund(order, path="/refunds"): intend(order); call(path, {"id": order}); settle(order)
"""
IN_TURN = {
    "a worker thread": """
    with ThreadPoolExecutor(1) as pool: list(pool.map(refund, (1, 2, 3)))
    """,
    "a thread that only sends": """
    async def main():
        for order in (1, 2, 3):
            intend(order); await asyncio.to_thread(call, "/refunds", {"id": order}); settle(order)
    asyncio.run(main())
    """,
    "a thread that only writes": """
    with ThreadPoolExecutor(1) as pool:
        for order in (1, 2, 3):
            pool.submit(intend, order).result(); call("/refunds", {"id": order})
            pool.submit(settle, order).result()
    """,
    "a child that sends": """
    for order in (1, 2, 3):
        intend(order)
        subprocess.run(["python", "-c", f"from web import *; call('/refunds', {{'id': {order}}})"])
        settle(order)
    """,
}
SIDE_BY_SIDE = {
    "threads": """
    with ThreadPoolExecutor(3) as pool: list(pool.map(lambda n: refund(n, "/slow"), range(1, 7)))
    """,
    "tasks": """
    async def pay(client, order):
        intend(order); await client.post("/slow", json={"id": order}); settle(order)
    async def main():
        async with httpx.AsyncClient(base_url=URL) as client:
            await asyncio.gather(*(pay(client, order) for order in range(1, 7)))
    asyncio.run(main())
    """,
}
NODE = """
    const fs = require("fs"), status = fs.openSync("status.json", "w");
    const say = (fields) => { fs.ftruncateSync(status); fs.writeSync(status, JSON.stringify(fields), 0) };
    (async () => {
      for (const order of [1, 2, 3]) {
        say({order, paying: 10 * order, at: Date.now()});
        await (await fetch(process.argv[2] + "/refunds", {method: "POST", body: `${order}`})).text();
      }
      say({done: true});
    })();
"""


@pytest.fixture(autouse=True)
def slow_answers(server):
    @server.route("/slow")
    def answer(request):
        time.sleep(0.3)
        request.reply()


def is_the_amount(causes):
    [(cause, path)] = causes
    return cause == HELD and "outbox" in path and path.endswith("amount")


@pytest.mark.parametrize("way", [*IN_TURN, *SIDE_BY_SIDE])
def test_a_row_that_is_deleted_after_its_request(project, way):
    journal = "wal" if "thread" in way else "delete"
    project.record_python(SHOP.replace("JOURNAL", journal) + (IN_TURN | SIDE_BY_SIDE)[way])
    assert is_the_amount(causes_after(project, *WRONG))
    assert causes_after(project, 'run("insert', '("insert')
    assert passes_after(project, "10 * order", "order * 10")["divergences"] == []


@pytest.mark.parametrize("way", ["a worker thread", *SIDE_BY_SIDE])
def test_a_row_that_only_the_replay_has(project, way):
    agent = SHOP.replace("JOURNAL", "wal").replace('run("insert', '("insert')
    project.record_python(agent + (IN_TURN | SIDE_BY_SIDE)[way])
    assert HELD in dict(causes_after(project, '("insert', 'run("insert'))


def test_a_row_that_one_of_several_threads_no_longer_saves(project):
    project.record_python(SHOP.replace("JOURNAL", "wal") + SIDE_BY_SIDE["threads"])
    assert HELD in dict(
        causes_after(project, "intend(order); call", "order == 5 or intend(order); call")
    )


def test_rows_whose_ids_go_by_which_thread_was_faster(project):
    project.record_python(f"""{SHOP.replace("JOURNAL", "wal")}
    run("create table leases(id integer primary key, job, amount)")
    def look_up(order, pause):
        time.sleep(pause); run("insert into leases(job, amount) values (?, ?)", order, 10 * order)
        call(f"/slow?id={{order}}"); run("delete from leases where job = ?", order)
    with ThreadPoolExecutor(3) as pool: list(pool.map(look_up, (2, 3, 1), (0.0, 0.04, 0.08)))
    """)
    assert HELD in dict(causes_after(project, *WRONG))
    assert passes_after(project, "0.0, 0.04, 0.08", "0.08, 0.0, 0.04")["divergences"] == []


def test_a_passing_state_that_another_jobs_request_met(project):
    project.record_python(f"""{SHOP.replace("JOURNAL", "wal")}
    run("create table jobs as select 0 as id, 'new' as state, 0 as amount union values (2, 'new', 0)")
    def note(order, *cells): run("update jobs set state = ?, amount = ? where id = ?", *cells, order)
    def look_up(order): note(order, "paying", 10); call(f"/slow?id={{order}}"); note(order, "paid", 0)
    with ThreadPoolExecutor(1) as pool:
        note(2, "claimed", 0); pool.submit(look_up, 0).result(); look_up(2)
        beside = pool.submit(call, "/slow?a"); call("/slow?b")
    """)
    edit = 'note(2, "claimed", 0); pool.submit(look_up, 0).result()'
    late = 'pool.submit(look_up, 0).result(); note(2, "claimed", 0)'
    assert passes_after(project, edit, late)["divergences"] == []


def test_a_heartbeat_hides_no_other_column(project):
    project.record_python(f"""{SHOP.replace("JOURNAL", "wal")}
    def beat():
        while not is_paid.wait(0.01): run("update outbox set at = ?", time.time())
    for order in (1, 2, 3):
        is_paid, thread = threading.Event(), threading.Thread(target=beat)
        intend(order); thread.start(); call("/slow", {{"id": order}})
        is_paid.set(); thread.join(); settle(order)
    """)
    assert is_the_amount(causes_after(project, *WRONG))
    assert passes_after(project, "10 * order", "order * 10")["divergences"] == []


def test_a_json_text_that_tasks_share(project):
    project.record_python("""
        import asyncio, httpx
        file, jobs = open("jobs.json", "w"), {}
        def save(order, **fields):
            jobs[order] = fields
            file.seek(0); json.dump({"jobs": jobs}, file, sort_keys=True); file.truncate(); file.flush()
        async def pay(client, order):
            await asyncio.sleep(order / 50); save(order, paying=10 * order)
            await client.post("/slow", json={"id": order}); save(order, done=True)
        async def main():
            async with httpx.AsyncClient(base_url=URL) as client:
                await asyncio.gather(*(pay(client, order) for order in range(1, 6)))
        asyncio.run(main())
    """)
    [(cause, path)] = causes_after(project, *WRONG)
    assert cause == HELD and path.endswith("paying")
    assert passes_after(project, "10 * order", "order * 10")["divergences"] == []


def test_a_total_that_depends_on_which_thread_was_faster(project):
    project.record_python(f"""{SHOP.replace("JOURNAL", "wal")}
    run("create table spent as select 0 as total")
    def look_up(order, pause):
        time.sleep(pause); run("update spent set total = total + ?", 10**order)
        call(f"/slow?id={{order}}"); run("update spent set total = total + ?", 2 * 10**order)
    with ThreadPoolExecutor(3) as pool: list(pool.map(look_up, (1, 2, 3), (0.0, 0.04, 0.08)))
    """)
    assert passes_after(project, "0.0, 0.04, 0.08", "0.08, 0.0, 0.04")["divergences"] == []


def test_a_text_that_node_overwrites_in_place(project, server):
    project.write("agent.js", NODE)
    project.record("node", "agent.js", server.url)
    assert causes_after(project, "10 * order", "order == 2 ? 9999 : 10 * order", "agent.js") == [
        (HELD, 'files["status.json"].paying')
    ]
    project.edit("agent.js", "10 * order", "order * 10")
    assert project.replay("--code", "current")["divergences"] == []


def with_history(project, megabytes):
    with closing(sqlite3.connect(project.root / "shop.db")) as db, db:
        db.execute("create table outbox(id, amount, key, at)")
        db.execute("create table history(text)")
        db.executemany("insert into history values (?)", [("paid " * 200,)] * 1000 * megabytes)


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_late_row_of_a_large_database(project, journal):
    with_history(project, 3)
    project.record_python(
        SHOP.replace("JOURNAL", journal) + "    for n in range(40): refund(40 - n)"
    )
    assert is_the_amount(causes_after(project, *WRONG))
    assert passes_after(project, "10 * order", "order * 10")["divergences"] == []


def test_a_database_past_the_limit_is_named(project):
    project.record_python(f"""{SHOP.replace("JOURNAL", "delete")}
    run("create table history as select zeroblob(65 << 20)")
    refund(1); run("drop table history"); run("vacuum")
    """)
    assert any("shop.db held" in each for each in project.replay()["not_compared"])


def test_a_long_text_that_was_opened_before_many_others(project):
    project.record_python("""
        status = open("status.json", "w")
        def say(**fields):
            status.seek(0); json.dump(fields | {"notes": ["paid"] * 20000}, status)
            status.truncate(); status.flush()
        for number in range(40): open(f"receipt-{number}.txt", "w").close()
        for order in (1, 2): say(paying=10 * order); call("/refunds", {"id": order})
        say(done=True)
    """)
    assert causes_after(project, *WRONG) == [(HELD, 'files["status.json"].paying')]


def test_a_text_that_is_overwritten_in_an_image(project, docker_engine, tmp_path):
    project.backend = "docker"
    project.write(
        "agent.sh",
        """
        exec 3>status 4<>status
        echo paying 10 >&3; wget -qO- --post-data id=1 "$URL/refunds"; echo paid in full >&4
        """,
    )
    with machine.busybox_image(tmp_path.name) as (name, _):
        project.write("replay.toml", f'[sandbox]\nimage = "{name}"')
        project.record("sh", "agent.sh")
        assert HELD in dict(causes_after(project, "paying 10", "paying 99", "agent.sh"))
        project.edit("agent.sh", "paying 10", "paying  10")
        assert project.replay("--code", "current")["divergences"] == []
