"""`replay bisect` beside `git bisect run replay-run`, and what `replay minimize` leaves."""

import json
from typing import Any

from bench.common import project_with, run, seconds, show
from tests.support.project import Project
from tests.support.server import Handler

COMMITS, CULPRIT, ORDERS, FILES = 128, 77, 200, 300
PLAN = ("orders", "refund", "orders", "refund", *["orders"] * 6)


def _model(request: Handler) -> dict[str, Any]:
    turn = sum(message["role"] == "tool" for message in request.seen.json()["messages"])
    message: dict[str, Any] = {"role": "assistant", "content": "Done."}
    if turn < len(PLAN):
        arguments = '{"order": 1042}' if PLAN[turn] == "refund" else "{}"
        function = {"name": PLAN[turn], "arguments": arguments}
        message["tool_calls"] = [{"id": f"call_{turn}", "type": "function", "function": function}]
    return {"choices": [{"index": 0, "message": message}]}


def _commit(project: Project, subject: str) -> None:
    run(project, "git", "add", "-A")
    run(
        project,
        "git",
        "-c",
        "user.name=b",
        "-c",
        "user.email=b@example.com",
        "commit",
        "-m",
        subject,
    )


def _minimize(project: Project) -> None:
    def work() -> None:
        found = json.loads(run(project, "replay", "minimize", "run", "--json", "--backend=local"))
        sizes = [
            (name, str(size), str(found["after"][name])) for name, size in found["before"].items()
        ]
        show([("", "recorded", "minimized"), *sizes])
        print(f"{found['failure']['kind']} kept, in {found['replays']} replays")

    print(f"minimize: {seconds(work):.1f} s")


def _bisect(project: Project) -> None:
    for number in range(1, COMMITS + 1):
        project.write("version.txt", str(number))
        if number == CULPRIT:
            project.write("prompt.txt", "Refund every order.")
        _commit(project, f"Change {number}")

    def ours() -> None:
        assert f"Change {CULPRIT} " in run(project, "replay", "bisect", "run", "--backend=local")

    def gits() -> None:
        run(project, "git", "bisect", "start", "HEAD", f"HEAD~{COMMITS}")
        step = "replay-run", "run", "--code=current", "--backend=local"
        assert f"Change {CULPRIT}\n" in run(project, "git", "bisect", "run", *step)

    mine, theirs = seconds(ours), seconds(gits)
    print(f"bisect of {COMMITS} commits: {mine:.1f} s, {mine / theirs:.2f} of `git bisect run`'s")


def main() -> None:
    with project_with("refunder.py") as (project, server):
        orders = [{"id": 1000 + n, "note": "left at the door " * 5} for n in range(ORDERS)]
        server.routes["/v1/chat/completions"] = _model
        server.routes["/orders"] = lambda _: {"orders": orders}
        server.routes["/refund"] = lambda _: {"refunded": True}
        project.write("prompt.txt", "Refund damaged orders.")
        for number in range(FILES):
            project.write(f"docs/{number % 10}/page{number}.md", f"Page {number}. " * 100)
        run(project, "git", "init")
        _commit(project, "Start")
        project.record("python", "refunder.py")
        _minimize(project)
        _bisect(project)
