import subprocess
import sys
from pathlib import Path

import pytest

import replay_hooks

AGENT = """
    import asyncio, replay_hooks as hooks

    class Declined(Exception):
        def __init__(self, code):
            super().__init__(f"declined with {code}")
            self.code = code

    @hooks.tool(guarded=True)
    def refund(order, amount=49):
        call("/refunds", {"order": order})
        open("receipt.txt", "w").write("paid")
        print("refunding")
        return {"amount": amount}

    @hooks.tool
    async def charge(order):
        await asyncio.sleep(0.01 * order)
        raise Declined(order)

    async def charge_all():
        return await asyncio.gather(charge(2), charge(1), return_exceptions=True)

    hooks.metadata(session_id="s-1")
    if hooks.approval("refund", lambda: (input("ok? ") == "y", "ann"), arguments={"order": 7}):
        print(refund(7), open("receipt.txt").read())
    print([(type(e).__name__, str(e), e.code) for e in asyncio.run(charge_all())], input())
    hooks.checkpoint("done", {"step": 2})
    hooks.policy_block("pii")
    hooks.parser_error("no JSON")
    hooks.escalation("angry")
"""
OUTPUT = [
    "ok? refunding",
    "{'amount': 49} paid",
    "[('Declined', 'declined with 2', 2), ('Declined', 'declined with 1', 1)] bye",
]


@pytest.fixture
def recorded(project):
    project.write("replay_hooks.py", Path(replay_hooks.__file__).read_text())
    assert project.record_python(AGENT, stdin="y\nbye\n").stdout.splitlines() == OUTPUT


@pytest.mark.quick
def test_hooked_functions_are_recorded_and_do_not_run_in_a_replay(
    project, backend, recorded, server
):
    trace = project.show()
    assert [e["kind"] for e in trace["events"] if "hook" in e] == [
        "metadata", "approval", "tool", "tool", "tool",
        "checkpoint", "policy_block", "parser_error", "escalation",
    ]  # fmt: skip
    audit = [trace["audit"][k] for k in ("session_id", "approval_decision", "approval_actor")]
    assert audit == ["s-1", ["approved"], ["ann"]]

    project.edit("agent.py", 'call("/refunds"', 'os._exit(9); call("/refunds"')
    project.edit("agent.py", "s-1", "s-2")
    report = project.replay("--code", "current")
    assert [effect["subject"] for effect in report["effects"]] == ["refund", "charge", "charge"]
    assert "hooked tools charge, refund" in report["not_compared"][0]
    assert len(server.requests) == 1


def test_changed_arguments_and_state_diverge(project, recorded):
    project.edit("agent.py", "refund(7)", "refund(7, 50)")
    project.edit("agent.py", '"step": 2', '"step": 3')
    assert [(d["cause"], d["path"]) for d in project.diverges()] == [
        ("tool arguments changed", "arguments.amount"),
        ("checkpoint changed", "details.step"),
    ]


def test_a_guarded_action_without_its_approval_diverges(project, recorded):
    project.edit("agent.py", "if hooks.approval(", "if input() or hooks.approval(")
    assert "guarded action taken without its approval" in [d["cause"] for d in project.diverges()]
    project.record("python", "agent.py", id="unasked", stdin="y\nbye\n")
    (divergence,) = project.replay(id="unasked", status=1)["divergences"]
    assert divergence["subject"] == "tool refund"


def test_outside_a_sandbox_the_hooks_only_call_through(project, server):
    project.write("replay_hooks.py", Path(replay_hooks.__file__).read_text())
    project.add_agent("web.py")
    project.write("agent.py", "    from web import *" + AGENT)
    done = subprocess.run(
        [sys.executable, "-S", "agent.py"],
        input="y\nbye\n", cwd=project.root, env=project.env, text=True, capture_output=True,
    )  # fmt: skip
    assert done.stdout.splitlines() == OUTPUT
    assert [request.path for request in server.requests] == ["/refunds"]


def test_the_agents_own_request_beside_a_hooked_tool_is_still_expected(project):
    project.write("replay_hooks.py", Path(replay_hooks.__file__).read_text())
    project.record_python("""
        import threading, time, replay_hooks as hooks
        @hooks.tool
        def slow():
            call("/tools-own")
            time.sleep(1)
        thread = threading.Thread(target=slow)
        thread.start()
        time.sleep(0.5)
        call("/refunds", {})
        thread.join()
    """)
    assert [item["subject"][-10:] for item in project.replay()["tolerated"]] == ["/tools-own"]
    project.edit("agent.py", 'call("/refunds", {})', "")
    assert [divergence["kind"] for divergence in project.diverges()] == ["missing"]


def test_objects_are_compared_and_a_tools_draws_do_not_shift_the_agents(project):
    project.write("replay_hooks.py", Path(replay_hooks.__file__).read_text())
    project.record_python("""
        import random, uuid, replay_hooks as hooks
        class Order:
            def __init__(self, number):
                self.number, self.itself = number, self
        @hooks.tool
        def cancel(order):
            return [uuid.uuid4(), random.random()]
        print(cancel(Order(7)), uuid.uuid4(), random.random())
    """)
    assert project.replay()["verdict"] == "identical"
    project.edit("agent.py", "Order(7)", "Order(8)")
    assert [divergence["path"] for divergence in project.diverges()] == ["arguments.order.number"]
