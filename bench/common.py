"""What the benchmarks share: a project beside an instant model server, and timing."""

import contextlib
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tests.support import machine
from tests.support.project import Project
from tests.support.server import Handler, Server

AGENTS = Path(__file__).parent / "agents"
CHUNKS = 40


def backends() -> list[str]:
    return ["local"] if machine.docker_problem() else ["local", "docker"]


def streamed_answer(request: Handler) -> None:
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    deltas = [{"content": f"word{number} "} for number in range(CHUNKS)]
    events = [json.dumps({**head, "choices": [{"index": 0, "delta": delta}]}) for delta in deltas]
    request.server.requests.clear()
    request.stream(f"data: {event}\n\n".encode() for event in [*events, "[DONE]"])


@contextlib.contextmanager
def project_with(*agents: str) -> Iterator[tuple[Project, Server]]:
    # A long recording is still being read in the background, which writes into the store.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        Server(Path(folder)) as server,
    ):
        server.default = streamed_answer
        variables = {
            "OPENAI_BASE_URL": f"{server.url}/v1",
            "OPENAI_API_KEY": "sk-bench-0123456789abcdefghij",
        }
        project = Project(Path(folder, "project"), "local", server.environment | variables)
        for agent in agents:
            shutil.copy(AGENTS / agent, project.root)
        yield project, server


def run(project: Project, *command: object, **variables: str) -> str:
    """Outside any sandbox. Returns its output."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words, cwd=project.root, env=project.env | variables,
        stdin=subprocess.DEVNULL, capture_output=True, text=True,
    )  # fmt: skip
    if done.returncode:
        raise SystemExit(f"bench: `{' '.join(words)}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def seconds(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def medians(contenders: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """They take turns, so that a change in the machine's speed falls on all alike."""
    times = [{name: seconds(work) for name, work in contenders.items()} for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in times) for name in contenders}


def show(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip(), flush=True)


def against(is_met: bool, target: str) -> str:
    return f"{'meets' if is_met else 'MISSES'} {target}"
