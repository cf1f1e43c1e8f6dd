"""The clock and entropy. Waits are longer than a test may take, so that only skipping can pass."""

import platform
import shutil
import time

import pytest

from replay_runner.trace.events import Http, Run
from replay_runner.trace.store import Store

YEAR = 365 * 86400
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")


def copy_with(project, change):
    """The trace `run` as it would be had it been recorded otherwise, under the id `copy`."""
    store = Store(project.store)
    trace, writer = store.open("run"), store.create("copy")
    writer.objects.share(trace.objects, trace.snapshot)
    for entry in (trace.run, *trace.facts(), *trace.events):
        writer.append(change(entry))
    writer.close()


def agent_time(project, report):
    return project.events("exit", id=report["replay_id"])[0]["at"]


def test_the_time_in_a_prompt_reproduces_in_the_recorded_zone(project, backend, server):
    server.routes["/token"] = lambda _: {"expires": time.time() + 60}
    project.env["TZ"] = "XYZ-5:45"
    project.record_python("""
        import datetime, subprocess, time
        now = datetime.datetime.now().astimezone()
        assert call(os.environ["TLS_URL"] + "/token")["expires"] > time.time()
        chat(f"It is {now.isoformat()}", f"{now:%A %d %B %Y, %I:%M %p %Z}", f"{time.time()}")
        due = now + datetime.timedelta(days=7)
        call("/tasks", {"due": due.isoformat(), "day": str(due.date())})
        print(subprocess.check_output(["date", "+%F %T %z"], text=True))
    """)
    project.env["TZ"] = "UTC"
    report = project.replay()
    assert report["verdict"] == "equivalent"
    assert "+0545" in project.stdout_of(report["replay_id"])
    project.edit("agent.py", "days=7", "days=8")
    assert project.diverges()[0]["path"] == "due"


def test_a_trace_from_a_year_ago_replays_at_its_date_with_tls(project, server):
    issued = time.time() - YEAR
    server.routes["/token"] = lambda _: {"expires": issued + 3600}
    project.record_python("""
        import time
        expires = call(os.environ["TLS_URL"] + "/token")["expires"]
        print("valid" if expires - 3700 < time.time() < expires else "expired")
    """)
    assert project.stdout_of("run") == "expired\n"
    copy_with(
        project, lambda e: e.model_copy(update={"clock_start": issued}) if isinstance(e, Run) else e
    )
    report = project.replay(id="copy", status=1)
    assert [(d["path"], d["replayed"]) for d in report["divergences"]] == [("stdout", "valid\n")]


def test_the_clock_keeps_up_with_slow_answers(project, server):
    server.routes["/slow"] = lambda _: time.sleep(2) or {}
    done = project.record_python("""
        import time
        start = time.time()
        call("/slow")
        print(time.time() - start > 1)
    """)
    assert done.stdout == "True\n"
    assert project.replay()["verdict"] == "identical"


SLEEPS = {
    "sleep": "time.sleep(WAIT)",
    "asyncio": "asyncio.run(asyncio.sleep(WAIT))",
    "event": "threading.Event().wait(WAIT)",
    "select": "select.select([], [], [], WAIT)",
    # Not as an argument, since a changed command diverges.
    "child": "subprocess.run([sys.executable, '-c', NAP], env={'WAIT': str(WAIT)})",
    "polling": "[time.sleep(WAIT / 500) for _ in range(500)]",
}


def test_every_kind_of_sleep_is_skipped(project, backend):
    lines = [
        f"start = time.monotonic(); {sleep}; assert time.monotonic() - start >= WAIT"
        for sleep in SLEEPS.values()
    ]
    project.record_python(
        "\n".join(
            [
                "import asyncio, select, subprocess, sys, threading, time",
                "NAP = 'import os, time; time.sleep(int(os.environ[\"WAIT\"]))'",
                "WAIT = 0",
                *lines,
                "call('/a')",
            ]
        )
    )
    project.edit("agent.py", "WAIT = 0", "WAIT = 400")
    report = project.replay("--code", "current", status=1)
    assert [found["path"] for found in report["divergences"]] == ["wait"]
    assert agent_time(project, report) >= 400 * len(SLEEPS)


@needs_node
def test_nodes_timers_are_skipped_and_its_ids_and_dates_bind(project):
    project.write("agent.mjs", """
        await new Promise(done => setTimeout(done, 0));
        const body = JSON.stringify({id: crypto.randomUUID()});
        console.log((await fetch(process.env.TLS_URL + "/a", {method: "POST", body})).status);
        // date
    """)  # fmt: skip
    project.record("node", "agent.mjs")
    project.edit("agent.mjs", "done, 0", "done, 600_000")
    report = project.replay("--code", "current", status=1)
    assert [found["path"] for found in report["divergences"]] == ["wait"]
    assert agent_time(project, report) >= 600

    project.edit("agent.mjs", "done, 600_000", "done, 0")
    project.edit("agent.mjs", "// date", "console.log(new Date().toISOString(), Date.now());")
    project.record("node", "agent.mjs", id="dated")
    assert project.replay(id="dated")["verdict"] == "equivalent"


def test_retry_after_is_one_call_and_is_not_waited_for(project, server):
    @server.route("/busy")
    def busy(request):
        return (
            {}
            if len(server.requests) > 1
            else request.reply(status=429, headers={"Retry-After": "0"})
        )

    project.record_python("""
        import time
        try:
            call("/busy")
        except OSError as error:
            time.sleep(int(error.headers["Retry-After"]))
            print(call("/busy"))
    """)
    assert [(e["status"], e["call"], e["attempt"]) for e in project.events("http")] == [
        (429, 1, 1),
        (200, 1, 2),
    ]

    def longer(entry):
        if not (isinstance(entry, Http) and entry.response.status == 429):
            return entry
        headers = tuple((k, "900" if k == "Retry-After" else v) for k, v in entry.response.headers)
        return entry.model_copy(
            update={"response": entry.response.model_copy(update={"headers": headers})}
        )

    copy_with(project, longer)
    assert agent_time(project, project.replay(id="copy")) >= 900


def test_skipping_fires_the_timeouts_that_fired_and_no_others(project, server):
    server.routes["/slow"] = lambda _: time.sleep(1) or {}
    server.routes["/never"] = lambda _: server.stopping.wait() and None
    done = project.record_python("""
        import asyncio, shutil, signal, subprocess, threading, time
        def tick():
            while True:
                time.sleep(0.05)
        threading.Thread(target=tick, daemon=True).start()
        print(call("/slow", timeout=4))
        try:
            call("/never", timeout=0.5)
        except TimeoutError:
            print("timed out")
        print(asyncio.run(asyncio.wait_for(asyncio.to_thread(sum, range(10**7)), 20)) > 0)
        # A static program sleeps in real time, beside a parent whose timeout could be skipped.
        print(subprocess.run([shutil.which("busybox") or "env", "sleep", "1"], timeout=5).returncode)
        print(subprocess.run(["timeout", "0.3", "sleep", "30"]).returncode)
    """)
    assert done.stdout.splitlines() == ["{}", "timed out", "True", "0", "124"]
    assert project.replay()["verdict"] == "identical"


def test_a_timer_that_ran_out_before_an_answer_does_so_again(project, server):
    server.routes["/slow"] = lambda _: time.sleep(2) or {}
    done = project.record_python("""
        import threading
        threading.Timer(0.5, print, ["still waiting"]).start()
        print(call("/slow", timeout=30))
    """)
    assert done.stdout == "still waiting\n{}\n"
    assert project.replay()["verdict"] == "identical"
    project.edit("agent.py", "timeout=30", "timeout=1")
    assert project.diverges()[0]["cause"] == "the agent gave up before the answer had ended"


def test_pace_takes_the_recorded_time(project, server):
    server.routes["/slow"] = lambda _: time.sleep(2) or {}
    project.record("sh", "-c", "curl -s $URL/slow; sleep 2")
    started = time.monotonic()
    assert project.replay("--pace")["verdict"] == "identical"
    assert time.monotonic() - started >= 4


def test_an_agent_that_can_never_go_on_is_stopped(project):
    project.record_python("import threading, time\n# more")
    project.edit("agent.py", "# more", "threading.Event().wait()")
    assert "could never come" in project.diverges()[0]["replayed"]
    project.edit("agent.py", "threading.Event().wait()", "while True: time.sleep(60)")
    assert project.diverges()[0]["replayed"] == "stopped at the time limit"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it uses an x86-64 system call")
def test_work_between_two_waits_is_no_deadlock(project):
    """An alarm set by the bare system call, 37, is a timer that the sandbox cannot see."""
    project.record_python("import signal, threading, time\n# more\nprint('done')")
    waits = """
import ctypes
libc, woken = ctypes.CDLL(None), threading.Semaphore(0)
signal.signal(signal.SIGALRM, lambda *_: woken.release())
for _ in range(5):
    libc.syscall(37, 1)
    woken.acquire()
"""
    project.edit("agent.py", "# more", waits)
    assert project.replay("--code", "current")["verdict"] == "identical"


def test_random_draws_repeat_in_a_replay_and_nowhere_else(project, backend):
    source = """
        import random, secrets, subprocess, sys, threading, uuid
        def draw():
            print(random.choice(range(10**9)), uuid.uuid4(), secrets.token_hex(8), flush=True)
        draw()
        thread = threading.Thread(target=draw); thread.start(); thread.join()
        if not os.fork():
            draw(); os._exit(0)
        os.wait()
        for _ in range(2):
            subprocess.run([sys.executable, "-c", "import uuid; print(uuid.uuid4())"], env={})
        subprocess.run([sys.executable, "-c", "print(''.join(set('abcdefghijklmnop')))"], env={})
    """
    first, second = (project.record_python(source, id=id).stdout.split() for id in ("run", "again"))
    assert len({*first[:-1], *second[:-1]}) == 22
    assert first[-1] == second[-1]
    assert project.replay()["verdict"] == "identical"
