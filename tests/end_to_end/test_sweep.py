import json
import os
import pty
import shlex
import shutil
import signal
from pathlib import Path
from xml.etree import ElementTree

from replay_runner.trace.store import Store
from tests.support import machine
from tests.support.sweeps import copy_trace, multiply, statuses, sweep, wait_until

SHOP = """
import sys
from web import *

order = sys.argv[1]
chat(f"Where is {order}?", system="You are a careful support agent.")
if order.startswith("refund"):
    call(f"/orders/{len(order)}/refund", {"amount": 10 * len(order)})
if order.endswith("twice"):
    call("/survey")
"""


def record_shop(project, *orders):
    project.add_agent("web.py")
    project.write("agent.py", SHOP)
    for order in orders:
        project.record("python", "agent.py", order, id=order)


def test_failures_are_grouped_by_cause_and_compared_with_the_last_sweep(project, server, backend):
    record_shop(project, "ask", "refund", "refund-twice")
    multiply(project, "ask", 2)
    server.requests.clear()
    first = sweep(project, "--jobs", 2)
    assert first["counts"] == {"reproduced": 5} and not first["groups"]
    assert sum(result["forked"] for result in first["results"]) == 4  # one was checked cold

    project.edit("agent.py", "10 * len", "11 * len")
    second = sweep(project, status=1)
    (group,) = second["groups"]
    assert (group["cause"], group["trace_ids"]) == (
        "tool arguments changed",
        ["refund", "refund-twice"],
    )
    assert group["example"] == "refund"
    assert not next(r for r in second["results"] if r["trace_id"] == "refund")["warm"]
    assert second["changes"] == {
        "since": first["id"], "new": ["refund", "refund-twice"], "fixed": [], "still_failing": [],
    }  # fmt: skip
    program, *arguments = shlex.split(group["reproduce"])
    assert "replayed 66" in project.cli(*arguments, program=program, status=1).stdout

    replays = [r["replay_id"] for r in second["results"] if r["status"] == "diverged"]
    assert shlex.split(group["accept"]) == ["replay", "accept", *replays]
    project.cli("accept", group["replay_id"], "--id", "accepted")
    third = sweep(project, status=1)
    assert statuses(third).keys() == {"accepted", "ask", "ask-0", "ask-1", "refund-twice"}
    assert third["changes"]["still_failing"] == ["refund-twice"]

    project.edit("agent.py", "11 * len", "10 * len")
    assert sweep(project, "--outcome", "diverged")["changes"]["fixed"] == ["refund-twice"]
    assert not server.requests and not machine.containers_of(os.getpid())


def test_reports_keep_recorded_text_as_text(project):
    record_shop(project, "ask")
    project.edit("agent.py", "careful", r"`</failure>\x1b[2J\x00<img src=x>``\n# careless")
    done = project.cli(
        "sweep", "--backend", "local", "--junit", "out.xml", "--markdown", "out.md", status=1
    )
    assert "1 diverged, 1 cause" in done.stdout and "\x1b" not in done.stdout + done.stderr
    assert "[1/1] ask diverged: system prompt changed" in done.stderr
    suite = ElementTree.parse(project.root / "out.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("1", "1")
    assert "</failure>" in suite.find(".//testcase[@name='ask']/failure").text
    (line,) = [s for s in (project.root / "out.md").read_text().splitlines() if "<img" in s]
    assert line.startswith("- at: ``` ") and line.endswith(" ```")


def test_a_terminal_gets_a_bar(project):
    record_shop(project, "ask")
    ours, theirs = pty.openpty()
    with project.start("sweep", "--backend", "local", stderr=theirs) as process:
        assert process.wait() == 0
    shown = os.read(ours, 1 << 16).decode()
    assert "\r" in shown and "###" in shown and "[1/1]" not in shown


GATED = """
import contextlib, sys
from web import *

def gate():
    return open("../gate/state").read()

if gate() == "closed" and sys.argv[1] == "slow":
    with contextlib.suppress(OSError):
        call("/detour")
    while gate() == "closed":
        pass
call("/done")
"""


def record_gated(project, *others):
    """While the gate is closed, `slow` diverges and spins."""
    gate = project.write("../gate/state", "open")
    project.write("replay.toml", '[sandbox]\nmounts = ["../gate"]')
    project.add_agent("web.py")
    project.write("agent.py", GATED)
    project.record("python", "agent.py", "slow", id="slow")
    store = Store(project.store)
    for name in others:
        copy_trace(store, store.open("slow"), name, command=("python", "agent.py", name))
    gate.write_text("closed")
    return gate


def wait_for_a_detour(project, skip=0):
    def spinning():
        chains = project.store.glob("traces/*/seal.json")
        return [
            seal.parent for seal in chains
            if b"open" in seal.read_bytes() and b"http" in (seal.parent / "events.jsonl").read_bytes()
        ][skip:]  # fmt: skip

    return wait_until(spinning)


def test_a_failure_that_does_not_recur_is_flaky(project):
    gate = record_gated(project)
    with project.start("sweep", "--backend", "local", "--json") as process:
        wait_for_a_detour(project)
        gate.write_text("open")
        report = json.loads(process.stdout.read())
    assert process.returncode == 1
    assert (statuses(report), report["results"][0]["attempts"]) == ({"slow": "flaky"}, 2)


def test_a_hung_trace_and_a_damaged_one_cost_only_themselves(project):
    record_gated(project, "quick")
    multiply(project, "quick", 3)
    (project.store / "traces/quick-2/blobs.pack").write_bytes(b"")
    report = sweep(project, "--timeout", 3, "--retries", 0, status=1)
    assert report["counts"] == {"diverged": 1, "error": 1, "reproduced": 3}
    assert report["results"][-1]["outcome"] == "stopped at the time limit"
    assert [(g["status"], g["trace_ids"]) for g in report["groups"]] == [
        ("diverged", ["slow"]), ("error", ["quick-2"]),
    ]  # fmt: skip
    only_errors = sweep(project, "quick", "quick-2", status=3)
    assert "damaged" in only_errors["results"][1]["error"] and not only_errors["changes"]["new"]


def test_a_killed_worker_is_replaced(project):
    gate = record_gated(project, "quick")
    with project.start("sweep", "--backend", "local", "--json", "--jobs", 1) as process:
        wait_until(lambda: "quick" in process.stderr.readline())
        wait_for_a_detour(project)
        children = Path(f"/proc/{process.pid}/task").glob("*/children")
        (worker,) = (int(pid) for path in children for pid in path.read_text().split())
        os.kill(worker, signal.SIGKILL)
        gate.write_text("open")
        report = json.loads(process.stdout.read())
    assert statuses(report) == {"quick": "reproduced", "slow": "reproduced"}


def interrupt_at_the_detour(project):
    with project.start("sweep", "--backend", "local", "--jobs", 1, "--cold") as process:
        wait_until(lambda: "quick" in process.stderr.readline())
        wait_for_a_detour(project)
        process.send_signal(signal.SIGINT)
        assert "resumes" in process.stderr.read()
    assert process.returncode == 130
    assert not machine.processes_with("agent.py\0slow")


def test_an_interrupted_sweep_resumes_unless_the_code_has_changed(project):
    gate = record_gated(project, "quick")
    interrupt_at_the_detour(project)
    project.edit("agent.py", "import contextlib", "NAMED = 'SHOP_MODE'; import contextlib")
    interrupt_at_the_detour(project)  # `quick` was replayed again, or this would not return
    project.env["SHOP_MODE"] = "live"
    interrupt_at_the_detour(project)
    project.env["WINDOW_NUMBER"] = "7"
    gate.write_text("open")
    done = project.cli("sweep", "--backend", "local", "--cold", "--json")
    assert "1 of 2 done" in done.stderr and "quick" not in done.stderr
    assert json.loads(done.stdout)["counts"] == {"reproduced": 2}


def test_a_resumed_sweep_keeps_no_pass_of_an_edited_library_or_of_another_trace(project):
    library = project.write("../gate/library.py", "")
    gate = record_gated(project, "quick")
    interrupt_at_the_detour(project)
    library.write_text("edited = True")
    interrupt_at_the_detour(project)  # `quick` was replayed again, or this would not return
    gate.write_text("open")
    shutil.rmtree(project.store / "traces/quick")
    project.record("python", "agent.py", "quick", id="quick")
    done = project.cli("sweep", "--backend", "local", "--cold")
    assert "quick reproduced" in done.stderr and "resumed" not in done.stderr


def test_shards_cover_every_trace_once_and_merge(project):
    record_shop(project, "refund")
    multiply(project, "refund", 5)
    project.edit("agent.py", "10 * len", "11 * len")
    parts = [project.root.parent / f"{number}.json" for number in (1, 2)]
    for number, part in enumerate(parts, 1):
        part.write_text(
            json.dumps(sweep(project, "--shard", f"{number}/2", "--retries", 0, status=1))
        )
    merged = sweep(project, "--merge", *parts, status=1)
    assert merged["counts"] == {"diverged": 6} and len(merged["groups"]) == 1
    assert len(merged["changes"]["new"]) == 6
    assert "no report of shard 2/2" in sweep(project, "--merge", parts[0], status=2)["error"]
    assert "in two of the reports" in sweep(project, "--merge", *parts, parts[0], status=2)["error"]
