"""Contracts of servers on the official SDK, in both protocol styles, and of two from PyPI."""

import json
import subprocess
import sys

import pytest

from tests.support import mcp


def record(project, style, calls, *server, python=sys.executable):
    project.add_agent("mcp/calling_agent.py")
    done = project.record(python, "calling_agent.py", style, json.dumps(calls), *server)
    project.cli("contract", "make", "run", "-o", "contract.json")
    return [line.split()[1] for line in done.stdout.splitlines()]


def check(project, *arguments, status=0):
    done = project.cli("contract", "check", "contract.json", "--json", *arguments, status=status)
    return json.loads(done.stdout)


def passes(project, *server):
    report = check(project, "--backend", "local", "--", *server)
    assert (report["verdict"], report["findings"]) == ("passed", [])
    assert all(tool["checked_calls"] == tool["recorded_calls"] for tool in report["tools"])
    assert all(tool["invalid_calls"] for tool in report["tools"])
    return report


def test_mcp_server_time(project):
    python, server = mcp.python_with_sdk(1), mcp.MCP1 / "bin/mcp-server-time"
    zones = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    calls = [
        ("get_current_time", {"timezone": "Europe/Paris"}),
        ("convert_time", zones),
        ("get_current_time", {"timezone": "Nowhere/Land"}),
    ]
    command = (server, "--local-timezone", "UTC")  # its schemas quote the zone that it finds
    outcomes = record(project, "handshake", calls, *command, python=python)
    assert outcomes == ["worked", "worked", "failed"]
    assert project.replay()["divergences"] == []
    passes(project, *command)


def test_mcp_server_git(project):
    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=project.root, env=project.env)

    python, server = mcp.python_with_sdk(1), mcp.MCP1 / "bin/mcp-server-git"
    git("init", "-q", "-b", "main")
    git("config", "user.name", "Test")
    git("config", "user.email", "test@example.invalid")
    git("commit", "-q", "--allow-empty", "-m", "Start")
    project.write("notes.txt", "notes")
    calls = [
        ("git_status", {}),
        ("git_create_branch", {"branch_name": "notes"}),
        ("git_checkout", {"branch_name": "notes"}),
        ("git_add", {"files": ["notes.txt"]}),
        ("git_commit", {"message": "Add notes"}),
        ("git_show", {"revision": "$"}),
        ("git_log", {}),
    ]
    calls = [(name, {"repo_path": str(project.root), **given}) for name, given in calls]
    assert record(project, "handshake", calls, server, python=python) == ["worked"] * 7
    assert project.replay()["divergences"] == []
    history = git("log", "--all", "--reflog", "--format=%H %D")
    unchecked = passes(project, server)["not_checked"]
    assert "the values that `git_status` returns: they depend on `.git`" in unchecked
    assert git("log", "--all", "--reflog", "--format=%H %D") == history


@pytest.mark.parametrize("style", ["handshake", "discover"])
def test_a_guarded_sdk_server(project, server, style):
    project.env["SHOP_URL"] = server.url
    script = project.add_agent("mcp/guarded_server.py")
    calls = [("look_up", {"order": 42}), ("refund", {"order": 42})]
    assert record(project, style, calls, sys.executable, script.name) == ["worked"] * 2
    contract = json.loads((project.root / "contract.json").read_text())
    assert (contract["sessions"][0]["protocol_version"] == "2026-07-28") == (style == "discover")
    refund = contract["tools"]["refund"]
    assert (refund["calls"], refund["approval"]) == (1, ["server"])
    passes(project, "python", script.name)
    assert len(server.requests) == 1

    port = mcp.free_port()
    url = ("--url", f"http://127.0.0.1:{port}/mcp")
    with mcp.listening([sys.executable, script, port], port, env=project.env):
        report = check(project, *url, "--tool", "look_up")
        assert [tool["status"] for tool in report["tools"]] == ["passed", "not called"]
        assert "calls of `refund`: it was not named with --tool" in report["not_checked"]
        assert len(server.requests) == 1
        assert check(project, *url, "--tool", "refund")["verdict"] == "passed"
        assert len(server.requests) == 2
    assert "no MCP server answers" in check(project, *url, status=2)["error"]

    if style == "discover":
        project.edit(script.name, ", answer: Annotated[Confirmation, Resolve(ask)]", "")
        report = check(project, "--backend", "local", "--", "python", script.name, status=1)
        assert [finding["message"] for finding in report["findings"]] == [
            "no longer asking for approval breaks 1 call in 1 trace"
        ]
        assert len(server.requests) == 2
