"""Agents that never rest, so that a replay cannot wait for them to be idle."""

import time

import pytest

from tests.support.edits import causes_after, passes_after

BUSY_THREAD = """
    import threading, time
    def compute():
        while True: pass
    threading.Thread(target=compute, daemon=True).start()
    call("/orders", timeout=3)  # then pay
    call("/refunds", {"amount": 10}, timeout=3)
"""
BUSY_TASK = """
    import asyncio, httpx
    async def compute():
        while True: await asyncio.sleep(0)
    async def main():
        computing, client = asyncio.create_task(compute()), httpx.AsyncClient(base_url=URL)
        await client.get("/orders")  # then pay
        await client.post("/refunds", json={"amount": 10})
    asyncio.run(main())
"""


@pytest.fixture(autouse=True)
def slow_orders(server):
    server.route("/orders")(lambda _: time.sleep(0.3) or {})


@pytest.mark.parametrize("agent", [BUSY_THREAD, BUSY_TASK], ids=["thread", "task"])
def test_an_answer_that_is_kept_back_fires_no_timeout(project, backend, agent):
    project.record_python(agent)
    assert passes_after(project, "# then pay", "")["divergences"] == []


def test_a_write_that_begins_too_early_after_long_work_still_shows(project):
    project.record_python("""
        import threading, time
        reading = threading.Thread(target=call, args=["/orders"]); reading.start()
        reading.join()
        call("/refunds", {"amount": 10})
    """)
    work = "while time.process_time() < 0.8: pass"
    assert causes_after(project, "reading.join()", work) == [("a write began too early", "order")]


def test_an_agent_that_ends_while_its_clock_stands(project, backend):
    project.record_python(BUSY_THREAD)
    project.edit("agent.py", "pass", "time.process_time() > 0.9 and os._exit(7)")
    assert "exit status 7" in [each["replayed"] for each in project.diverges()]
