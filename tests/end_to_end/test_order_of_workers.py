"""The order of a request and a file that a worker thread or an asyncio task wrote."""

import threading

import pytest

from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from tests.support.edits import causes_after, passes_after

EARLY = [("a write began too early", "order")]
BACK_UP = 'open("backup.csv", "w").write("1042")'

THREADS = f"""
    import requests, threading
    from concurrent.futures import ThreadPoolExecutor
    session, pool = requests.Session(), ThreadPoolExecutor(1)
    session.get(URL + "/orders")
    pool.submit(int).result()
    def in_thread(work):
        (thread := threading.Thread(target=work)).start()
        thread.join()
    def back_up():
        {BACK_UP}
    def delete():
        session.delete(URL + "/orders")
"""
IN_THREADS = {
    "a joined thread": ("", "in_thread(back_up)", "delete()", ""),
    "a pool": ("", "pool.submit(back_up).result()", "delete()", ""),
    "one worker": ("in_thread(lambda: (", "back_up()", "delete()", "))"),
    "two jobs": ("", "in_thread(back_up)", "in_thread(delete)", ""),
}


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize("name", IN_THREADS)
def test_a_threads_file_and_a_write_may_not_change_places(project, name, is_reversed):
    head, *steps, tail = IN_THREADS[name]
    steps = steps[::-1] if is_reversed else steps
    project.record_python(f"{THREADS}    {head}{', '.join(steps)}{tail}")
    assert causes_after(project, ", ".join(steps), ", ".join(steps[::-1])) == EARLY
    assert passes_after(project, "back_up", "save")["verdict"] == "identical"


@pytest.mark.parametrize(
    "awaited", ["back_up()", "in_thread(back_up)", "pool.submit(back_up).result()"]
)
def test_a_write_must_still_wait_for_a_backup_that_has_gone_to_the_background(project, awaited):
    slow = THREADS.replace(BACK_UP, f"threading.Event().wait(0.05), {BACK_UP}")
    project.record_python(f"{slow}    {awaited}, delete()")
    background = "threading.Timer(3, back_up).start(), delete()"
    assert causes_after(project, f"{awaited}, delete()", background) == EARLY
    assert passes_after(project, "back_up", "save")["verdict"] == "identical"


@pytest.mark.parametrize("backup", [BACK_UP, f"await asyncio.to_thread(lambda: {BACK_UP})"])
@pytest.mark.parametrize("client", ["httpx.AsyncClient()", "aiohttp.ClientSession()"])
def test_a_tasks_file_and_a_write_may_not_change_places_beside_an_open_request(
    project, server, client, backup
):
    server.routes["/slow"] = lambda _: server.stopping.wait(1) or {}
    delete = 'await client.post(URL + "/orders/delete", json={"id": 1042})'
    project.record_python(f"""
        import asyncio, {client.partition(".")[0]}
        async def clean_up(client):
            await client.get(URL + "/orders")
            {backup}; {delete}
        async def main():
            async with {client} as client:
                await asyncio.gather(client.get(URL + "/slow"), clean_up(client))
        asyncio.run(main())
    """)
    assert causes_after(project, f"{backup}; {delete}", f"{delete}; {backup}") == EARLY
    passes_after(project, "clean_up", "tidy")


RACES = {
    "a thread": """
        import threading
        def work():
            sum(range(WORK))
            open("notes.txt", "w").write("done")
        (thread := threading.Thread(target=work)).start()
        sum(range(3_000_000))
        call("/orders", method="DELETE"), thread.join()
    """,
    "a shared client": """
        import requests, threading
        session = requests.Session()
        session.get(URL + "/orders")
        def delete():
            sum(range(3_000_000))
            session.delete(URL + "/orders")
        (thread := threading.Thread(target=delete)).start()
        for _ in range(WORK): pass
        threading.Thread(target=open, args=["notes.txt", "w"]).start()
    """,
    "the first of two to finish": """
        from concurrent.futures import ThreadPoolExecutor, as_completed
        import time
        def work(name, seconds):
            time.sleep(seconds), open(name, "w").close()
        pool = ThreadPoolExecutor(2)
        jobs = pool.submit(work, "a.txt", 0.3 + 0.04 * (WORK > 1)), pool.submit(work, "b.txt", 0.32)
        next(as_completed(jobs))
        call("/progress", {"done": 1})
    """,
    "a task": """
        import asyncio, httpx
        async def note():
            await asyncio.to_thread(lambda: [None for _ in range(WORK) if False])
            open("notes.txt", "w").write("done")
        async def delete(client):
            await asyncio.sleep(0.05)
            await client.delete(URL + "/orders")
        async def main():
            async with httpx.AsyncClient() as client:
                await asyncio.gather(client.get(URL + "/slow"), note(), delete(client))
        asyncio.run(main())
    """,
}


@pytest.mark.parametrize("name", RACES)
def test_a_file_and_a_write_that_race_may_change_places(project, server, name):
    server.routes["/slow"] = lambda _: server.stopping.wait(1) or {}
    project.record_python("    " * 2 + "WORK = 1" + RACES[name])
    passes_after(project, "WORK = 1", "WORK = 40_000_000")


def test_a_busy_pool_that_shares_a_client_is_no_false_alarm(project, server):
    # If the main thread had an answer before any worker sent, that would look like an order.
    is_busy = threading.Event()
    server.routes["/slow"] = lambda _: is_busy.set() or server.stopping.wait(0.06) or {}
    server.routes["/queued"] = lambda _: {"busy": is_busy.wait(30)}
    project.record_python("""
        import requests, time, logging
        from concurrent.futures import ThreadPoolExecutor
        logging.basicConfig(filename="/dev/null", level="INFO")
        s = requests.Session()
        def work(number):
            logging.info("a"); open(f"in{number}", "w").write("x"); logging.info("b")
            s.post(URL + "/slow", json={"n": number}); time.sleep(0.01)
            open(f"out{number}", "w").write("x"); open("log", "a").write("done\\n")
        with ThreadPoolExecutor(4) as pool:
            for number in range(24):
                pool.submit(work, number)
                number % 6 or s.post(URL + "/queued", json={"n": number})
    """)
    passes_after(project, "number", "order")


def test_a_handshake_is_noted_only_if_it_ran_beside_another_request(project):
    project.record_python("""
        import contextlib, socket, ssl, time
        address = "localhost", int(os.environ["TLS_URL"].rpartition(":")[2])
        dialled_early = socket.create_connection(address)
        call("/before")
        with ssl.create_default_context().wrap_socket(dialled_early, server_hostname="localhost") as late:
            late.sendall(b"GET /late HTTP/1.1\\r\\nHost: localhost\\r\\n\\r\\n"), late.recv(1000)
        with socket.create_connection(address) as raw:
            into, out = ssl.MemoryBIO(), ssl.MemoryBIO()
            slow = ssl.create_default_context().wrap_bio(into, out, server_hostname="localhost")
            with contextlib.suppress(ssl.SSLWantReadError):
                slow.do_handshake()
            raw.sendall(out.read()), into.write(raw.recv(1 << 16))
            call("/meanwhile")
            slow.do_handshake(), slow.write(b"GET /slow HTTP/1.1\\r\\nHost: localhost\\r\\n\\r\\n")
            raw.sendall(out.read()), time.sleep(0.3)
    """)
    trace = Trace(project.store / "traces/run")
    (fact,), (*_, meanwhile, slow) = trace.facts("handshake"), trace.of_type(Http)
    connection, began_at = fact.value.split()
    assert int(connection) == slow.origin.connection
    assert float(began_at) < meanwhile.at < fact.at <= slow.at
