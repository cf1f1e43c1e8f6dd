"""Edits that change what an agent does, each of which must diverge for its own cause."""

import gzip
from textwrap import dedent

import pytest

from tests.support.edits import causes_after, passes_after


def test_writes_to_caches_and_the_modes_of_folders_count(project):
    (project.root / "shared").mkdir()
    project.record_python("""
        os.mkdir(".cache")
        for folder in (".cache/shop", os.path.expanduser("~/.cache/shop")):
            os.makedirs(folder)
        open(".cache/shop/price", "w").write("10")
        open(os.path.expanduser("~/.cache/shop/price"), "w").write("20")
        os.mkdir("private", 0o700)
        os.chmod("shared", 0o750)
    """)
    assert project.replay("--code", "current")["verdict"] == "identical"
    assert causes_after(project, '"10"', '"11"') == [("file changed", 'files[".cache/shop/price"]')]
    [(_, path)] = causes_after(project, '"20"', '"21"')
    assert path.endswith('/home/.cache/shop/price"]')
    assert causes_after(project, "0o700", "0o777") == [("file changed", "files.private")]
    assert causes_after(project, "0o750", "0o777") == [("file changed", "files.shared")]


def test_another_failure_diverges_and_other_changes_to_stderr_are_listed(project):
    project.record_python(
        """
        import logging, threading
        layout = "%(asctime)s %(levelname)s %(filename)s:%(lineno)d %(message)s"
        logging.basicConfig(level="INFO", format=layout)
        order = {"id": 7}
        def work():
            return order["id"]
        worker = threading.Thread(target=work)
        worker.start(), worker.join()
        logging.info("looked up")
        logging.error("no stock for order 7")
        first = order.get("amount")
        second = order["amount"]
        """,
        status=1,
    )
    assert causes_after(project, 'order["amount"]', 'order["total"]') == [
        ("exception changed", "stderr")
    ]
    assert causes_after(project, 'order.get("amount")', 'order["amount"]') == [
        ("exception raised at another place", "stderr")
    ]
    assert causes_after(project, 'order["id"]', 'order["no"]') == [("new exception", "stderr")]
    assert causes_after(project, "logging.info", "logging.error") == [
        ("new logged error", "stderr")
    ]
    assert causes_after(project, "order 7", "order 8") == [("logged error changed", "stderr")]
    report = passes_after(project, 'logging.info("looked up")', '\n\nlogging.info("found")')
    assert report["verdict"] == "equivalent"
    assert [found["path"] for found in report["tolerated"]] == ["stderr"]


def test_a_changed_exit_shows_the_end_of_stderr_first(project):
    project.record_python("call('/orders/1')")
    project.edit("agent.py", "call(", "import missing_package; call(")
    done = project.cli("run", "--code", "current", program="replay-run", status=1)
    assert 0 < done.stdout.index("No module named 'missing_package'") < done.stdout.index("step ")


BACKS_UP = """
    import threading
    def later(*arguments, **options):
        (thread := threading.Thread(target=call, args=arguments, kwargs=options)).start()
        return thread
    call("/orders/1")
    call("/orders/2")
    call("/backups", {"table": "orders"})
    call("/tables/orders", method="DELETE")
"""


def test_a_write_may_not_begin_before_the_answer_that_it_followed(project):
    project.record_python(BACKS_UP)
    early = [("a write began too early", "order")]
    assert causes_after(project, 'call("/backups"', 'later("/backups"') == early
    backup = 'call("/backups", {"table": "orders"})'
    delete = 'call("/tables/orders", method="DELETE")'
    swapped = f"{delete.replace('call', 'later')}\nimport time; time.sleep(0.05)\n{backup}"
    assert causes_after(project, f"{backup}\n{delete}", swapped) == early
    reads = 'call("/orders/1")\ncall("/orders/2")'
    passes_after(project, reads, '[t.join() for t in (later("/orders/2"), later("/orders/1"))]')


def test_a_write_must_still_wait_for_the_thread_that_it_joined(project):
    project.record_python(
        BACKS_UP.replace('call("/backups", {"table": "orders"})', 'later("/backups", {}).join()')
    )
    assert causes_after(project, ".join()", "") == [("a write began too early", "order")]


def test_a_write_may_not_begin_before_the_input_that_it_followed(project):
    project.record_python("answer = input()\ncall('/refunds', {})\nprint(answer)", stdin="yes\n")
    swap = "answer = input()\ncall('/refunds', {})", "call('/refunds', {})\nanswer = input()"
    assert causes_after(project, *swap) == [("a write began too early", "order")]
    passes_after(project, "answer", "reply")


@pytest.mark.parametrize(
    "wait", ["time.sleep({})", "asyncio.run(asyncio.sleep({}))", "threading.Event().wait({})"]
)
def test_a_changed_wait_between_two_requests_diverges(project, wait):
    project.record_python(f"""
        import asyncio, threading, time
        call("/jobs/1")
        {wait.format(1.0)}
        call("/jobs/1")
    """)
    changed = [("the wait before this request changed", "wait")]
    assert causes_after(project, wait.format(1.0), "") == changed
    assert causes_after(project, "1.0", "5.0") == changed
    assert passes_after(project, "1.0", "1.1")["verdict"] == "identical"


def test_a_wait_before_a_thread_is_started_counts_too(project):
    project.record_python(f"import time\n{dedent(BACKS_UP)}time.sleep(1)\nlater('/done').join()")
    changed = [("the wait before this request changed", "wait")]
    assert causes_after(project, "sleep(1)", "sleep(5)") == changed


def test_a_setting_as_long_as_a_call_is_no_duration(project, server):
    server.routes["/slow"] = lambda _: server.stopping.wait(0.22) or {}
    project.record_python(
        "call('/slow')\njson.dump({'frame_duration': 1 / 4}, open('out.json', 'w'))"
    )
    assert [cause for cause, _ in causes_after(project, "/ 4", "/ 5")] == ["file changed"]


def test_only_a_value_that_was_made_up_binds(project):
    ids = "0b9f3c1e-5a2d-4e7f-9c41-7d2e8a6b3f10", "e47a61d5-c803-4b92-a5fe-31c9d0b47e68"
    (project.root / "ids.gz").write_bytes(gzip.compress("\n".join(ids).encode()))
    project.record_python("""
        import gzip, socket, time, uuid
        ids = gzip.open("ids.gz", "rt").read().split()
        listener = socket.create_server(("127.0.0.1", 0))
        call("/orders", {"customer": ids[0], "ticket": str(uuid.uuid4())})
        time.sleep(2.5)
        call("/leases", {"until": time.time() + 1, "second": int(time.time()) + 2})
        call("/hooks", {"own": f"localhost:{listener.getsockname()[1]}", "peer": f"localhost:{40000 + 1}"})
    """)
    for old, new, path in (
        ("ids[0]", "ids[1]", "customer"),
        ("ids[0]", "str(uuid.uuid4())", "customer"),
        ("time() + 1", "time() + 2", "until"),
        (") + 2}", ") + 4}", "second"),
        ("40000 + 1", "40000 + 2", "peer"),
    ):
        assert causes_after(project, old, new) == [("tool arguments changed", path)]
    report = passes_after(project, "ids = ", "uuid.uuid4()\nids = ")
    assert {"ticket", "until", "own"} <= {found["path"] for found in report["tolerated"]}


def test_a_changed_value_is_a_rotated_key_only_in_a_credentials_place(project):
    project.write(".env", "S3_KEY=r7Kq2mXw9ZpL4vTn8bYc\nSHOP_KEY=h3Jd8sQw1ErT6yUi9oPa\n")
    project.record_python("""
        settings = dict(line.strip().split("=") for line in open(".env"))
        call("/objects/" + settings["S3_KEY"], headers={"X-Api-Key": settings["SHOP_KEY"]}, method="DELETE")
    """)
    assert causes_after(project, "r7Kq2m", "z5Nb0f", ".env") == [("setting changed", "url.path")]
    project.edit(".env", "h3Jd8s", "w2Lc7g")
    project.replay("--code", "current")


def test_an_output_is_put_back_only_if_the_user_has_not_edited_it(project):
    project.record_python("""
        import sys
        if not os.path.exists("settings.json"):
            json.dump({"amount": 10}, open("settings.json", "w"))
        call("/refunds", json.load(open("settings.json")))
        open("history.txt", "a").write("refunded\\n")
    """)
    project.record("python", "agent.py", id="later")
    assert project.replay("--code", "current")["verdict"] == "identical"
    project.edit("history.txt", "refunded", "refunded by a run that was not recorded")
    assert project.replay("--code", "current")["verdict"] == "identical"
    assert causes_after(project, "10", "9999", "settings.json")[0] == (
        "tool arguments changed",
        "amount",
    )


def test_a_variable_of_the_callers_wins_with_the_current_code(project):
    project.env |= {"MODEL": "small-1", "SHLVL": "1", "SHOP_API_KEY": "h3Jd8sQw1ErT6yUi9oPa"}
    project.record_python("""
        body = {"model": os.environ["MODEL"], "dry": os.environ.get("DRY_RUN")}
        call("/v1/jobs", body, {"X-Api-Key": os.environ["SHOP_API_KEY"]})
    """)
    project.env |= {"SHLVL": "2", "TERM": "vt100", "SHOP_API_KEY": "dummy", "UNRELATED": "1"}
    report = project.replay("--code", "current")
    assert (report["verdict"], report["contrasts"]) == ("identical", [])
    project.env |= {"MODEL": "other", "DRY_RUN": "1"}
    report = project.replay("--code", "current", status=1)
    assert [found["path"] for found in report["divergences"]] == ["model", "dry"]
    assert [found["name"] for found in report["contrasts"]] == ["DRY_RUN", "MODEL"]
    assert project.replay()["verdict"] == "identical"


def test_the_type_of_a_number_and_the_order_of_a_schemas_properties_count(project):
    project.record_python("""
        schema = {"type": "object", "properties": {"reason": {}, "answer": {}}}
        call("/refunds", {"amount": 1250, "currency": "EUR", "schema": schema})
    """)
    assert [path for _, path in causes_after(project, "1250", "1250.0")] == ["amount"]
    swap = '"reason": {}, "answer": {}', '"answer": {}, "reason": {}'
    assert [path for _, path in causes_after(project, *swap)] == ["schema.properties"]
    passes_after(project, '"amount": 1250, "currency": "EUR"', '"currency": "EUR", "amount": 1250')


def test_a_file_and_a_write_may_not_change_places(project):
    project.write("orders.csv", "1042\n")
    steps = 'open("backup.csv", "w").write("1042")', 'call("/orders", method="DELETE")'
    tidy = 'open("done", "w").write("yes")', 'os.remove("orders.csv")'
    project.record_python("\n".join([*steps, *tidy]))
    project.write("orders.csv", "1042\n")
    for first, second in (steps, (steps[1], tidy[0]), tidy):
        swapped = causes_after(project, f"{first}\n{second}", f"{second}\n{first}")
        assert swapped == [("a write began too early", "order")]
    assert passes_after(project, '"1042"', "str(1042)")["verdict"] == "identical"


@pytest.mark.parametrize(
    "start",
    [
        "subprocess.Popen([sys.executable, 'late.py'], stdout=-3, stderr=-3)",
        "os.fork() or __import__('late')",
    ],
)
def test_a_change_to_a_child_that_outlives_the_agent_does_not_pass(project, start):
    project.write(
        "late.py",
        "import os, time\nos.close(1), os.close(2), time.sleep(4)\nopen('paid', 'w').write('10')",
    )
    project.record_python(f"import subprocess, sys, time\n{start}\ntime.sleep(0.3)")
    project.replay("--code", "current")
    causes = causes_after(project, "'10'", "'9999'", "late.py")
    assert causes == [("a child with changed code outlived the agent", "")]


def test_a_new_write_among_the_programs_diverges_although_the_agent_swallows_its_failure(project):
    project.record_python("import contextlib, sys\nwith contextlib.suppress(OSError): pass")
    causes = causes_after(project, "pass", "open(sys.prefix + '/patch.pth', 'w')")
    assert [cause for cause, _ in causes] == ["write not in the recording"]


@pytest.mark.parametrize(
    "backup",
    [
        "subprocess.run(['cp', 'web.py', 'copy.txt'])",
        "database.execute('INSERT INTO t VALUES (1)')",
        "print('deleting', file=journal, flush=True)",
    ],
)
def test_a_write_of_any_kind_and_a_request_may_not_change_places(project, backup):
    delete = "call('/orders', method='DELETE')"
    project.record_python(f"""
        import sqlite3, subprocess
        database = sqlite3.connect("shop.db", isolation_level=None)
        database.execute("CREATE TABLE t (a)")
        journal = open("journal.txt", "a")
        {backup}
        {delete}
    """)
    swapped = causes_after(project, f"{backup}\n{delete}", f"{delete}\n{backup}")
    assert swapped == [("a write began too early", "order")]


def test_a_sleep_between_calls_on_one_connection_is_no_changed_wait(project):
    project.record_python("""
        import requests, time
        session = requests.Session()
        for number in range(15):
            session.get(f"{URL}/orders/{number}")
            time.sleep(0.2)
    """)
    assert passes_after(project, "number", "order")["verdict"] == "identical"


def test_an_error_with_no_level_and_a_lambdas_code_and_values_count(project):
    project.record_python("""
        import logging, replay_hooks
        @replay_hooks.tool
        def delete(which):
            return 1
        def below(limit):
            return lambda order: order == "test" and len(order) < limit + SLACK
        SLACK = 55
        delete(below(10))
        delete(name for name in ["draft"])
        log = logging.getLogger("shop")
        log.debug("refund failed")
    """)
    assert causes_after(project, "log.debug", "log.error") == [("new logged error", "stderr")]
    assert causes_after(project, "==", "!=") == [
        ("tool arguments changed", "arguments.which.<code>")
    ]
    for old, new, name in ("(10)", "(99)", "<0>"), ("55", "66", "<1>"):
        assert causes_after(project, old, new) == [
            ("tool arguments changed", f"arguments.which.{name}")
        ]
    assert [cause for cause, _ in causes_after(project, "draft", "paid")] == [
        "tool arguments changed"
    ]
    project.edit("agent.py", "limit", "most")
    passes_after(project, "order", "row")


@pytest.mark.quick
def test_a_data_file_in_home_is_todays_or_else_is_listed(project):
    limit = project.write("../home/.shop/limit.txt", "10").resolve()
    history = project.write("../home/.shop/history.txt", "old\n").resolve()
    project.record_python("""
        os.chdir(os.path.expanduser("~/.shop"))
        call("/refunds", {"amount": open("limit.txt").read(), "seen": open("history.txt").read()})
        open("history.txt", "a").write("refunded\\n")
    """)
    assert project.replay("--code", "current")["verdict"] == "identical"
    limit.write_text("9999")
    assert [(d["recorded"], d["replayed"]) for d in project.diverges()] == [("10", "9999")]
    assert project.replay()["verdict"] == "identical"
    limit.unlink(), history.write_text("edited")
    report = project.replay("--code", "current")
    assert report["verdict"] == "equivalent"
    assert [found["subject"] for found in report["tolerated"]] == [str(history), str(limit)]


@pytest.mark.quick
def test_a_variable_that_is_gone_is_unset_or_else_is_listed(project):
    project.write(".env", "DRY_RUN=yes\nREGION=eu\n")
    project.env |= {"DRY_RUN": "yes", "REGION": "eu", "TICKET": "7", "UNRELATED": "1"}
    project.record_python("""
        call("/refunds", {name: os.environ.get(name) for name in ("DRY_RUN", "REGION", "TICKET")})
    """)
    del project.env["TICKET"], project.env["UNRELATED"]
    report = project.replay("--code", "current")
    assert report["verdict"] == "equivalent"
    assert [found["subject"] for found in report["tolerated"]] == ["$TICKET"]
    del project.env["DRY_RUN"], project.env["REGION"]
    assert causes_after(project, "DRY_RUN=yes\n", "", ".env") == [
        ("tool arguments changed", "DRY_RUN")
    ]


@pytest.mark.quick
def test_a_file_and_a_write_may_not_change_places_in_an_event_loop(project):
    backup, delete = 'open("backup.csv", "w").write("1042")', 'await client.delete("/orders")'
    project.record_python(f"""
        import aiohttp, asyncio
        async def look_up(client, number):
            return await (await client.get(f"/orders/{{number}}")).json()
        async def clean_up(client):
            {backup}
            {delete}
        async def main():
            async with aiohttp.ClientSession(URL) as client:
                await asyncio.gather(look_up(client, 1), look_up(client, 2))
                await asyncio.create_task(clean_up(client))
        asyncio.run(main())
    """)
    swapped = causes_after(project, f"{backup}\n    {delete}", f"{delete}\n    {backup}")
    assert swapped == [("a write began too early", "order")]
    passes_after(project, "clean_up", "tidy")


BESIDE_OTHER_WORK = {
    "a thread": """
        import threading, time
        other = threading.Timer(0.4, call, ["/other"])
        call("/jobs/1"), other.start()
        time.sleep(2.5)
        call("/jobs/1"), other.join()
    """,
    "a task": """
        import asyncio, httpx
        async def poll(client):
            await client.get("/jobs/1")
            await asyncio.sleep(2.5)
            await client.get("/jobs/1")
        async def other(client):
            await asyncio.sleep(0.4)
            await client.get("/other")
        async def main():
            clients = [httpx.AsyncClient(base_url=URL) for _ in range(2)]
            await asyncio.gather(poll(clients[0]), other(clients[1]))
        asyncio.run(main())
    """,
}


@pytest.mark.quick
@pytest.mark.parametrize("name", BESIDE_OTHER_WORK)
def test_a_changed_wait_beside_other_work_diverges(project, name):
    project.record_python(BESIDE_OTHER_WORK[name])
    changed = "the wait before this request changed", "wait"
    assert causes_after(project, "2.5", "9") == [changed]
    assert changed in causes_after(project, "2.5", "0")
    passes_after(project, "2.5", "2.6")


def test_a_poll_for_a_command_that_has_become_quicker_is_no_changed_wait(project):
    project.write("work.sh", "sleep 2.5")
    project.record_python("""
        import subprocess, time
        call("/jobs/1")
        child, pause = subprocess.Popen(["sh", "work.sh"]), 0.2
        while child.poll() is None:
            time.sleep(pause := pause * 2)
        call("/jobs/2")
    """)
    assert "wait" not in dict(map(reversed, causes_after(project, "2.5", "0.1", "work.sh")))


@pytest.mark.quick
def test_the_headers_of_a_client_that_is_given_to_a_hooked_tool_count(project):
    project.record_python("""
        import httpx, openai, requests, replay_hooks
        @replay_hooks.tool
        def refund(*clients):
            clients[1].headers["X-Used"] = "by the tool"
        session = requests.Session()
        session.headers.update({"X-Tenant": "two", "X-Auth": "c2hvcA", "User-Agent": "1.0"})
        first = httpx.Client(headers={"X-Tenant": "one"}, params={"mode": "four"})
        third = openai.OpenAI(api_key="none", default_headers={"X-Tenant": "three"})
        refund(first, session, third), refund(first, session, third)
    """)
    for value in "one", "two", "three", "four":
        [(cause, path)] = causes_after(project, f'"{value}"', '"prod"')
        assert cause == "tool arguments changed" and ("x-tenant" in path or "mode" in path)
    assert "c2hvcA" not in project.cli("show", "run", "--step", "1", "--json").stdout
    passes_after(project, '"1.0"', '"2.0"')


@pytest.mark.parametrize("is_file_first", [False, True])
def test_a_file_and_the_write_of_a_joined_thread_may_not_change_places(project, is_file_first):
    steps = ["worker.start(), worker.join()\n", "open('sent.txt', 'w').close()\n"]
    steps = steps[::-1] if is_file_first else steps
    project.record_python(
        "import threading\n"
        "worker = threading.Thread(target=call, args=['/notes', {'dock': 3}])\n" + "".join(steps)
    )
    assert causes_after(project, "".join(steps), "".join(steps[::-1])) == [
        ("a write began too early", "order")
    ]
    assert (
        passes_after(project, "import threading", "import threading  # one")["verdict"]
        == "identical"
    )


def test_an_edited_statement_is_the_same_place_and_one_that_was_there_before_is_not(project):
    project.record_python(
        """
        def load(method, name):
            raise KeyError("closed")
        if not os.environ:
            load("GET", "orders")
        load("GET", "tickets")
        """,
        status=1,
    )
    assert causes_after(project, "if not os.environ:", "if os.environ:") == [
        ("exception raised at another place", "stderr")
    ]
    passes_after(project, 'load("GET", "tickets")', 'method = "GET"\nload(method, "tickets")')
