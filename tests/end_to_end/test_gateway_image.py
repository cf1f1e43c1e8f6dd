"""images/gateway, built and run with its own Compose file, in front of a container of the test's."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import httpx

from replay_runner.trace.store import Store
from tests.support import images, machine
from tests.support.gateway import TOKEN, eventually, exchanges, run

COMPOSE_FILE = Path(__file__).parents[2] / "images/gateway/compose.yaml"


def test_the_compose_service_records_and_keeps_its_traces_when_stopped(docker_engine, tmp_path):
    base = images.python_base_image(("click", "google-re2", "mitmproxy", "pydantic"))
    shop = {
        "image": base,
        "command": ["python", "-m", "http.server", "80"],
        "stop_signal": "SIGKILL",
    }
    gateway = {"command": ["--upstream=shop=http://shop", "--agent=http://shop", "--keep=all"]}
    (tmp_path / "test.json").write_text(
        json.dumps({"services": {"shop": shop, "gateway": gateway}})
    )
    program = shlex.split(machine.compose_command())
    flags = [
        "-p",
        f"replay-gateway-test-{os.getpid()}",
        "-f",
        COMPOSE_FILE,
        "-f",
        tmp_path / "test.json",
    ]
    variables = {"BASE_IMAGE": base, "GATEWAY_PORT": "0", "REPLAY_GATEWAY_TOKEN": TOKEN}

    def compose(*arguments):
        command = [*program, *flags, *arguments]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    try:
        compose("up", "--build", "--wait")
        assert (
            compose("exec", "gateway", "python", "-c", "import os; print(os.getuid())") == "65534"
        )
        address = compose("port", "gateway", "8470")
        with httpx.Client(base_url=f"http://{address}", trust_env=False) as client:
            assert client.get("/shop/").status_code == 401

            def is_served():
                try:
                    return client.get(f"/token={TOKEN}/shop/", headers=run("boxed")).is_success
                except httpx.TransportError:  # the shop has no health check to wait for
                    return False

            eventually(is_served)
        compose("stop", "gateway")
        compose("cp", "gateway:/data/traces", tmp_path)
    finally:
        compose("down", "--volumes", "--rmi", "local")
    (trace := Store(tmp_path).open("boxed")).verify()
    assert trace.complete and exchanges(trace)[-1] == ("GET", "http://shop/", 200)
