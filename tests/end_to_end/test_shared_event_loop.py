"""Waits in an event loop, where other tasks' work cuts one task's sleep into pieces."""

import time

from tests.support.edits import causes_after, passes_after

CHANGED = "the wait before this request changed", "wait"
TWO_TASKS = """
    import asyncio, httpx, time
    async def sleeper(client):
        await client.get("/first")
        await asyncio.sleep(3)
        await client.get("/second")
    async def worker(client):
        await asyncio.sleep(0.2)
        await client.get("/input")
        end = time.monotonic() + 1.8
        while time.monotonic() < end:
            pass
        await client.get("/output")
    async def main():
        one, other = (httpx.AsyncClient(base_url=URL) for _ in range(2))
        await asyncio.gather(sleeper(one), worker(other))
    asyncio.run(main())
"""


def test_a_sleep_is_the_same_however_long_other_tasks_work_beside_it(project):
    project.record_python(TWO_TASKS)
    assert causes_after(project, "sleep(3)", "sleep(15)") == [CHANGED]
    assert passes_after(project, "+ 1.8", "+ 0")["divergences"] == []


def test_a_first_request_of_a_task_may_wait_for_a_timer_beside_other_work(project, server):
    server.routes["/slow"] = lambda _: time.sleep(0.25) or {}
    source = TWO_TASKS.replace('await client.get("/first")', "pass")
    project.record_python(source.replace("await asyncio.sleep(0.2)", "await client.get('/slow')"))
    assert passes_after(project, "+ 1.8", "+ 0")["divergences"] == []


def test_a_sleep_after_waiting_for_other_tasks_still_counts(project):
    project.record_python("""
        import asyncio, httpx
        async def worker(client):
            await asyncio.sleep(3)
            await client.get("/work")
        async def main():
            one, other = (httpx.AsyncClient(base_url=URL) for _ in range(2))
            await one.get("/first")
            await asyncio.create_task(worker(other))
            await asyncio.sleep(1.25)
            await one.get("/second")
        asyncio.run(main())
    """)
    assert causes_after(project, "1.25", "0") == [CHANGED]
