"""A sweep of 200 different three-step LangGraph traces, beside cassetter and vcrpy in one process.

`--changed` and `--watch` are measured on the same recordings.
"""

import json
import signal
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from bench import common
from tests.support.project import Project
from tests.support.server import Handler

TRACES, SAVES = 200, 5
PEERS = "cassetter", "vcrpy"


def _model(request: Handler) -> dict[str, Any]:
    last = request.seen.json()["messages"][-1]
    message: dict[str, Any] = {"role": "assistant", "content": f"It is {last['content']}."}
    if last["role"] == "user":
        arguments = json.dumps({"order_id": last["content"].split()[-1]})
        function = {"name": "order_status", "arguments": arguments}
        message |= {
            "content": None,
            "tool_calls": [{"id": "1", "type": "function", "function": function}],
        }
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}


def _in_one_process(project: Project, peer: str, mode: str) -> None:
    folder = project.root.parent / peer
    said = common.run(
        project, "python", "with_cassettes.py", peer, folder, mode, "graph.py", *range(TRACES)
    )
    assert said == "It is shipped.\n" * TRACES


def _sweep(project: Project, backend: str, status: str, *flags: object) -> float:
    started = time.perf_counter()
    done = project.cli("sweep", "--backend", backend, "--json", *flags)
    spent = time.perf_counter() - started
    assert json.loads(done.stdout)["counts"] == {status: TRACES}
    return spent


def _from_save_to_verdict(project: Project) -> float:
    agent, times = project.root / "graph.py", []
    source = agent.read_text()
    with project.start("t0", "--watch", "--backend", "local", program="replay-run") as watch:
        for save in range(SAVES):
            next(line for line in watch.stderr if "waiting for" in line)
            if not save:
                next(line for line in watch.stdout if line.startswith("REPRODUCED"))
            started = time.perf_counter()
            agent.write_text(f"{source}# {save}\n")
            next(line for line in watch.stdout if line.startswith("REPRODUCED"))
            times.append(time.perf_counter() - started)
        watch.send_signal(signal.SIGINT)
        watch.communicate()
    return statistics.median(times)


def prepare(project: Project, server: Any, traces: int = TRACES) -> None:
    server.routes |= {"/v1/chat/completions": _model, "/order": lambda _: {"status": "shipped"}}
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda n: project.record("python", "graph.py", n, id=f"t{n}"), range(traces)))


def _row(name: str, spent: float, peer: str, theirs: float, most: float) -> tuple[str, ...]:
    ratio = spent / theirs
    return name, f"{spent:.2f} s", f"{ratio:.2f}x {peer}", common.against(ratio <= most, f"{most}x")


def main() -> None:
    with common.project_with("graph.py", "with_cassettes.py") as (project, server):
        project.write("notes/guide.md", "No trace reads this.")
        prepare(project, server)
        for peer in PEERS:
            _in_one_process(project, peer, "all")
        bare = common.medians({"bare": lambda: common.run(project, "python", "graph.py", 0)}, 3)[
            "bare"
        ]
        server.requests.clear()
        peers = common.medians({p: partial(_in_one_process, project, p, "none") for p in PEERS}, 3)
        rows = [(f"{peer}, one process", f"{spent:.2f} s", "", "") for peer, spent in peers.items()]
        for backend in common.backends()[::-1]:
            one = _sweep(project, backend, "reproduced", "--jobs", 1)
            rows.append(_row(f"{backend}, one job", one, "cassetter", peers["cassetter"], 2))
        two = _sweep(project, "local", "reproduced", "--jobs", 2)
        verdict = common.against(one / two >= 1.8, "1.8x")
        rows.append(
            ("local, two jobs", f"{two:.2f} s", f"{one / two:.2f}x one job's rate", verdict)
        )
        project.write("notes/guide.md", "Nor this.")
        spent = _sweep(project, "local", "skipped", "--changed")
        rows.append(_row("--changed", spent, "cassetter", peers["cassetter"], 0.5))
        rows.append(_row("--watch", _from_save_to_verdict(project), "the bare agent", bare, 0.25))
        assert not server.requests
    common.show(rows)
