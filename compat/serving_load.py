"""Gives AIPerf's own loader the `mooncake` export of real clients' runs.

AIPerf takes about 1 GB, so this is apart from the quick tests: `python -m compat.serving_load`.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from compat import environments
from tests.support import clients, providers
from tests.support.project import Project
from tests.support.server import Server

LOADER = Path(__file__).with_name("aiperf_loader.py")
CLIENTS = (
    clients.OPENAI,
    clients.ANTHROPIC,
    clients.LANGGRAPH,
    clients.Client("boto3", "on_boto3.py"),
)


def loaded(client, python, folder):
    with Server(folder) as server:
        providers.serve(server)
        project = Project(folder / "project", "local", server.environment)
        client.install(project)
        project.record(*client.command)
        project.cli("export", "run", "--format", "mooncake", "-o", "load.jsonl")
        command = [python, LOADER, project.root / "load.jsonl"]
        offline = project.env | {"HF_HUB_OFFLINE": "1"}
        done = subprocess.run(command, env=offline, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def problems(found):
    [[first, second]] = found["sessions"]
    results = sorted(m["content"] for m in second["raw_messages"] if m["role"] == "tool")
    checks = {
        "format detected": found["detected"],
        "timing": first["timestamp"] > 0 and second["delay"] > 0 and second["timestamp"] is None,
        "output length": first["max_tokens"] == second["max_tokens"] == providers.OUTPUT_TOKENS,
        "tools": first["raw_tools"][0]["function"]["name"] == providers.TOOL,
        "tool results": results
        == [f"{order} is {state}" for order, state in providers.ORDERS.items()],
    }
    return [name for name, holds in checks.items() if not holds]


def main():
    environment, has_failed = environments.prepare("aiperf"), False
    print(f"AIPerf {environments.package_version(environment, 'aiperf')}")
    for client in CLIENTS:
        with tempfile.TemporaryDirectory() as folder:
            wrong = problems(loaded(client, environment / "bin/python", Path(folder)))
        print(f"{client.name}: {'wrong ' + ', '.join(wrong) if wrong else 'loaded as recorded'}")
        has_failed |= bool(wrong)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
