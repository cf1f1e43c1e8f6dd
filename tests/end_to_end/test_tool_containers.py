"""Throwaway containers that stand in for a database or an HTTP tool."""

import contextlib
import io
import re
import shutil
import subprocess
import tarfile

import docker
import pytest

from tests.support import machine, mcp

AGENT = "redis-cli -p $PORT get stock; redis-cli -p $PORT decr stock; curl -s $URL/done"
CONTAINER = """
    [[tools.containers]]
    host = "localhost"
    port = {port}
    container_port = 6379
    image = "{image}"
    command = ["sh", "-c", '''redis-server & {first}
        until redis-cli ping; do sleep 0.1; done; redis-cli < /seed; wait''']
    mounts = {{ "seed.txt" = "/seed" }}
    ready = ["sh", "-c", "[ $(redis-cli exists stock) = 1 ]"]
"""


@pytest.fixture
def redis(tmp_path):
    """Debian's redis-tools holds the server too, under the name of one of its tools."""
    if not shutil.which("redis-check-rdb"):
        pytest.skip("redis-tools is not installed; run scripts/setup --dev")
    (tmp_path / "redis-server").symlink_to(shutil.which("redis-check-rdb"))
    return tmp_path / "redis-server"


@pytest.fixture
def image(docker_engine, redis, tmp_path):
    programs = [redis, *map(shutil.which, ("redis-cli", "sh", "sleep", "busybox"))]
    linked = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        for program in map(str, programs):
            tar.add(program, f"bin/{program.rpartition('/')[2]}")
        for library in set(re.findall(r"(/\S+) \(0x", linked)):
            tar.add(library)
    with contextlib.closing(docker.from_env()) as client:
        client.api.import_image_from_data(archive.getvalue(), "replay-runner-test", tmp_path.name)
        yield f"replay-runner-test:{tmp_path.name}"
        client.api.remove_image(f"replay-runner-test:{tmp_path.name}", force=True)


@pytest.fixture
def recorded(project, redis, image, tmp_path):
    project.backend, port = "docker", mcp.free_port()
    project.env["PORT"] = str(port)
    project.write("seed.txt", "set stock 5\n")
    command = [redis, "--port", port, "--bind", "127.0.0.1", "--save", ""]
    with mcp.listening(command, port, cwd=tmp_path, stdout=subprocess.DEVNULL):
        cli = ["redis-cli", "-p", str(port)]
        subprocess.run([*cli, "set", "stock", "5"], check=True, capture_output=True)
        assert project.record("sh", "-c", AGENT).stdout == '5\n4\n{"path": "/done"}'
        yield port
        assert subprocess.check_output([*cli, "get", "stock"]) == b"4\n"


def test_each_replay_gets_a_fresh_database_with_no_way_out(project, recorded, image, server):
    (blocked, *_) = project.replay(status=1)["divergences"]
    assert (blocked["kind"], "tool container" in blocked["detail"]) == ("blocked", True)

    escape = f"busybox wget -T 2 -qO- {server.url}/escaped"
    project.write("replay.toml", CONTAINER.format(port=recorded, image=image, first=escape))
    for _ in range(2):
        report = project.replay()
        assert report["verdict"] == "identical"
        assert f"the traffic to 127.0.0.1:{recorded}" in report["not_compared"][0]
    assert [request.path for request in server.requests] == ["/done"]

    project.write("seed.txt", "set stock 9\n")
    with project.start("run", "run", "--backend", "docker") as runner:
        assert "[-5-]{+9+}" in runner.communicate()[0]
    assert not machine.containers_of(runner.pid)


def test_a_container_that_cannot_start_is_explained(project, recorded, image):
    broken = "echo no such table; exit 1"
    project.write("replay.toml", CONTAINER.format(port=recorded, image=image, first=broken))
    with project.start("run", "run") as runner:
        said = runner.communicate()[1]
    assert (runner.returncode, "exited before it was ready" in said, "no such table" in said) == (
        3,
        True,
        True,
    )
    assert not machine.containers_of(runner.pid)
    assert "--backend docker" in project.cli("run", "run", "--backend", "local", status=2).stderr
