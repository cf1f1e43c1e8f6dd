"""`replay debug`: pdb through a real terminal, and debugpy and Node's inspector through a port."""

import json
import shutil
import socket
import time
import urllib.request

import pytest
from websockets.sync.client import connect

from tests.support.debuggers import DapClient, port_of
from tests.support.project import BIN
from tests.support.terminal import Terminal

PROMPT = r"\(Pdb\) "
REFUNDER = """\
import http.client, json, os, random, subprocess, time, uuid

shop = http.client.HTTPConnection(os.environ["URL"].removeprefix("http://"), timeout=1)

def refund(order):
    key = f"{uuid.uuid4()}-{random.random()}"
    shop.request("POST", f"/refund/{order}", json.dumps({"key": key}))
    answer = json.load(shop.getresponse())
    return answer

began = time.monotonic()
answers = [refund(order) for order in (41, 42, 43)]
print("took under a second:", time.monotonic() - began < 1)
subprocess.run(["touch", "done.txt"])
with open("log.txt", "w") as log:
    log.write(json.dumps(answers))
total = answers[0]["amount"]
"""


@pytest.fixture
def refunder(direct, server):
    direct.write("agent.py", REFUNDER)
    direct.record("python", "agent.py", status=1)
    assert len(server.requests) == 3
    server.requests.clear()
    yield direct
    assert server.requests == []


def step_of(project, **fields):
    events = project.show()["events"]
    return next(e["step"] for e in events if all(v in e.get(k, "") for k, v in fields.items()))


def debugging(project, *flags):
    command = BIN / "replay", "debug", "run", "--backend", project.backend, *flags
    return Terminal(command, cwd=project.root, env=project.env)


def value(terminal, expression):
    terminal.answer(PROMPT, f"p 'is', {expression}\n")
    return terminal.expect(r"\('is', (.*)\)\r\n")[1].decode()


@pytest.mark.quick
def test_pdb_stops_at_a_step_with_the_clock_and_goes_back(refunder, backend):
    step = step_of(refunder, url="/refund/42")
    recorded = json.loads(refunder.show(step=step)["events"][0]["request"]["text"])
    with debugging(refunder, "--at", step) as terminal:
        terminal.expect(rf"stopped at step {step} \(http\): POST .*/refund/42")
        terminal.expect(r"agent.py\(7\)refund")
        assert value(terminal, "order, key") == f"42, '{recorded['key']}'"
        before = float(value(terminal, "time.monotonic() - began"))
        time.sleep(1.2)
        assert float(value(terminal, "time.monotonic() - began")) == pytest.approx(before, abs=0.2)
        terminal.answer(PROMPT, "next\n")
        terminal.answer(PROMPT, "next\n")
        assert value(terminal, "answer") == "{'path': '/refund/42'}"
        terminal.answer(PROMPT, "goto 99\n")
        terminal.expect("has no step 99")
        terminal.answer(PROMPT, "steps\n")
        terminal.expect(rf"-> +{step} +POST .*/refund/42 .* agent.py:7")
        terminal.answer(PROMPT, f"goto {step}\n")
        terminal.answer(PROMPT, "back\n")
        assert value(terminal, "order") == "41"
        terminal.answer(PROMPT, "continue\n")
        terminal.expect("took under a second")
        terminal.expect(r"stopped at the crash\s+KeyError: 'amount'\s+> .*agent.py\(17\)")
        assert value(terminal, "len(answers)") == "3"
        terminal.answer(PROMPT, "quit\n")
        assert terminal.wait() == 0
        assert terminal.modes() == terminal.modes_at_start
    assert [path.name for path in (refunder.store / "traces").iterdir()] == ["run"]


def test_pdb_stops_before_output_a_command_and_a_file(refunder):
    printed, ran = step_of(refunder, kind="stdout"), step_of(refunder, kind="command")
    with debugging(refunder, "--at", printed) as terminal:
        terminal.expect(r"agent.py\(13\)")
        terminal.answer(PROMPT, f"goto {ran}\n")
        terminal.expect(r"agent.py\(14\)")
        assert value(terminal, "os.path.exists('done.txt')") == "False"
        terminal.answer(PROMPT, f"goto {step_of(refunder, path='log.txt')}\n")
        terminal.expect(r"agent.py\(15\)")
        assert (
            value(terminal, "os.path.exists('done.txt'), os.path.exists('log.txt')")
            == "True, False"
        )
        assert "403" in value(terminal, "shop.request('GET', '/new') or shop.getresponse().status")
        terminal.answer(PROMPT, "\x04")
        assert terminal.wait() == 0


def test_no_thread_or_program_from_the_prompt_takes_the_agents_answer(direct):
    direct.record_python(
        """
        import concurrent.futures, subprocess
        pool = concurrent.futures.ThreadPoolExecutor(1)
        call("/first")
        print("got", pool.submit(call, "/second").result())
        subprocess.run(["echo", "own program"])
        """
    )
    with debugging(direct, "--at", 1) as terminal:
        terminal.answer(PROMPT, "up\n")
        assert "403" in value(terminal, "str(pool.submit(call, '/second').exception())")
        for start in ("subprocess.run(['sleep', '1'])", "os.system('curl $URL/second')"):
            terminal.answer(PROMPT, f"{start}\n")
            terminal.expect("PermissionError.*`replay shell")
        terminal.answer(PROMPT, "continue\n")
        terminal.expect(r"got [^\n]*/second.*\s+own program")
        assert terminal.wait() == 0


def test_breakpoint_leaves_the_agent_its_input_and_fires_no_timeout(project, server):
    project.record_python(
        """
        import signal, sys, threading
        call("/first")
        timer = threading.Timer(1, print, ["too", "late"])
        timer.start()
        signal.alarm(1)
        pass
        signal.alarm(0)
        timer.cancel()
        print("read", input())
        """,
        stdin="recorded words\n",
    )
    project.edit("agent.py", "pass", "breakpoint()")
    with debugging(project, "--code", "current") as terminal:
        terminal.expect(r"agent.py\(8\)")
        time.sleep(1.5)
        terminal.answer(PROMPT, "continue\n")
        terminal.expect("read recorded words")
        assert terminal.wait() == 0
        assert b"too late" not in terminal.output
    assert len(server.requests) == 1


def test_a_debugger_uses_up_no_draw_and_hides_no_module(direct):
    direct.write("code.py", "own = True")
    direct.record_python(
        """
        import code, random, secrets, tempfile, threading, uuid
        call("/first")
        drawn = [random.random(), uuid.uuid4(), tempfile.mktemp()]
        thread = threading.Thread(target=lambda: drawn.append(secrets.token_hex()))
        thread.start()
        thread.join()
        print(code.own, drawn, sorted(os.environ))
        """
    )
    with debugging(direct, "--at", 1) as terminal:
        terminal.answer(PROMPT, "\x03")
        terminal.expect("type `quit`")
        terminal.answer(PROMPT, "import time, uuid; time.sleep(0.1); uuid.uuid4()\n")
        terminal.answer(PROMPT, "continue\n")
        assert terminal.wait() == 0
    assert direct.stdout_of("run").strip() in terminal.output.decode()
    with direct.start("debug", "run", "--port", 0, "--backend", "local") as process:
        try:
            with DapClient(port_of(process)) as client:
                client.attach()
                assert process.communicate(timeout=60)[0] == direct.stdout_of("run")
        finally:
            process.kill()


CONCURRENT = {
    "threads": """\
        import concurrent.futures, httpx, os
        def look_up(order):
            answer = httpx.post(f"{os.environ['TLS_URL']}/order/{order}", json={}).json()
            return answer
        list(concurrent.futures.ThreadPoolExecutor(3).map(look_up, range(3)))
        """,
    "asyncio": """\
        import asyncio, httpx, os
        async def look_up(client, order):
            answer = (await client.post(f"{os.environ['TLS_URL']}/order/{order}", json={})).json()
            return answer
        async def main():
            async with httpx.AsyncClient() as client:
                await asyncio.gather(*(look_up(client, order) for order in range(3)))
        asyncio.run(main())
        """,
}


@pytest.mark.parametrize("kind", CONCURRENT)
def test_pdb_stops_in_the_thread_or_task_that_makes_the_step(project, server, kind):
    project.write("agent.py", CONCURRENT[kind])
    project.record("python", "agent.py")
    assert [event["where"] for event in project.events("http")] == ["agent.py:3"] * 3
    with debugging(project, "--at", step_of(project, url="/order/1")) as terminal:
        terminal.expect(r"agent.py\(3\)look_up")
        assert value(terminal, "order") == "1"
        terminal.answer(PROMPT, "next\n")
        assert value(terminal, "answer") == "{'path': '/order/1'}"
        terminal.answer(PROMPT, "continue\n")
        assert terminal.wait() == 0
    assert len(server.requests) == 3


def test_pdb_stops_at_a_refused_connection(project):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        project.record_python(
            f"""
            import socket
            for attempt in range(3):
                socket.socket().connect_ex({unused.getsockname()})
            """
        )
    second = project.events("connection")[1]
    assert second["where"] == "agent.py:5"
    with debugging(project, "--at", second["step"]) as terminal:
        assert value(terminal, "attempt") == "1"
        terminal.answer(PROMPT, "quit\n")
        assert terminal.wait() == 0


THREAD_FAILS = """\
import json, sys, threading
def work(order):
    json.loads(order)
for target in (sys.exit, work):
    thread = threading.Thread(target=target, args=["no JSON"]); thread.start(); thread.join()
print("went on")
"""


def test_pdb_stops_at_an_exception_that_ends_a_thread(project):
    project.write("agent.py", THREAD_FAILS)
    project.record("python", "agent.py")
    with debugging(project) as terminal:
        terminal.expect(r"ends a thread\s+JSONDecodeError: .*\s+> .*agent.py\(3\)work")
        assert value(terminal, "order") == "'no JSON'"
        terminal.answer(PROMPT, "continue\n")
        terminal.expect("went on")
        assert terminal.wait() == 0


def test_a_dap_client_attaches_over_loopback(refunder, backend):
    flags = "--at", step_of(refunder, url="/refund/42"), "--port", 0, "--backend", backend
    with refunder.start("debug", "run", *flags) as process:
        try:
            port = port_of(process)
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.2", port))
            with DapClient(port) as client:
                client.attach({refunder.root / "agent.py": [14]})
                thread, frame = client.stopped()
                assert (frame["name"], frame["line"]) == ("refund", 7)
                assert client.value(frame, "order") == "42"
                before = float(client.value(frame, "time.monotonic()"))
                time.sleep(1.2)
                assert float(client.value(frame, "time.monotonic()")) < before + 0.2
                client.ask("next", threadId=thread)
                assert client.stopped()[1]["line"] == 8
                client.ask("continue", threadId=thread)
                _, frame = client.stopped()
                assert (frame["line"], client.value(frame, "len(answers)")) == (14, "3")
                client.ask("continue", threadId=thread)
                assert client.stopped()[1]["line"] == 17
                client.ask("continue", threadId=thread)
                _, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 0, errors
    assert "KeyError" in errors


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_nodes_inspector_is_reached_and_stops_the_clock(direct, server):
    direct.write(
        "agent.js",
        """
        const timer = setTimeout(() => console.log("too late"), 1000);
        fetch(process.env.URL + "/order").then((response) => response.json()).then((order) => {
          debugger;
          setTimeout(() => clearTimeout(timer), 5);
          setTimeout(() => console.log("done", process.env.NODE_OPTIONS), 60000 * !!process.debugged);
        });
        """,
    )
    direct.record("node", "agent.js")
    assert "--port 9229" in direct.cli("debug", "run", status=2).stderr
    with direct.start("debug", "run", "--port", 0, "--backend", "local") as process:
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"http://127.0.0.1:{port_of(process)}/json/list", timeout=60
            ) as listing:
                url = json.load(listing)[0]["webSocketDebuggerUrl"]
            with connect(url, proxy=None, max_size=None) as inspector:

                def until(key, wanted):
                    messages = iter(lambda: json.loads(inspector.recv(60)), None)
                    return next(message for message in messages if message.get(key) == wanted)

                def ask(method, **params):
                    inspector.send(json.dumps({"id": 1, "method": method, "params": params}))
                    return until("id", 1)["result"]

                ask("Runtime.enable")
                ask("Debugger.enable")
                ask("Runtime.runIfWaitingForDebugger")
                frame = until("method", "Debugger.paused")["params"]["callFrames"][0]["callFrameId"]
                expression = "process.debugged = order.path"
                found = ask(
                    "Debugger.evaluateOnCallFrame", callFrameId=frame, expression=expression
                )
                assert found["result"]["value"] == "/order"
                time.sleep(1.2)
                ask("Debugger.resume")
                output, _ = process.communicate(timeout=50)
        finally:
            process.kill()
    assert (process.returncode, output, len(server.requests)) == (0, "done undefined\n", 1)


def test_what_cannot_be_debugged_says_what_works(project):
    project.record("sh", "-c", "read line; echo $line", stdin="hello\n")
    assert "has no step 9. Try step 2" in project.cli("debug", "run", "--at", 9, status=2).stderr
    assert (
        "at step 1 (stdin): hello. Try step 2"
        in project.cli("debug", "run", "--at", 1, status=2).stderr
    )
    assert "needs a terminal. Without one, `--port" in project.cli("debug", "run", status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = project.cli("debug", "run", "--port", taken.getsockname()[1], status=2)
    assert "`--port 0`" in refused.stderr
    with debugging(project) as terminal:
        terminal.expect("ran no Python.*`replay shell run --at STEP`")
        assert terminal.wait() == 2


def test_a_saved_baseline_is_debugged_as_edited_code(direct):
    direct.record_python('call("/first")\nopen("out.txt", "w").close()')
    written = step_of(direct, path="out.txt")
    direct.cli("save", "run")
    shutil.rmtree(direct.store)
    direct.edit("agent.py", 'call("/first")', 'call("/first")\nos.system("curl -s $URL/new")')
    with debugging(direct, "--at", written) as terminal:
        terminal.expect("left the recording: GET .*/new fits no recorded step")
        terminal.expect(rf'stopped at step {written} [\s\S]*-> open\("out.txt"')
        terminal.answer(PROMPT, "quit\n")
        assert terminal.wait() == 0


def test_pdb_stops_in_the_task_that_broke_its_group(project):
    project.write(
        "agent.py",
        """\
        import asyncio
        async def refund(order):
            raise KeyError(order)
        async def main():
            async with asyncio.TaskGroup() as group:
                group.create_task(refund(42))
        asyncio.run(main())
        """,
    )
    project.record("python", "agent.py", status=1)
    assert project.events("exit")[0]["where"] == "agent.py:3"
    with debugging(project) as terminal:
        terminal.expect(r"KeyError: 42\s+> .*agent.py\(3\)refund")
        assert value(terminal, "order") == "42"
        terminal.answer(PROMPT, "quit\n")
        assert terminal.wait() == 0


def test_pdb_stops_at_the_line_that_started_a_librarys_loop(direct):
    direct.write(
        "agent.py",
        """\
        import asyncio, httpx, os
        client, order = httpx.AsyncClient(), 42
        answer = asyncio.run(client.get(os.environ["URL"]))
        print(answer.status_code)
        """,
    )
    direct.record("python", "agent.py")
    with debugging(direct, "--at", step_of(direct, kind="http")) as terminal:
        terminal.expect(r"> \S*agent.py\(3\)")
        assert value(terminal, "order") == "42"
        terminal.answer(PROMPT, "down\n")
        terminal.expect(r"> \S*asyncio/runners.py")
        terminal.answer(PROMPT, "up\n")
        terminal.answer(PROMPT, "next\n")
        assert value(terminal, "answer.status_code") == "200"
        terminal.answer(PROMPT, "continue\n")
        assert terminal.wait() == 0


def test_an_installed_agent_is_stopped_in_its_code_and_not_in_the_debuggers(project):
    project.record("python", "-c", "import subprocess; subprocess.run(['true'])")
    with debugging(project, "--at", step_of(project, kind="command")) as terminal:
        assert terminal.expect(r"\n> (\S+)\(\d+\)")[1].endswith(b"/subprocess.py")
        assert value(terminal, "args") == "['true']"
        terminal.answer(PROMPT, "continue\n")
        assert terminal.wait() == 0
