"""The MCP SDK in its two major versions, and servers for the tests to start."""

import contextlib
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.project import AGENTS

MCP1 = Path(__file__).parents[2] / ".venvs/mcp1"


def python_with_sdk(major):
    if major == 1 and not MCP1.exists():
        pytest.skip("the MCP SDK 1.x is not installed; run scripts/setup --dev")
    return str(MCP1 / "bin/python") if major == 1 else sys.executable


def write_shop_server(folder, shop_url):
    folder.mkdir(exist_ok=True)
    source = (AGENTS / "mcp/shop_server.py").read_text().replace("{shop_url}", shop_url)
    (folder / "shop_server.py").write_text(source)
    return folder / "shop_server.py"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def listening(command, port, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            assert process.poll() is None
            yield process
        finally:
            process.kill()
