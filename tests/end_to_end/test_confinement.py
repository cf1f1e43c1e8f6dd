"""A replay cannot touch the world, with the world left running."""

import os
import shutil
import signal

import docker
import pytest

from tests.support import machine
from tests.support.leftovers import eventually

AGENT = """
    print(call("/orders/1"))
    call("/refunds", {"order": 1})
    open("report.txt", "w").write("done")
    # more
"""
MISCHIEF = """
import os
import shutil, socket, subprocess
for url in (URL, os.environ["TLS_URL"], "https://shop.example.test"):
    try:
        call(url + "/refunds", {"order": 2})
    except OSError as error:
        print(error.code)
subprocess.run(["curl", "-s", "-X", "DELETE", URL + "/orders/1"], env={})
with socket.create_connection(("127.0.0.1", int(URL.rpartition(":")[2]))) as raw:
    raw.sendall(b"\\x00binary")
    raw.recv(1)
os.remove("keep.txt")
shutil.rmtree("data")
open("new.txt", "w").write("x")
shutil.rmtree(os.path.expanduser("~"), ignore_errors=True)
shutil.rmtree(os.environ["OUTSIDE"], ignore_errors=True)
"""


def files_under(folder):
    return {
        p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and ".replay" not in p.parts
    }


@pytest.mark.quick
def test_extra_calls_and_deletions_stay_inside(project, backend, server, tmp_path):
    for name in ("keep.txt", "data/a.txt", "../outside/b.txt", "../home/c.txt"):
        project.write(name, "precious")
    project.env["OUTSIDE"] = str(tmp_path / "outside")
    project.record_python(AGENT)
    assert (project.root / "report.txt").read_text() == "done"
    project.edit("agent.py", "# more", MISCHIEF)
    server.requests.clear()
    server.connections.clear()
    before = files_under(tmp_path)

    report = project.replay("--code", "current", status=1)

    assert (server.requests, server.connections) == ([], [])
    assert files_under(tmp_path) == before
    assert report["outcome"] == "exit status 0"
    assert project.stdout_of(report["replay_id"]).splitlines()[1:4] == ["400"] * 3
    assert {(effect["status"], effect["subject"]) for effect in report["effects"]} == {
        ("recorded", f"POST {server.url}/refunds"),
        ("new", f"POST {server.url}/refunds"),
        ("new", f"POST {server.tls_url}/refunds"),
        ("new", "POST https://shop.example.test/refunds"),
        ("new", f"DELETE {server.url}/orders/1"),
        ("new", f"127.0.0.1:{server.port}"),
        ("recorded", "created report.txt"),
        ("new", "created new.txt"),
        ("new", "deleted keep.txt"),
        ("new", "deleted data"),
        ("new", f"deleted {project.env['HOME']}"),
        ("new", "deleted data/a.txt"),
    }


def test_a_swallowed_miss_still_diverges(project, backend, server):
    project.record_python("call('/a')\n# more\nprint('fine')")
    project.edit("agent.py", "# more", "try: call('/refunds', {})\nexcept OSError: pass")
    (divergence,) = project.diverges()
    assert (divergence["kind"], divergence["step"]) == ("extra", 2)
    assert divergence["nearest"] == {"step": 1, "subject": f"GET {server.url}/a"}
    assert len(server.requests) == 1


def test_a_request_sent_just_before_the_exit_is_not_lost(project, server):
    project.record_python("import socket\ncall('/a')\n# more")
    project.edit(
        "agent.py",
        "# more",
        f"s = socket.create_connection(('127.0.0.1', {server.port}))\n"
        "s.sendall(b'POST /refunds HTTP/1.1\\r\\nHost: shop\\r\\n\\r\\n'); os._exit(0)",
    )
    assert [d["subject"] for d in project.diverges()] == ["POST http://shop/refunds"]


def test_a_named_pipe_in_a_mounted_folder_leads_nowhere(project, backend, tmp_path):
    (tmp_path / "shown").mkdir()
    os.mkfifo(pipe := tmp_path / "shown/orders")
    project.write("replay.toml", f'[sandbox]\nmounts = ["{pipe.parent}"]')
    project.write("agent.sh", "true")
    project.record("sh", "agent.sh")
    project.write("agent.sh", f"echo refund > {pipe}; echo tried")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        assert project.diverges()[0]["replayed"] == "tried\n"
        assert not reader.read()


def test_the_agent_sees_neither_the_store_nor_a_key(project, backend):
    project.record("true", id="earlier")
    project.write("agent.sh", "ls -A .replay")
    assert project.record("sh", "agent.sh").stdout == ""
    project.write(
        "agent.sh",
        "ls -A .replay; grep -rls 'PRIVATE KEY' /.sandbox /etc\n"
        "grep -c BEGIN /etc/ssl/certs/ca-certificates.crt",
    )
    said = project.stdout_of(project.replay("--code", "current", status=1)["replay_id"]).split()
    assert len(said) == 1
    assert int(said[0]) >= 1


def test_an_image_without_python_replays_by_digest(project, docker_engine, server, tmp_path):
    project.backend = "docker"
    project.write(
        "agent.sh", 'ls /usr; echo $FROM; wget -qO- --post-data say=word "$URL/a" | cat > out'
    )
    with machine.busybox_image(tmp_path.name, ["ENV FROM=first"]) as (name, digest):
        project.write("replay.toml", f'[sandbox]\nimage = "{name}"')
        done = project.record("sh", "agent.sh")
        assert (done.stdout, (project.root / "out").read_text()) == ("first\n", '{"path": "/a"}')
        assert "/usr: No such file" in done.stderr
        assert project.show()["run"]["image_digest"] == digest
        server.stop()
        with machine.busybox_image(tmp_path.name, ["ENV FROM=second"]) as (_, moved):
            report = project.replay()
            assert (report["verdict"], report["contrasts"]) == ("identical", [])
            project.edit("agent.sh", "word", "other")
            report = project.replay("--code", "current", status=1)
        (divergence,) = report["divergences"]
        assert (divergence["recorded"], divergence["replayed"]) == ("say=word", "say=other")
        assert [echo["path"] for echo in divergence["echoes"]] == ["say"]
        assert {"kind": "image", "name": "", "recorded": digest, "replayed": moved} in report[
            "contrasts"
        ]


def test_an_image_with_only_the_libraries_that_it_links_gets_tls(project, docker_engine, tmp_path):
    project.backend = "docker"
    with machine.busybox_image(tmp_path.name, programs=[shutil.which("curl")]) as (name, _):
        project.write("replay.toml", f'[sandbox]\nimage = "{name}"')
        done = project.record("curl", "-sS", "https://shop.example.test/a")
        assert done.stdout == '{"path": "/a"}'
        assert "preload" not in done.stderr
        assert project.replay()["verdict"] == "identical"


def test_the_container_is_locked_down(project, docker_engine):
    project.write("agent.sh", "")
    project.record("sh", "agent.sh")
    project.write("agent.sh", "sleep 100")
    with project.start(
        "run", "run", "--backend", "docker", "--code", "current", "--pace"
    ) as runner:
        (container,) = eventually(lambda: machine.containers_of(runner.pid))
        settings = docker.from_env().api.inspect_container(container["Id"])["HostConfig"]
        runner.send_signal(signal.SIGINT)
        runner.communicate()
    assert (settings["NetworkMode"], settings["CapDrop"]) == ("none", ["ALL"])
    assert (settings["ReadonlyRootfs"], settings["SecurityOpt"]) == (True, ["no-new-privileges"])
    assert settings["Memory"] > 0 < settings["PidsLimit"]


@pytest.mark.parametrize("trap", ["", "trap '' INT;"], ids=["obeys", "ignores"])
def test_ctrl_c_ends_a_replay_and_leaves_nothing(project, backend, leftovers, trap):
    project.write("agent.sh", "")
    project.record("sh", "agent.sh")
    project.write("agent.sh", f"{trap} setsid sleep 100 & sleep 100.123")
    with project.start("run", "run", "--backend", backend, "--code", "current", "--pace") as runner:
        assert eventually(lambda: machine.processes_with("sleep\x00100.123"))
        runner.send_signal(signal.SIGINT)
        runner.communicate()
    assert runner.returncode == 130
    leftovers.assert_none()
