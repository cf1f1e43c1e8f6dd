"""Waits that are short and many, or that run beside a command."""

import pytest

from tests.support.edits import causes_after, passes_after

PACED = [("the waits between requests changed", "wait")]
CHANGED = [("the wait before this request changed", "wait")]

LOOPS = {
    "a sleep": """
        import time
        for number in range(30):
            call(f"/orders/{number}")
            PAUSE
    """,
    "a thread": """
        import threading, time
        def work():
            for number in range(30):
                call(f"/orders/{number}")
                PAUSE
        threading.Thread(target=work).start()
    """,
    "a task": """
        import asyncio, httpx
        async def work():
            async with httpx.AsyncClient() as client:
                for number in range(30):
                    await client.get(f"{URL}/orders/{number}")
                    PAUSE
        asyncio.run(work())
    """,
}


@pytest.mark.parametrize("name", LOOPS)
def test_short_waits_between_many_requests_may_not_go_or_come(project, name):
    pause = "await asyncio.sleep(0.05)" if name == "a task" else "time.sleep(0.05)"
    project.record_python(LOOPS[name].replace("PAUSE", pause))
    assert causes_after(project, pause, "pass") == PACED
    assert causes_after(project, "0.05", "0.01") == PACED
    assert passes_after(project, "0.05", "0.055")["verdict"] == "identical"
    project.edit("agent.py", pause.replace("0.05", "0.055"), "pass")
    project.record("python", "agent.py", id="bare")
    project.edit("agent.py", "pass", pause)
    assert [(d["cause"], d["path"]) for d in project.diverges(id="bare")] == PACED


def test_a_sleep_that_is_shorter_than_the_agents_own_work_counts_too(project):
    project.record_python("""
        import time
        for number in range(40):
            call(f"/orders/{number}")
            sum(range(1_000_000))
            time.sleep(0.005)
    """)
    assert causes_after(project, "time.sleep(0.005)", "") == PACED


NO_PACE = {
    "a spinner": """
        import threading, time
        def spin():
            while True:
                time.sleep(0.08)
        threading.Thread(target=spin, daemon=True).start()
        def work():
            for number in range(20):
                call("/slow", {"n": number})
        threading.Thread(target=work).start()
    """,
    "a poll for a thread": """
        import threading, time
        for number in range(20):
            (thread := threading.Thread(target=call, args=["/slow", {"n": number}])).start()
            while thread.is_alive():
                time.sleep(0.03)
    """,
    "a limit by the clock": """
        import time
        for number in range(20):
            due = time.monotonic() + 0.06
            call("/slow", {"n": number})
            time.sleep(max(0, due - time.monotonic()))
    """,
    "a command with a timeout": """
        import subprocess
        for number in range(20):
            subprocess.run(["sleep", "0.04"], timeout=60)
            call("/slow", {"n": number})
    """,
}


@pytest.mark.parametrize("name", NO_PACE)
def test_short_waits_whose_number_follows_from_the_time_that_passed_do_not_count(
    project, server, name
):
    server.routes["/slow"] = lambda _: server.stopping.wait(0.06) or {}
    project.record_python(NO_PACE[name])
    passes_after(project, "number", "order")


@pytest.mark.parametrize("command", ["['true']", "['sleep', '0.6']"])
@pytest.mark.parametrize("first", ["", "call('/jobs/1')"])
def test_a_wait_that_outlasts_a_command_may_not_go_or_come(project, command, first):
    project.record_python(f"""
        import subprocess, time
        {first}
        child = subprocess.Popen({command})
        time.sleep(5)
        child.wait()
        call("/jobs/2")
    """)
    assert causes_after(project, "time.sleep(5)", "") == CHANGED
    passes_after(project, "sleep(5)", "sleep(5.1)")
    project.edit("agent.py", "time.sleep(5.1)", "pass")
    project.record("python", "agent.py", id="bare")
    project.edit("agent.py", "pass", "time.sleep(5)")
    assert [(d["cause"], d["path"]) for d in project.diverges(id="bare")] == CHANGED


def test_a_poll_that_finds_its_command_ended_at_once_is_no_changed_wait(project):
    project.record_python("""
        import subprocess, time
        call("/jobs/1")
        child = subprocess.Popen(["sleep", "0.05"])
        sum(range(1))
        while child.poll() is None:
            time.sleep(4)
        call("/jobs/2")
    """)
    passes_after(project, "range(1)", "range(30_000_000)")


def test_a_hooked_tools_short_waits_do_not_count_and_the_agents_beside_them_do(project):
    project.record_python("""
        import replay_hooks, time
        @replay_hooks.tool
        def look_up(number):
            time.sleep(0.01)
        for number in range(30):
            look_up(number)
            time.sleep(0.08)
    """)
    assert causes_after(project, "time.sleep(0.08)", "") == PACED
    passes_after(project, "import replay_hooks", "import os, replay_hooks")
