"""One cold replay of 147 streamed calls, beside the bare agent, cassetter, vcrpy and mitmproxy."""

import functools
import socket
import subprocess
import time
from collections.abc import Callable
from typing import Any

from bench import common
from tests.support.project import BIN, Project

CALLS, ROUNDS = 147, 5
TARGETS = {"local": 1.1, "docker": 1.3}
_AGENT = "long_chat.py", CALLS


def _through_mitmproxy(project: Project, upstream: str, *flags: object) -> None:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    mode = f"reverse:{upstream}@127.0.0.1:{port}"
    command = [BIN / "mitmdump", "-q", "--mode", mode, "--set", "connection_strategy=lazy", *flags]
    with subprocess.Popen(list(map(str, command)), env=project.env) as proxy:
        try:
            while proxy.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.01)
            common.run(project, "python", *_AGENT, OPENAI_BASE_URL=f"http://127.0.0.1:{port}/v1")
        finally:
            proxy.terminate()


def _with_cassette(project: Project, peer: str, mode: str) -> None:
    common.run(
        project, "python", "with_cassettes.py", peer, project.root.parent / peer, mode, *_AGENT
    )


def main() -> None:
    with common.project_with("long_chat.py", "with_cassettes.py") as (project, server):
        flows = project.root.parent / "flows"
        mitmproxy = functools.partial(_through_mitmproxy, project, server.url)
        project.record("python", *_AGENT)
        mitmproxy("-w", flows)
        contenders: dict[str, Callable[[], Any]] = {
            "bare agent": lambda: common.run(project, "python", *_AGENT),
            "mitmproxy": lambda: mitmproxy("-S", flows, "--set", "server_replay_extra=kill"),
        }
        for peer in ("cassetter", "vcrpy"):
            _with_cassette(project, peer, "all")
            contenders[peer] = functools.partial(_with_cassette, project, peer, "none")
        for backend in common.backends():
            contenders[backend] = functools.partial(project.cli, "run", "run", "--backend", backend)
        times = common.medians(contenders, ROUNDS)
    rows = []
    for name, spent in times.items():
        ratio, most = spent / times["cassetter"], TARGETS.get(name)
        verdict = common.against(ratio <= most, f"{most}x") if most else ""
        rows.append((name, f"{spent:.2f} s", f"{ratio:.2f}x cassetter", verdict))
    common.show(rows)
