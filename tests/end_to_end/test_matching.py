import itertools
import json
import random
import time
import uuid

import pytest


def counting(server, path):
    numbers = itertools.count()
    server.routes[path] = lambda _: {"n": next(numbers)}


@pytest.mark.quick
def test_one_changed_word_is_one_divergence(project, backend, server):
    project.record_python("""
        SYSTEM = "You are a careful support agent."
        for turn in range(3):
            chat(*["next"] * (turn + 1), system=SYSTEM)
        print(SYSTEM)
    """)
    project.edit("agent.py", "careful", "careless")
    (divergence,) = project.diverges()
    assert {
        k: divergence[k] for k in ("step", "kind", "path", "recorded", "replayed", "cause")
    } == {
        "step": 1,
        "kind": "changed",
        "path": "messages[0].content",
        "recorded": "You are a careful support agent.",
        "replayed": "You are a careless support agent.",
        "cause": "system prompt changed",
    }
    assert [echo["step"] for echo in divergence["echoes"]] == [2, 3, 4]
    text = project.cli("run", "run", "--backend", backend, "--code", "current", status=1).stdout
    assert text.splitlines()[2:8] == [
        "step 1: system prompt changed",
        f"  at       POST {server.url}/v1/chat/completions",
        "  where    web.py:14",
        "  field    messages[0].content",
        "  diff     You are a [-careful-]{+careless+} support agent.",
        "  echoes   3 more, at step 2, 3, 4",
    ]
    assert "source file  agent.py  edited" in text
    project.cli(*text.splitlines()[-1].removeprefix("Next: replay ").split())


def test_polls_are_answered_in_order_and_then_used_up(project, backend, server):
    states = iter(["pending", "pending", "done"])
    server.routes["/job"] = lambda _: {"state": next(states)}
    project.record_python("for _ in range(3): print(call('/job')['state'])")
    project.edit("agent.py", "range(3)", "range(4)")
    report = project.replay("--code", "current", status=1)
    assert project.stdout_of(report["replay_id"]).split() == ["pending", "pending", "done"]
    assert report["divergences"][0]["cause"] == "request recorded 3 times, asked 4"


def test_parallel_tools_on_threads_lose_no_call(project, backend, server):
    @server.route("/tool")
    def tool(request):
        time.sleep(random.random() / 50)
        return request.seen.json()

    done = project.record_python("""
        import uuid
        from concurrent.futures import ThreadPoolExecutor
        def tool(n):
            return call("/tool", {"n": n}, {"Idempotency-Key": str(uuid.uuid4())})["n"]
        print(sum(ThreadPoolExecutor(6).map(tool, range(40))))
    """)
    assert done.stdout == "780\n"
    assert len(project.events("http")) == 40
    for _ in range(3):
        assert len(project.replay()["effects"]) == 40


@pytest.mark.parametrize(
    "source",
    [
        """
        import aiohttp, asyncio
        async def main():
            async with aiohttp.ClientSession() as session:
                async def one(n):
                    async with session.post(URL + "/draw", json={"kind": n % 4}) as answer:
                        return (await answer.json())["n"]
                print(json.dumps(await asyncio.gather(*map(one, range(20)))))
        asyncio.run(main())
        """,
        """
        import threading
        results = [None] * 20
        def one(n):
            results[n] = call("/draw", {"kind": n % 4})["n"]
        threads = [threading.Thread(target=one, args=[n]) for n in range(20)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        print(json.dumps(results))
        """,
    ],
    ids=["asyncio", "threads"],
)
def test_equal_concurrent_calls_each_get_their_own_answer(project, server, source):
    numbers = itertools.count()

    @server.route("/draw")
    def draw(_):
        time.sleep(random.random() / 10)
        return {"n": next(numbers)}

    assert sorted(json.loads(project.record_python(source).stdout)) == list(range(20))
    for _ in range(3):
        assert project.replay()["divergences"] == []


def test_swapped_reads_after_a_slow_start_show_as_order_and_not_as_a_crash(project):
    project.record_python("""
        import time, urllib.request
        busy_until = time.monotonic() + 4
        while time.monotonic() < busy_until: pass
        for path in "/first", "/second":
            urllib.request.urlopen(URL + path, timeout=2).read()
    """)
    project.edit("agent.py", "+ 4", "+ 0")
    project.edit("agent.py", '"/first", "/second"', '"/second", "/first"')
    assert [divergence["kind"] for divergence in project.diverges()] == ["order"]


def test_answers_are_released_in_the_recorded_order(project, server):
    server.default = lambda request: time.sleep(int(request.path[1:]) / 5) or {"path": request.path}
    done = project.record_python("""
        from concurrent.futures import ThreadPoolExecutor, as_completed
        pool = ThreadPoolExecutor(4)
        print([f.result()["path"] for f in as_completed(pool.submit(call, f"/{n}") for n in (4, 1, 3, 2))])
    """)
    assert done.stdout == "['/1', '/2', '/3', '/4']\n"
    assert project.replay()["divergences"] == []


def test_swapped_calls_diverge_and_overlapping_ones_do_not(project):
    calls = "call('/check'); call('/pay', {})"
    project.record_python(f"import threading, time\n{calls}")
    project.edit("agent.py", calls, "call('/pay', {}); call('/check')")
    (divergence,) = project.diverges()
    assert (divergence["kind"], divergence["step"]) == ("order", 1)

    # The early request waits while the agent computes, however long that takes.
    early = """
import http.client
pay = http.client.HTTPConnection(URL.removeprefix("http://"))
pay.request("POST", "/pay", "{}", {"Content-Type": "application/x-www-form-urlencoded"})
sum(range(10**8))
call('/check')
pay.getresponse().read()
"""
    project.edit("agent.py", "call('/pay', {}); call('/check')", early)
    assert [found["cause"] for found in project.diverges()] == ["a write began too early"]


def test_a_dropped_call_is_missing_and_the_rest_still_matches(project):
    project.record_python("call('/a'); call('/audit', {}); call('/c')")
    project.edit("agent.py", "call('/audit', {}); ", "")
    report = project.replay("--code", "current", status=1)
    assert [(d["kind"], d["step"]) for d in report["divergences"]] == [("missing", 2)]
    assert [effect["status"] for effect in report["effects"]] == ["missing"]


def test_made_up_ids_bind_and_reach_later_answers(project, server):
    server.routes["/open"] = lambda request: {"ticket": request.seen.json()["id"]}
    project.write("replay.toml", "[sandbox]\npin_entropy = false")
    project.record_python("""
        import tempfile, uuid
        first, second, cache = (str(uuid.uuid4()) for _ in range(3))
        with tempfile.TemporaryDirectory() as folder:
            assert call("/open", {"id": first, "folder": folder})["ticket"] == first
        calls = [{"id": first, "type": "function", "function": {"name": "a", "arguments": "{}"}},
                 {"id": second, "type": "function", "function": {"name": "b", "arguments": "{}"}}]
        results = [{"role": "tool", "tool_call_id": id, "content": content}
                   for id, content in [(first, "one"), (second, "two")]]
        messages = [{"role": "assistant", "tool_calls": calls}, *results]
        call("/v1/chat/completions", {"model": "m", "messages": messages, "prompt_cache_key": cache})
        open(f"{first}.txt", "w").write(second)
        print("ticket", first)
    """)
    report = project.replay()
    assert report["verdict"] == "equivalent"
    assert sorted(item["reason"] for item in report["tolerated"]) == [
        *["a random uuid"] * 3,
        "a temporary path",
    ]
    project.edit("agent.py", '(first, "one"), (second, "two")', '(second, "one"), (first, "two")')
    assert project.diverges()[0]["cause"] == "tool result changed"


def test_a_fresh_key_where_the_recording_reused_one_diverges(project):
    project.record_python("""
        import uuid
        key = str(uuid.uuid4())
        for attempt in range(2):
            call("/refunds", {"order": 1}, {"Idempotency-Key": key})
    """)
    project.edit("agent.py", ": key}", ": str(uuid.uuid4()) if attempt else key}")
    (divergence,) = project.diverges()
    assert (divergence["step"], divergence["path"]) == (2, "headers.idempotency-key")


def test_a_required_list_from_a_set_makes_no_difference_but_message_order_does(project):
    project.record_python("""
        names = list({"order", "amount", "currency", "reason", "note"})
        schema = {"type": "object", "properties": {}, "required": names}
        chat("first", "second", tools=[{"type": "function", "function": {"name": "f", "parameters": schema}}])
    """)
    assert project.replay()["verdict"] == "identical"
    project.edit("agent.py", '"required": names', '"required": names[::-1]')
    assert project.replay("--code", "current")["verdict"] == "equivalent"
    project.edit("agent.py", '"first", "second"', '"second", "first"')
    assert project.diverges()[0]["path"] == "messages[1].content"


def test_telemetry_is_answered_listed_and_outside_the_verdict(project, server):
    project.record_python("""
        import threading
        def report():
            for n in range(1):
                print(type(call("https://us.i.posthog.com/batch/", {"n": os.getpid() + n})))
            # more
        thread = threading.Thread(target=report)
        thread.start()
        call("/work", {})
        thread.join()
    """)
    project.edit("agent.py", "# more", "call('https://api.smith.langchain.com/runs/batch', {})")
    server.requests.clear()
    report = project.replay("--code", "current")
    assert {item["reason"] for item in report["tolerated"]} == {"telemetry"}
    assert [effect["subject"] for effect in report["effects"]] == [f"POST {server.url}/work"]
    assert server.requests == []


def test_a_first_run_download_works_or_is_named(project):
    source = """
        cache = os.path.expanduser("~/.cache/encoding")
        if not (os.path.exists(cache) or os.path.exists("warm")):
            json.dump(call("https://openaipublic.blob.core.windows.net/encodings/x"), open(cache, "w"))
        call("/work")
    """
    cache = project.write("../home/.cache/other", "").with_name("encoding")
    project.record_python(source, id="cold")
    assert project.replay(id="cold")["verdict"] == "identical"
    project.write("warm", "")
    assert project.replay("--code", "current", id="cold")["verdict"] == "equivalent"
    cache.unlink()
    project.record_python(source, id="warm")
    (project.root / "warm").unlink()
    first = project.diverges(id="warm")[0]
    assert first["cause"] == "first-run download"
    assert "TIKTOKEN_CACHE_DIR" in first["detail"]


def test_the_agents_own_server_is_no_part_of_the_verdict(project):
    project.record_python("""
        import socket, subprocess, sys, time
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        own = subprocess.Popen([sys.executable, "-m", "http.server", str(port)], stdout=subprocess.DEVNULL)
        while socket.socket().connect_ex(("127.0.0.1", port)):
            time.sleep(0.02)
        status = urllib.request.urlopen(f"http://127.0.0.1:{port}/").status
        call("/register", {"callback": f"http://localhost:{port}/", "status": status})
        own.kill()
    """)
    assert project.replay()["divergences"] == []


def test_diff_compares_two_recordings_and_their_answers(project, server):
    counting(server, "/count")
    for name in ("first", "second"):
        project.record_python("call('/same'); call('/count')", id=name)
    report = json.loads(project.cli("diff", "first", "second", "--json", status=1).stdout)
    assert [
        (d["step"], d["path"], d["recorded"], d["replayed"]) for d in report["divergences"]
    ] == [(2, "response.body.n", 0, 1)]
    replayed = project.replay(id="first")
    assert (
        json.loads(project.cli("diff", "first", replayed["replay_id"], "--json").stdout) == replayed
    )


def test_an_id_from_a_mounted_file_or_a_database_never_binds(project):
    first, second = "0b0e7c3a-52f1-4d0e-9a55-6c1f3f1e2a10", "f47ac10b-58cc-4372-a567-0e02b2c3d479"
    project.write("data/orders.json", json.dumps([first, second]))
    (project.root / "rows.db").write_bytes(b"".join(uuid.uuid4().bytes for _ in range(2)))
    project.write("replay.toml", '[sandbox]\nmounts = ["data"]')
    project.record_python("""
        import uuid
        ROW = 0
        call("/refunds", {"order": json.load(open("data/orders.json"))[ROW]})
        call("/delete", {"row": str(uuid.UUID(bytes=open("rows.db", "rb").read()[16 * ROW :][:16]))})
    """)
    project.edit("agent.py", "ROW = 0", "ROW = 1")
    assert [divergence["path"] for divergence in project.diverges()] == ["order", "row"]


@pytest.mark.parametrize(
    "source",
    [
        """
        import aiohttp, asyncio
        async def main():
            room = asyncio.Semaphore(3)
            async with aiohttp.ClientSession() as session:
                async def one(n):
                    async with room, session.get(f"{URL}/{n}") as answer:
                        print(await answer.json())
                await asyncio.gather(*map(one, range(30)))
        asyncio.run(main())
        """,
        """
        from concurrent.futures import ThreadPoolExecutor, as_completed
        pool = ThreadPoolExecutor(5)
        for future in as_completed([pool.submit(call, f"/{n}") for n in range(30)]):
            print(future.result())
        """,
    ],
    ids=["asyncio", "threads"],
)
def test_fast_answers_are_taken_up_in_the_recorded_order(project, source):
    assert len(set(project.record_python(source).stdout.splitlines())) == 30
    for _ in range(2):
        assert project.replay()["divergences"] == []
