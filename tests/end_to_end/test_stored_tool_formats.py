"""Mocks, contracts and copies of the hooks that a release wrote work in every later one.

The fixtures never change.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import mcp
import pytest
from mcp.types import ElicitResult

from replay_runner.trace.store import Store

FIXTURES = Path(__file__).parent.parent / "fixtures"
HOOK_STEPS = [
    "metadata", "tool", "parser_error", "approval", "tool", "stdout", "checkpoint", "policy_block",
    "escalation", "exit",
]  # fmt: skip
needs_system_python = pytest.mark.skipif(
    not os.path.exists("/usr/bin/python3"), reason="its agent needs /usr/bin/python3"
)


def test_an_http_mock_of_format_1():
    command = [sys.executable, "-m", "replay_mocks", FIXTURES / "mock-1/http.json", "--http", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as mock:
        try:
            with httpx.Client(base_url=mock.stdout.readline().strip(), trust_env=False) as client:
                assert client.post("/refunds", json={"order": 42}).json() == {"total": 49}
                assert client.post("/refunds", json={"order": 43}).status_code == 400
                assert client.get("/events").text == "data: one\n\ndata: two\n\n"
                assert client.get("/logo").content == b"\x89PNG\xff\x00"
        finally:
            mock.kill()


def test_an_mcp_mock_of_format_1():
    arguments, asked = ["-m", "replay_mocks", str(FIXTURES / "mock-1/mcp.json")], []

    async def confirm(_context, request):
        asked.append(request.message)
        return ElicitResult(action="accept", content={"sure": True})

    async def talk():
        server = mcp.StdioServerParameters(command=sys.executable, args=arguments)
        async with (
            mcp.stdio_client(server, errlog=sys.__stderr__) as streams,
            mcp.ClientSession(*streams, elicitation_callback=confirm) as session,
        ):
            await session.initialize()
            calls = ("look_up", 42), ("look_up", 404), ("refund", 42)
            return [await session.call_tool(name, {"order": order}) for name, order in calls]

    assert [(result.content[0].text, result.is_error) for result in asyncio.run(talk())] == [
        ('{"total": 49}', False), ("LookupError('no such order')", True), ("refunded", False),
    ]  # fmt: skip
    assert asked == ["Refund 42?"]


@pytest.mark.parametrize(("faults", "broken"), [([], set()), (["wrong-order"], {"refund"})])
def test_a_contract_of_format_1(project, faults, broken):
    project.add_agent("mcp/breakable_server.py")
    done = project.cli(
        "contract", "check", FIXTURES / "contract-1/shop.contract.json", "--backend", "local",
        "--json", "--", "python", "breakable_server.py", *faults, status=int(bool(broken)),
    )  # fmt: skip
    findings = json.loads(done.stdout)["findings"]
    assert {found["tool"] for found in findings if found["rating"] == "breaking"} == broken
    assert "make the contract again" in json.loads(done.stdout)["not_checked"][0]


@needs_system_python
def test_the_first_hooks_module_replays_and_records(project):
    """The trace's snapshot holds that module, as a project that copied it does."""
    shutil.copytree(FIXTURES / "hooks-1", project.store / "traces/hooks-1")
    assert project.replay(id="hooks-1")["verdict"] == "identical"
    for item, data in Store(project.store).open("hooks-1").files():
        if item.type == "file":
            (project.root / item.path).write_bytes(data)
    assert project.record("/usr/bin/python3", "-B", "agent.py").stdout == "refunding 7\n"
    for trace in map(project.show, ("hooks-1", "run")):
        assert [event["kind"] for event in trace["events"]] == HOOK_STEPS
        assert trace["events"][4]["hook"]["result"] == {"refunded": 7}
        assert (trace["audit"]["session_id"], trace["audit"]["approval_actor"]) == (
            "s-81",
            ["on-call"],
        )
