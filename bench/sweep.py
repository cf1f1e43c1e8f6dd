"""A sweep of 200 three-step LangGraph traces with 2 jobs, beside vcrpy with a process for each."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bench import common
from replay_runner.trace.store import Store
from tests.support.project import Project
from tests.support.server import Handler
from tests.support.sweeps import copy_trace

TRACES, RECORDED, VCRPY_RUNS, JOBS = 200, 4, 12, 2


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


def _vcrpy(project: Project, number: int, mode: str) -> None:
    order = number % RECORDED
    cassette = project.root.parent / f"{order}.yaml"
    said = common.run(project, "python", "under_vcrpy.py", cassette, mode, "graph.py", order)
    assert said == "It is shipped.\n"


def _sweep(project: Project, backend: str) -> None:
    done = project.cli("sweep", "--jobs", JOBS, "--backend", backend, "--json")
    assert json.loads(done.stdout)["counts"] == {"reproduced": TRACES}


def prepare(project: Project, server: Any) -> None:
    server.routes |= {"/v1/chat/completions": _model, "/order": lambda _: {"status": "shipped"}}
    store = Store(project.store)
    for number in range(TRACES):
        if number < RECORDED:
            project.record("python", "graph.py", number, id=f"t{number}")
            _vcrpy(project, number, "all")
        else:
            copy_trace(store, store.open(f"t{number % RECORDED}"), f"t{number}")


def main() -> None:
    with common.project_with("graph.py", "under_vcrpy.py") as (project, server):
        prepare(project, server)
        server.requests.clear()
        with ThreadPoolExecutor(JOBS) as pool:
            runs = range(VCRPY_RUNS)
            spent = common.seconds(
                lambda: list(pool.map(lambda n: _vcrpy(project, n, "none"), runs))
            )
        peer = VCRPY_RUNS / spent
        rows = [("vcrpy", f"{peer:.2f} traces/s", "1.0x", "")]
        for backend in common.backends():
            rate = TRACES / common.seconds(lambda: _sweep(project, backend))  # noqa: B023
            verdict = common.against(rate >= 5 * peer, "5x")
            rows.append((backend, f"{rate:.2f} traces/s", f"{rate / peer:.1f}x", verdict))
        assert not server.requests
    common.show(rows)
