"""Untidy servers and clients, and children that are no servers."""

import shutil

import pytest

from tests.support import machine


@pytest.fixture
def record(project):
    def record(source, **options):
        for name in ("plain_client.py", "plain_server.py"):
            project.add_agent(f"mcp/{name}")
        project.write("agent.py", source)
        path = project.root / "agent.py"
        path.write_text("from plain_client import *\n" + path.read_text())
        done = project.record("python", "agent.py", **options)
        (project.root / "plain_server.py").unlink()
        return done.stdout.splitlines()

    return record


@pytest.mark.quick
def test_stray_output_is_passed_through_kept_and_flagged(project, record):
    said = record("""
        client = Client("--banner")
        print(client.process.stdout.readline().strip())
        print(client.start().call("glued"))
    """)
    assert said == ["Starting up...", r"stray: '\n'", "stray: 'debug: {working}'", "{'ok': True}"]
    stray = [
        event["mcp"]["stray_output"]
        for event in project.events("mcp")
        if "stray_output" in event["mcp"]
    ]
    assert stray == [["Starting up...", ""], ["debug: {working}"]]
    assert "[not JSON-RPC on stdout]" in project.cli("show", "run").stdout
    project.edit("agent.py", '"--banner"', '"--banner", ids="abc"')
    assert project.replay("--code", "current")["verdict"] == "identical"


def test_live_ids_are_echoed_with_their_type_and_trace_context_is_ignored(project, record):
    record("""
        client = Client(ids=[0, 1]).start()
        print(client.call("count", _meta={"traceparent": "00-aa"})["calls"])
    """)
    project.edit("agent.py", "[0, 1]", '["0", 7]')
    project.edit("agent.py", "00-aa", "00-bb")
    assert project.replay("--code", "current")["verdict"] == "identical"


def test_two_sessions_stay_apart(project, record):
    said = record("""
        from concurrent.futures import ThreadPoolExecutor
        clients = [Client(), Client()]
        def talk(client):
            client.start()
            return {client.call("whoami")["pid"] for _ in range(5)}
        first, second = ThreadPoolExecutor().map(talk, clients)
        print(len(first), len(second), first != second, first)
    """)
    assert said[0].startswith("1 1 True")
    for _ in range(2):
        assert project.replay("--code", "current")["divergences"] == []


def test_servers_keep_their_places_when_the_second_is_spoken_to_first(project, record):
    record("""
        first, second = Client(), Client()
        print([client.start().call("whoami")["pid"] for client in (second, first)])
    """)
    assert project.replay()["divergences"] == []


def test_the_mock_waits_for_the_clients_answer_to_its_own_request(project, record):
    said = record("""
        import select
        client = Client().start()
        asked = client.call("sample")
        print(asked["id"], asked["method"], select.select([client.process.stdout], [], [], 0.3)[0])
        client.send(id=asked["id"], result="yes")
        print(client.receive())
    """)
    assert said == [
        "1 sampling/createMessage []",
        "{'jsonrpc': '2.0', 'id': 1, 'result': {'heard': 'yes'}}",
    ]
    assert project.replay("--code", "current")["verdict"] == "identical"
    project.edit("agent.py", '"yes"', '"no"')
    assert [d["path"] for d in project.diverges()] == ["result"]


def test_a_result_of_five_megabytes_is_whole(project, record):
    said = record("""
        import hashlib
        text = Client().start().call("large")["text"]
        print(len(text), hashlib.sha256(text.encode()).hexdigest())
    """)
    assert said[0].startswith("5000000 ")
    assert project.replay("--code", "current")["verdict"] == "identical"


def test_discovery_gets_a_prompt_error_and_the_pipe_stays_open(project, record):
    record("""
        client = Client()
        # probe
        print(client.start().call("count")["calls"])
    """)
    project.edit("agent.py", "# probe", "assert client.ask('server/discover')['code'] == -32601")
    report = project.replay("--code", "current", status=1)
    assert report["outcome"] == "exit status 0"
    assert [d["subject"] for d in report["divergences"]] == [
        "STDIO mcp://plain_server/server/discover"
    ]


def test_a_server_that_ignores_sigterm_is_flushed_and_ended(project, record, backend, tmp_path):
    said = record("""
        import time
        client = Client("--stubborn").start()
        print(client.call("count")["calls"])
        client.process.stdin.close()
        time.sleep(0.3)
        client.process.terminate()
    """)
    assert said == ["3"]
    assert not machine.processes_with("--stubborn")
    assert project.show()["complete"]
    assert project.replay("--code", "current")["verdict"] == "identical"


def test_a_crash_is_replayed_and_so_is_a_client_that_closes_early(project, record):
    said = record("""
        print(Client().start().call("crash"))
        client = Client()
        client.send(id=1, method="tools/call", params={"name": "count"})
        client.process.stdin.close()
        print(client.receive()["result"]["calls"], client.receive(), client.process.wait())
    """)
    assert said == ["None", "1 None 0"]
    assert project.replay("--code", "current")["verdict"] == "identical"


def test_a_servers_files_are_there_at_the_right_step(project, record):
    said = record("""
        import os
        client = Client().start()
        for _ in range(2):
            path = client.call("screenshot")["path"]
            print(open(path, "rb").read(), open("log.txt").read())
            os.remove(path)
    """)
    assert said == [r"b'\x03\xff' 3,", r"b'\x04\xff' 3,4,"]
    report = project.replay("--code", "current")
    assert (report["verdict"], {e["kind"] for e in report["effects"]}) == ("identical", {"tool"})
    project.cli("accept", "last", "--id", "accepted")
    assert project.replay(id="accepted")["verdict"] == "identical"


def test_replay_toml_names_or_excludes_a_server(project, record):
    project.write("replay.toml", """
        [[tools.mcp]]
        command = "--banner"
        name = "greeter"
        [[tools.mcp]]
        command = "plain_server.py"
        exclude = true
    """)  # fmt: skip
    record("""
        for client in Client("--banner"), Client():
            print(client.start().call("count")["calls"])
    """)
    assert {event["mcp"]["server"] for event in project.events("mcp")} == {"greeter"}
    # The excluded one ends about when the agent does, and either may be first.
    assert {each["path"] for each in project.replay()["tolerated"]} <= {"command.status"}
    # It really runs, and its script is gone.
    assert "exit" in {divergence["path"] for divergence in project.diverges()}


def test_a_changed_command_is_a_divergence_and_is_still_mocked(project, record):
    record("print(Client().start().call('count')['calls'])")
    project.add_agent("mcp/plain_server.py")
    project.edit("agent.py", "Client()", "Client('--verbose')")
    project.edit("plain_client.py", "env={}", "env={'MODE': 'live'}")
    assert [(d["cause"], d["path"]) for d in project.diverges()] == [
        ("server command changed", "command[2]"),
        ("server command changed", "environment.MODE"),
    ]


def test_other_children_are_left_as_they_are(project, record):
    said = record(r"""
        import os
        def run(script, data):
            done = subprocess.run(script, shell=True, input=data, stdout=-1, stderr=subprocess.STDOUT)
            return done.returncode, done.stdout
        big = os.urandom(8 << 20)
        print(run("cat", big) == (0, big))
        print(run("echo out; echo err >&2; echo x > made; exit 3", b""))
        print(run("yes | head -1; cat | while read n; do env echo $n; done | cat", b"1\n2\n"))
        try:
            subprocess.run(["no-such-program"], input=b"", stdout=subprocess.PIPE)
        except FileNotFoundError:
            print("not found")
    """)
    assert said == ["True", r"(3, b'out\nerr\n')", r"(0, b'y\n1\n2\n')", "not found"]
    assert [(e["path"], e["written_by"]) for e in project.events("file")] == [("made", "")]
    assert project.replay("--code", "current")["verdict"] == "identical"


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_a_node_client_finds_its_server_on_path(project, backend):
    project.add_agent("mcp/plain_server.py")
    project.write("agent.mjs", """
        import {spawn} from "node:child_process";
        const server = spawn("python", ["plain_server.py"]);
        server.stdin.write(JSON.stringify({jsonrpc: "2.0", id: 1, method: "tools/call", params: {}}) + "\\n");
        server.stdout.once("data", line => {
            console.log(JSON.parse(line).result.calls);
            server.stdin.end();
        });
    """)  # fmt: skip
    assert project.record("node", "agent.mjs").stdout == "1\n"
    (project.root / "plain_server.py").unlink()
    assert project.replay("--code", "current")["verdict"] == "identical"


def test_a_mock_takes_as_long_to_exit_as_its_server(project, backend):
    project.write(
        "slow_server.py",
        """
        import sys, time
        for line in sys.stdin:
            print('{"jsonrpc": "2.0", "id": 1, "result": {"tools": []}}', flush=True)
        time.sleep(3)
        """,
    )
    done = project.record_python("""
        import subprocess, time
        server = subprocess.Popen(["python", "slow_server.py"], stdin=-1, stdout=-1, bufsize=0)
        server.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}\\n')
        server.stdout.readline()
        closed_at = time.monotonic()
        server.stdin.close()
        print(server.wait(), time.monotonic() - closed_at > 2)
    """)
    assert done.stdout == "0 True\n"
    assert project.replay()["verdict"] == "identical"
