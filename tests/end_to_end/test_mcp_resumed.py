"""A call whose reply comes on a stream that resumes it, from the official SDK's server."""

import json
import sys

import pytest

from tests.support import mcp
from tests.support.project import AGENTS, Project

AGENT = """
    import json, sys, urllib.request

    headers = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}

    def send(more={}, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode() if message else None
        with urllib.request.urlopen(urllib.request.Request(sys.argv[1], body, headers | more)) as answer:
            headers["Mcp-Session-Id"] = answer.headers["Mcp-Session-Id"]
            event = {}
            for line in answer:
                name, _, value = line.decode().partition(":")
                event[name] = value.strip()
                if event.get("data"):
                    break
            return event

    about = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    send(id=0, method="initialize", params=about)
    headers["Mcp-Protocol-Version"] = "2025-11-25"
    send(method="notifications/initialized")
    ID = 1
    begun = send(id=ID, method="tools/call", params={"name": "total", "arguments": {"order": 42}})
    reply = json.loads(send({"Last-Event-ID": begun["id"]})["data"])
    print(reply["id"] == ID, reply["result"]["content"][0]["text"])
"""


@pytest.fixture(scope="module")
def url():
    port = mcp.free_port()
    with mcp.listening([sys.executable, AGENTS / "mcp/resuming_server.py", port], port):
        yield f"http://127.0.0.1:{port}/mcp"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, url):
    project = Project(tmp_path_factory.mktemp("resumed") / "project", "local", {})
    project.write("agent.py", AGENT)
    assert project.record("python", "agent.py", url).stdout == "True 49\n"
    return project


def test_it_replays(recorded):
    assert recorded.replay()["divergences"] == []


def test_its_contract_passes(recorded, url):
    recorded.cli("contract", "make", "run", "-o", "contract.json")
    done = recorded.cli(
        "contract", "check", "contract.json", "--json", "--url", url, "--tool", "total"
    )
    report = json.loads(done.stdout)
    assert (report["verdict"], report["tools"][0]["checked_calls"]) == ("passed", 1)


def test_a_changed_id_is_echoed_and_can_be_accepted(recorded):
    recorded.edit("agent.py", "ID = 1", "ID = 'seven'")
    assert recorded.replay("--code", "current")["divergences"] == []
    recorded.cli("accept", "last", "--id", "accepted")
    assert recorded.replay(id="accepted")["divergences"] == []
