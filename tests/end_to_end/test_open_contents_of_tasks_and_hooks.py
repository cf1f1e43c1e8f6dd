"""What SQLite rows held at a request, where a task or a hooked function may also write them."""

import time

import pytest

from tests.support.edits import causes_after, passes_after

HELD = "file held something else during a request"
SHOP = """
    import asyncio, httpx, itertools, sqlite3, time, replay_hooks
    db = sqlite3.connect("shop.db", isolation_level=None)
    db.executescript("pragma journal_mode=JOURNAL; create table outbox(id, amount)")
    client = httpx.AsyncClient(base_url=URL)
    def intend(order): db.execute("insert into outbox values (?, ?)", (order, 10 * order))
    def settle(order): db.execute("delete from outbox where id = ?", (order,))
    async def refund(order):
        intend(order); await client.post("/refunds", json={"id": order}); settle(order)
    async def look_up(order, pause=0):
        await asyncio.sleep(pause)
        intend(order); await client.get(f"/slow?id={order}"); settle(order)
"""
IN_TURN = {
    "one task": """
    async def main():
        for order in (1, 2): await refund(order)
    asyncio.run(main())
    """,
    "a task for each request": """
    async def main():
        for order in (1, 2): await asyncio.create_task(refund(order))
    asyncio.run(main())
    """,
    "aiohttp": """
    import aiohttp
    async def main():
        async with aiohttp.ClientSession(URL) as session:
            for order in (1, 2):
                intend(order); await session.post("/refunds", json={"id": order}); settle(order)
    asyncio.run(main())
    """,
    "after tasks side by side": """
    async def main():
        await asyncio.gather(*map(look_up, range(3, 7)))
        for order in (1, 2): await refund(order)
    asyncio.run(main())
    """,
    "a hooked function": """
    @replay_hooks.tool
    def pay(order): return call("/refunds", {"id": order})
    for order in (1, 2): intend(order); pay(order); settle(order)
    """,
    "an async hooked function": """
    @replay_hooks.tool
    async def pay(order): await client.post("/refunds", json={"id": order})
    async def main():
        for order in (1, 2): intend(order); await pay(order); settle(order)
    asyncio.run(main())
    """,
    "a request between hooks": """
    for order in (1, 2):
        replay_hooks.checkpoint("paying", {"id": order})
        intend(order); call("/refunds", {"id": order}); settle(order)
    """,
}
BY_CHANCE = {
    "a task that writes during a request": """
    async def beat():
        for number in itertools.count():
            settle(0); db.execute("insert into outbox values (0, ?)", (number,))
            await asyncio.sleep(0)
    async def main():
        beating = asyncio.create_task(beat())
        await look_up(1); await refund(2)
        beating.cancel(); settle(0)
    asyncio.run(main())
    """,
    "a task that writes its own file and sends nothing": """
    async def beat():
        while True:
            with open("beat.txt", "w") as file: json.dump({"at": time.time()}, file)
            await asyncio.sleep(0.1)
    async def main():
        beating = asyncio.create_task(beat())
        for order in (1, 2):
            await asyncio.sleep(0.125); await client.post("/refunds", json={"id": order})
        beating.cancel(); open("beat.txt", "w").write("stopped")
    asyncio.run(main())
    """,
    "a hooked function that writes rows": """
    @replay_hooks.tool
    def note(order): intend(0)
    for order in (1, 2):
        note(order); intend(order); call("/refunds", {"id": order}); settle(0); settle(order)
    """,
}


@pytest.fixture(autouse=True)
def slow_answers(server):
    @server.route("/slow")
    def answer(request):
        time.sleep(0.5)
        request.reply()


@pytest.mark.parametrize("journal", ["delete", "wal"])
@pytest.mark.parametrize("way", IN_TURN)
def test_a_row_that_is_deleted_after_its_request(project, way, journal):
    project.record_python(SHOP.replace("JOURNAL", journal) + IN_TURN[way])
    [(cause, path)] = causes_after(project, "10 * order", "9999 if order == 2 else 10 * order")
    assert cause == HELD and "outbox" in path and path.endswith("amount")
    assert passes_after(project, "10 * order", "order * 10")["divergences"] == []


@pytest.mark.parametrize("way", BY_CHANCE)
def test_what_a_file_holds_by_chance_is_no_divergence(project, way):
    project.record_python(SHOP.replace("JOURNAL", "wal") + BY_CHANCE[way])
    assert passes_after(project, "10 * order", "order * 10")["divergences"] == []


def test_rows_of_tasks_side_by_side_may_be_deleted_in_another_order(project):
    project.record_python(f"""{SHOP.replace("JOURNAL", "wal")}
    async def main():
        await asyncio.gather(look_up(1, 0.0), look_up(2, 0.05))
    asyncio.run(main())
    """)
    edit = "look_up(1, 0.0), look_up(2, 0.05)", "look_up(1, 0.05), look_up(2, 0.0)"
    assert passes_after(project, *edit)["divergences"] == []
