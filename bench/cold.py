"""One cold replay of 147 streamed calls, beside the bare agent, vcrpy and mitmproxy's server replay."""

import functools
import socket
import subprocess
import time
from collections.abc import Callable
from typing import Any

from bench import common
from tests.support.project import BIN, Project

CALLS, ROUNDS = 147, 5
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


def main() -> None:
    with common.project_with("long_chat.py", "under_vcrpy.py") as (project, server):
        cassette, flows = project.root.parent / "cassette.yaml", project.root.parent / "flows"
        vcrpy = functools.partial(common.run, project, "python", "under_vcrpy.py", cassette)
        mitmproxy = functools.partial(_through_mitmproxy, project, server.url)
        project.record("python", *_AGENT)
        vcrpy("all", *_AGENT)
        mitmproxy("-w", flows)
        contenders: dict[str, Callable[[], Any]] = {
            "bare agent": lambda: common.run(project, "python", *_AGENT),
            "vcrpy": lambda: vcrpy("none", *_AGENT),
            "mitmproxy": lambda: mitmproxy("-S", flows, "--set", "server_replay_extra=kill"),
        }
        for backend in common.backends():
            contenders[backend] = functools.partial(project.cli, "run", "run", "--backend", backend)
        times = common.medians(contenders, ROUNDS)
    ratio, more = times["local"] / times["vcrpy"], times.get("docker", 0) - times["local"]
    verdicts = {
        "local": f"{ratio:.2f}x vcrpy: " + common.against(ratio <= 1.1, "1.1x"),
        "docker": f"{more:+.2f} s on local: " + common.against(more <= 0.5, "0.5 s"),
    }
    common.show(
        [
            (
                name,
                f"{spent:.2f} s",
                f"{spent / times['bare agent']:.2f}x bare",
                verdicts.get(name, ""),
            )
            for name, spent in times.items()
        ]
    )
