"""Contracts of a server whose tool list changes during a session."""

import json

import pytest

from tests.support.mocks import recording_project
from tests.support.project import AGENTS


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with recording_project(tmp_path_factory) as (project, _):
        project.add_agent("mcp/plain_client.py")
        project.write("plain_server.py", (AGENTS / "mcp/changing_server.py").read_text())
        project.record_python("""
            from plain_client import Client
            client = Client().start()
            client.ask("tools/list")
            client.send(id="in", method="tools/call", params={"name": "log_in"})
            client.receive(), client.receive()
            client.ask("tools/list"), client.call("refund"), client.call("search")
        """)
    project.cli("contract", "make", "run", "-o", "contract.json")
    return project


@pytest.mark.parametrize(
    ("fault", "reasons"),
    [
        ("none", []),
        ("no-refund", ["no longer adding `refund` to the list"]),
        ("currency", ["new required argument `currency`"]),
        ("late-search", ["removing `search`"]),
    ],
)
def test_a_tool_is_looked_for_when_the_agent_found_it(recorded, fault, reasons):
    command = ("--json", "--backend", "local", "--", "python", "plain_server.py", fault)
    done = recorded.cli("contract", "check", "contract.json", *command, status=len(reasons))
    report = json.loads(done.stdout)
    assert [f["message"].partition(" breaks")[0] for f in report["findings"]] == reasons
    assert sum(tool["checked_calls"] for tool in report["tools"]) == 3 - len(reasons)
