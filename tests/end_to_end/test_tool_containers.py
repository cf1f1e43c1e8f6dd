"""Throwaway containers that stand in for a database or an HTTP tool."""

import shutil
import subprocess

import pytest

from tests.support import images, machine, mcp
from tests.support.project import lowered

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
    with machine.busybox_image(tmp_path.name, programs=[redis, shutil.which("redis-cli")]) as (
        name,
        _,
    ):
        yield name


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
    escape = f"busybox wget -T 2 -qO- {server.url}/escaped"
    project.write("replay.toml", CONTAINER.format(port=recorded, image=image, first=escape))
    for _ in range(2):
        report = project.replay()
        assert report["verdict"] == "identical"
        assert f"the answers from 127.0.0.1:{recorded}" in report["not_compared"][0]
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


def test_a_containers_answer_past_the_limit_ends_the_replay(project, image, server, leftovers):
    project.backend = "docker"
    project.record("sh", "-c", "curl -s $URL/large > /dev/null")
    project.write("large", "x" * (3 << 20))
    project.write(
        "replay.toml",
        f"""
        [[tools.containers]]
        host = "localhost"
        port = {server.url.rpartition(":")[2]}
        container_port = 80
        image = "{image}"
        command = ["busybox", "httpd", "-f", "-h", "/site"]
        mounts = {{ large = "/site/large" }}
        """,
    )
    said = project.cli("run", "run", wrapper=lowered("BODY_BYTES", 1 << 20), status=2).stderr
    assert "an answer from" in said and "past the limit of 1 MB" in said
    leftovers.assert_none(soon=True)


def test_a_built_mock_answers_the_tools_and_its_calls_are_compared(
    project, docker_engine, server, tmp_path
):
    project.backend, port = "docker", mcp.free_port()
    python, script = mcp.python_with_sdk(1), mcp.write_shop_server(tmp_path / "tools", server.url)
    project.add_agent("mcp/sdk_agent.py")
    with mcp.listening([python, script, "streamable-http", port], port, cwd=script.parent):
        project.record(python, "sdk_agent.py", "handshake", f"http://localhost:{port}/mcp")
    project.write("rules.toml", '[[mcp]]\nresource = "shop://policy"\ntext = "No refunds."')
    declared = f'[[tools.containers]]\nhost = "localhost"\nport = {port}\ncontainer_port = 8000\n'

    with images.mock_image(project, "run") as image:
        project.write("replay.toml", f'{declared}image = "{image}"')
        report = project.replay()
        assert "a tool container gave them" in report["not_compared"][0]
        project.edit("sdk_agent.py", '{"name": "ann"})).messages', '{"name": "bob"})).messages')
        assert project.diverges()[0]["path"] == "params.arguments.name"
    with images.mock_image(project, "run", "--overrides", "rules.toml") as image:
        project.write("replay.toml", f'{declared}image = "{image}"')
        assert [d["replayed"] for d in project.replay(status=1)["divergences"]] == ["No refunds.\n"]
