"""Built mocks, run with Compose by pytest-docker. Their image holds no runner."""

import os
import shutil
import subprocess

import pytest
from pytest_docker.plugin import get_docker_services

from tests.support import images, machine, mcp
from tests.support.mocks import recording_project

EXPECTED = ["49", "progress: 1.0 2.0", "asked: Close ann?", "accept: closed ann", "No refunds."]


@pytest.fixture(scope="module")
def built(tmp_path_factory, docker_engine):
    with recording_project(tmp_path_factory) as (project, server):
        project.add_agent("mcp/sdk_agent.py")
        mcp.write_shop_server(project.root / "tools", server.url)
        python = mcp.python_with_sdk(1)
        project.record(python, "sdk_agent.py", "handshake", python, "tools/shop_server.py")
    project.write("rules.toml", '[[mcp]]\nresource = "shop://policy"\ntext = "No refunds."')
    with images.mock_image(project, "run", "-o", "mock", "--overrides", "rules.toml") as image:
        shutil.rmtree(project.store)
        shutil.rmtree(project.root / "tools")
        yield project, image


@pytest.fixture(scope="module")
def docker_services(built):
    """pytest-docker's own fixture lasts for the session, which is longer than the image does."""
    command = machine.compose_command()
    file, name = str(built[0].root / "mock/compose.yaml"), f"replay-mock-test-{os.getpid()}"
    with get_docker_services(f"MOCK_PORT=0 {command}", file, name, "up --wait", "down") as services:
        yield services


def assert_agent_is_served(project, major, *target):
    command = [mcp.python_with_sdk(major), "sdk_agent.py", "handshake", *target]
    done = subprocess.run(
        command, cwd=project.root, env=project.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert [line for line in done.stdout.splitlines() if line in EXPECTED] == EXPECTED


@pytest.mark.parametrize("major", [1, 2])
def test_the_sdk_against_the_compose_service(built, docker_services, major):
    port = docker_services.port_for("mock", images.MOCK_PORT)
    assert_agent_is_served(built[0], major, f"http://127.0.0.1:{port}/mcp")


def test_the_image_on_stdio_with_no_network(built):
    project, image = built
    settings = [
        f"{name}={value}" for name, value in os.environ.items() if name.startswith("DOCKER_")
    ]
    run = shutil.which("docker"), "run", "--rm", "-i", "--network", "none", image, "--stdio"
    assert_agent_is_served(project, 1, "env", *settings, *run)


def test_the_image_has_no_runner_and_no_root(built):
    probe = "import os, importlib.util as u; print(os.getuid(), u.find_spec('replay_runner'))"
    run = ["docker", "run", "--rm", "--network", "none", "--entrypoint", "python", built[1]]
    assert subprocess.check_output([*run, "-c", probe], text=True) == "65534 None\n"


def test_a_base_without_python_is_explained(project, docker_engine):
    project.record_python('call("/a")')
    with machine.busybox_image(f"mock-{os.getpid()}", ["LABEL purpose=mock-base"]) as (
        base,
        digest,
    ):
        try:
            error = project.cli("mock", "build", "run", "--base-image", base, status=3).stderr
        finally:
            images.remove_layers_above(digest)
    assert "python: not found" in error
    assert "--base-image names an image with sh and Python 3.13" in error
