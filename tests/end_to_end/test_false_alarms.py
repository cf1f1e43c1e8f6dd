"""Agents whose runs vary, and that must pass with no rule: unchanged, and after a harmless edit."""

import pytest

AGENTS = {
    "logs with times and durations": """
        import datetime, logging, sys, threading, time
        began = datetime.datetime.now()
        logging.basicConfig(stream=sys.stdout, level="INFO", format="%(asctime)s [%(process)d] %(message)s")
        for number in range(3):
            started = time.perf_counter()
            call(f"/slow/{number}")
            took = time.perf_counter() - started
            logging.info("GET /slow/%d 200 in %.3fs", number, took)
            logging.info("request took %.1f ms", took * 1000)
            line = {"ts": datetime.datetime.now().isoformat(), "event": "done"}
            line |= {"duration_ms": round(took * 1000, 2), "elapsed": took}
            print(json.dumps(line))
            print(json.dumps(line | {"level": "error"}), file=sys.stderr)
            open("log.jsonl", "a").write(json.dumps(line) + "\\n")
        print(object(), threading.get_ident(), datetime.datetime.now() - began)
    """,
    "durations in a CSV file": """
        import csv, time
        with open("times.csv", "w") as file:
            table = csv.writer(file)
            table.writerow(["path", "amount", "seconds", "latency_ms"])
            for number in range(3):
                started = time.perf_counter()
                call(f"/slow/{number}")
                took = time.perf_counter() - started
                table.writerow([f"/slow/{number}, again", 0.125, took, round(took * 1000, 2)])
    """,
    "durations in rows with no heading": """
        import time
        for number in range(3):
            started = time.perf_counter()
            call(f"/slow/{number}")
            print(number, 0.125, time.perf_counter() - started, sep=",", file=open("times.csv", "a"))
    """,
    "a heartbeat that prints dots": """
        import threading
        done = threading.Event()
        def beat():
            while not done.wait(0.1):
                print(".", end="", flush=True)
        threading.Thread(target=beat).start()
        for number in range(6):
            call(f"/slow/{number}")
            sum(range(3_000_000))
            print(f"refunded 1.5 to order {number}.\\n", end="")
        done.set()
    """,
    "progress bars": """
        import sys, tqdm
        for file in (sys.stderr, sys.stdout):
            for number in tqdm.tqdm(range(6), file=file):
                call(f"/slow/{number}")
    """,
    "a heartbeat that prints": """
        import threading
        done = threading.Event()
        def beat():
            while not done.wait(0.1):
                print("still working", flush=True)
        threading.Thread(target=beat).start()
        for number in range(6):
            call(f"/slow/{number}")
            sum(range(3_000_000))
        done.set()
    """,
    "a heartbeat that calls": """
        import threading
        done = threading.Event()
        def beat():
            while not done.wait(0.2):
                call("/heartbeat", {"worker": "w1"})
        threading.Thread(target=beat).start()
        for number in range(6):
            call(f"/slow/{number}", {"n": number})
            sum(range(3_000_000 * (number < 5)))
        done.set()
    """,
    "a poll with a deadline": """
        import time
        deadline = time.monotonic() + 1.5
        while time.monotonic() < deadline:
            call("/slow/0")
            time.sleep(0.05)
        print("gave up")
    """,
    "threads that write": """
        from concurrent.futures import ThreadPoolExecutor
        def handle(number):
            call(f"/orders/{number}")
            call("/refunds", {"order": number})
        list(ThreadPoolExecutor(4).map(handle, range(12)))
    """,
}


# With changed code, another number of these calls may be the change, so it diverges.
DEPEND_ON_THE_LOAD = {name for name in AGENTS if name.startswith(("a poll", "a heartbeat"))}
# With changed code, nothing tells a number with no name from a changed setting.
ONLY_UNCHANGED = {*DEPEND_ON_THE_LOAD, "durations in rows with no heading"}


@pytest.fixture(autouse=True)
def slow_routes(server):
    for number in range(6):
        server.routes[f"/slow/{number}"] = lambda _: server.stopping.wait(0.12) or {}


@pytest.mark.parametrize("name", AGENTS)
def test_it_passes_with_no_rule(project, name):
    project.record_python(AGENTS[name])
    assert project.replay()["divergences"] == []
    if name not in ONLY_UNCHANGED:
        project.edit("agent.py", "from web import *", "# A comment.\nfrom web import *")
        assert project.replay("--code", "current")["divergences"] == []


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("progress bars", "range(6), file", "range(6), desc='orders', file"),
        ("a heartbeat that prints", "while not done.wait(0.1)", "while not done.wait(9)"),
        ("a heartbeat that calls", "while not done.wait(0.2)", "for _ in range(done.wait(0.2), 1)"),
        ("a heartbeat that calls", '"w1"', '"w2"'),
        ("a heartbeat that prints dots", "1.5", "15"),
        ("a heartbeat that prints dots", 'print(".", end', 'print("!", end'),
        ("durations in a CSV file", "0.125", "0.126"),
        ("durations in a CSV file", "took * 1000", "took * 100_000"),
        ("durations in rows with no heading", "0.125", "0.126"),
        ("a poll with a deadline", "+ 1.5", "+ 2"),
    ],
)
def test_a_change_to_what_varies_still_diverges(project, name, old, new):
    project.record_python(AGENTS[name])
    project.edit("agent.py", old, new)
    assert project.diverges()


def test_a_thread_that_counts_for_itself_is_no_heartbeat(project):
    project.record_python("""
        import threading, time
        def remind():
            for _ in range(3):
                time.sleep(0.2)
                print("reminded", flush=True)
        threading.Thread(target=remind).start()
        call("/orders/1")
    """)
    project.edit("agent.py", "range(3)", "range(4)")
    assert [found["cause"] for found in project.diverges()] == ["output changed"]
