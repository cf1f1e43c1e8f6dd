"""An engine that shares neither files nor sockets with the runner."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import docker
import pytest

from tests.support import machine
from tests.support.engine_relay import EngineRelay
from tests.support.gateway import eventually
from tests.support.project import Project
from tests.support.remote import RemoteProject, reached_through, unseen

REPOSITORY = Path(__file__).parents[2]
AGENT = """
    import os, sys
    print(call(os.environ["TLS_URL"] + "/orders/1"), os.listdir(".replay"), open("data/in").read())
    assert not os.path.exists("report.txt")
    open("report.txt", "w").write(sys.argv[-1])
    open("notes.txt", "a").write("b")
    os.remove("old.txt")
    os.mkdir("locked"), open("locked/in", "w").write("x"), os.chmod("locked", 0o500)
    open("sealed", "w").close(), os.chmod("sealed", 0)
    # more
"""
WAITING = """
import time
open("early.txt", "w").write("x")
print("up")
while True:
    open(f"busy{time.time()}", "w").close()
    time.sleep(0.01)
"""
REFUNDING = """
    import http.client, time, uuid
    order = call("/orders/7")
    open("seen.txt", "a").write(str(order))
    for attempt in range(2 * order["damaged"]):
        try:
            call("/refunds", {"order": 7}, {"Idempotency-Key": str(uuid.uuid4())})
            break
        except (OSError, ValueError, http.client.HTTPException):
            time.sleep(5)
"""
WITH_A_LIMIT_OF_1_MB = """import runpy, sys
from replay_runner.base import limits
limits.WRITTEN_BYTES = 1 << 20
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")"""
# What macOS lacks. The standard library has chosen its own ways by now.
NOT_LINUX = """
import os, resource, socket, sys
if "replay_runner.proxy" not in " ".join(sys.orig_argv):
    import asyncio, ctypes, ssl, subprocess, sysconfig, urllib.request, uuid, zoneinfo
    sys.platform = "darwin"
    del os.O_PATH, os.pidfd_open, os.pipe2, os.memfd_create, resource.prlimit
    del socket.SOCK_SEQPACKET, socket.SO_PEERCRED, socket.MSG_NOSIGNAL
"""


@pytest.fixture
def relay(docker_engine):
    with contextlib.closing(EngineRelay()) as running:
        yield running


@pytest.fixture
def project(tmp_path, server, relay):
    return RemoteProject(tmp_path, server.environment | reached_through(relay))


@pytest.fixture
def engine(docker_engine):
    with contextlib.closing(docker.from_env()) as client:
        yield client.api


def lay_out(project):
    project.configure('mounts = ["data"]')
    for name, text in {"notes.txt": "a", "old.txt": "", "data/in": "given"}.items():
        project.write(name, text)
    for name in ("report.txt", "sealed"):
        (project.root / name).unlink(missing_ok=True)
    with contextlib.suppress(FileNotFoundError):
        (project.root / "locked").chmod(0o700)
        shutil.rmtree(project.root / "locked")


def test_the_sandbox_conforms(relay, tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    command += ["-k", "not a_disk_inside"]  # that needs root, and here only copies are mounted
    done = subprocess.run(
        unseen(tmp_path, [*command, "tests/runner/sandbox/test_conformance.py"], REPOSITORY),
        env=os.environ | reached_through(relay) | {"REPLAY_TESTS_REMOTE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr


def test_a_recordings_writes_land_and_a_replays_do_not(project, server, tmp_path):
    """With a runner that has none of Linux's own calls."""
    project.env["PYTHONPATH"] = str(project.write("../site/sitecustomize.py", NOT_LINUX).parent)
    lay_out(project)
    said = project.record_python(AGENT)
    assert said.stdout.endswith(" [] given\n") and "on the docker backend" in said.stderr
    assert (project.root / "report.txt").read_text() == "agent.py"
    assert (project.root / "notes.txt").read_text() == "ab"
    assert not (project.root / "old.txt").exists()
    assert {(e["path"], e["change"]) for e in project.events("file")} == {
        ("report.txt", "created"), ("notes.txt", "changed"), ("old.txt", "deleted"),
        ("locked", "created"), ("locked/in", "created"), ("sealed", "created"),
    }  # fmt: skip
    server.connections.clear()
    assert project.replay()["verdict"] == "identical"

    project.edit("agent.py", "# more", 'open("notes.txt", "w").write("zz"); call("/refunds", {})')
    report = project.replay("--code", "current", status=1)
    effects = {effect["subject"] for effect in report["effects"]}
    assert f"POST {server.url}/refunds" in effects
    assert any("notes.txt" in divergence["subject"] for divergence in report["divergences"])
    assert (server.connections, (project.root / "notes.txt").read_text()) == ([], "ab")
    assert os.listdir(project.temporary) == os.listdir(tmp_path / "unseen") == []


def test_a_sweep_resets_the_workspace_between_traces(project):
    project.add_agent("web.py")
    project.write("agent.py", "from web import *\n" + AGENT.replace("\n    ", "\n"))
    for name in ("one", "two"):
        lay_out(project)
        project.record("python", "agent.py", name, id=name)
    project.edit("agent.py", "# more", "os.mkfifo('pipe')")
    results = json.loads(project.cli("sweep", "--jobs", 1, "--json").stdout)["results"]
    assert [result["verdict"] for result in results] == ["identical"] * 2

    project.edit("agent.py", ".write(sys.argv[-1])", ".write('one')")
    results = json.loads(project.cli("sweep", "--jobs", 2, "--json", status=1).stdout)["results"]
    verdicts = {result["trace_id"]: result["verdict"] for result in results}
    assert verdicts == {"one": "identical", "two": "diverged"}
    assert os.listdir(project.temporary) == []


def test_forks_and_faults(project, server):
    server.routes["/orders/7"] = lambda _: {"damaged": True}
    project.record_python(REFUNDING)
    server.connections.clear()
    done = project.cli(
        "fork", "run", "--at", 1, "--result", '{"damaged": false}', "--json", status=1
    )
    found = {(d["kind"], d["subject"]) for d in json.loads(done.stdout)["divergences"]}
    assert found == {("missing", f"POST {server.url}/refunds"), ("changed", "seen.txt")}

    flags = "--at", 2, "--fault", 429, "--fault", "timeout", "--json"
    results = json.loads(project.cli("faults", "run", *flags, status=1).stdout)["results"]
    assert [finding["outcome"] for finding in results] == ["recovered", "repeated a write"]
    assert server.connections == os.listdir(project.temporary) == []
    assert (project.root / "seen.txt").read_text() == "{'damaged': True}"


def test_a_live_fork_reaches_the_model_and_nothing_else(project, server):
    answers = ["refund", "wait"]
    server.routes["/v1/chat/completions"] = lambda _: {
        "choices": [{"message": {"content": answers.pop()}, "finish_reason": "stop"}]
    }
    project.record_python("""
        asked = {"model": "m", "messages": [{"role": "user", "content": "Well?"}]}
        call("/" + call("/v1/chat/completions", asked)["choices"][0]["message"]["content"], {})
    """)
    server.requests.clear()
    done = project.cli("fork", "run", "--at", 1, "--live", "model", "--json", status=1)
    assert f"POST {server.url}/refund" in {e["subject"] for e in json.loads(done.stdout)["effects"]}
    assert [request.path for request in server.requests] == ["/v1/chat/completions"]


def test_a_replay_cannot_fill_the_engines_disk_or_ours(project):
    lowered = sys.executable, "-c", WITH_A_LIMIT_OF_1_MB
    project.record_python("import time; time.sleep(0.5); open('a', 'wb').write(bytes(500_000))")
    for excess, words in (
        ("open('a', 'wb').write(bytes(3 << 20)); time.sleep(60)", "copy of the workspace is past"),
        ("open('a', 'wb').truncate(3 << 20)", "files that the replay changed are past"),
    ):
        project.write("agent.py", f"import time; {excess}")
        flags = "--code", "current", "--pace"
        assert words in project.cli("run", "run", *flags, wrapper=lowered, status=2).stderr
    assert os.listdir(project.temporary) == []


@contextlib.contextmanager
def waiting_agent(project, engine):
    """Yields its runner, and then expects that the runner's death leaves nothing."""
    project.write("agent.py", WAITING)
    with project.start("record", "--", "python", "agent.py") as runner:
        try:
            assert runner.stdout.readline() == "up\n"
            containers = machine.containers_of(runner.pid)
            (volume,) = [
                m["Name"] for c in containers for m in c["Mounts"] if m["Type"] == "volume"
            ]
            assert len(containers) == 2
            for container in containers:
                settings = engine.inspect_container(container)["HostConfig"]
                assert (settings["NetworkMode"], settings["CapDrop"]) == ("none", ["ALL"])
            yield runner
        finally:
            runner.kill()
    eventually(lambda: not machine.containers_of(runner.pid))
    eventually(lambda: not engine.volumes({"name": volume})["Volumes"])
    eventually(lambda: not machine.processes_with(f"{project.root.parents[1]}/unseen"))
    assert os.listdir(project.temporary) == []


def test_a_killed_runner_leaves_nothing(project, engine):
    with waiting_agent(project, engine) as runner:
        runner.kill()
    assert project.show("last")["complete"] is False


def test_an_engine_that_goes_out_of_reach_is_named_and_cleans_up_by_itself(project, engine, relay):
    with waiting_agent(project, engine) as runner:
        relay.close()
        assert runner.wait(60) == 3
        assert "its engine went away" in runner.stderr.read()


def test_with_no_image_auto_is_local_and_docker_names_the_remedy(project):
    project.write("replay.toml", "")
    project.record("true")
    assert "on the local backend" in project.cli("run", "run").stderr
    assert "Run `replay init`" in project.cli("run", "run", "--backend", "docker", status=2).stderr


def test_a_user_id_that_the_engine_cannot_give_is_not_asked_of_it(project):
    wrapper = "unshare", "--map-user=3000000000", "--map-group=1"
    script = "import os; open('who', 'w').write(str(os.getuid()))"
    project.record("python", "-c", script, wrapper=wrapper)
    assert (project.root / "who").read_text() == "65534"


def test_the_doctor_names_the_mode_and_proves_it(project):
    checks = json.loads(project.cli("doctor", "--json").stdout)["checks"]
    assert {check["status"] for check in checks} == {"ok"}
    assert "shares no files" in checks[2]["detail"]


def test_a_mocked_servers_files_appear_in_a_replay(project):
    project.add_agent("mcp/plain_server.py")
    project.add_agent("mcp/plain_client.py")
    project.edit("plain_client.py", ", env={}", "")  # this image's Python needs its variables
    agent = "from plain_client import *\nClient().start().call('screenshot')\nprint(open('log.txt').read())"
    assert project.record_python(agent).stdout == "3,\n"
    assert project.replay()["verdict"] == "identical"


def test_a_contract_sees_a_new_write(project, server, tmp_path):
    project.env |= {"SHOP_URL": server.url, "SHOP_TOKEN": "shop-token-5f2c91d7e3"}
    server.default = lambda request: {"total": 49}
    command = "python", project.add_agent("mcp/breakable_server.py").name
    local = Project(tmp_path / "local/project", "local", project.env)
    local.add_agent("mcp/calling_agent.py")
    local.add_agent("mcp/breakable_server.py")
    local.record(
        "python", "calling_agent.py", "handshake", '[["look_up", {"order": 42}]]', *command
    )
    local.cli("contract", "make", "run", "-o", project.root / "made.json")
    said = project.cli("contract", "check", "made.json", "--", *command, "writes-file", status=1)
    assert "a write by a read-only tool (`file seen.txt`)" in said.stdout
