"""What an agent must not wait for: modules that its recording has no use for."""

import subprocess
import sys

import pytest

UNUSED = {
    "proxy.serve": ("pydantic", "ruamel.yaml.main", "wsproto.connection", "aioquic"),
    "proxy.forwarder": ("pydantic", "mitmproxy", "urllib.request"),
    "engine.record": ("mitmproxy", "docker", "replay_runner.engine.replaying"),
    "cli.main": ("pydantic", "asyncio", "replay_runner.cli.signing"),
}


@pytest.mark.parametrize("module", UNUSED)
def test_a_part_loads_nothing_that_it_does_not_use(module, tmp_path):
    script = f"import sys, replay_runner.{module}; print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", script], text=True, env={"HOME": str(tmp_path)}
    ).split()
    assert f"replay_runner.{module}" in loaded
    assert [name for name in UNUSED[module] if name in loaded] == []
