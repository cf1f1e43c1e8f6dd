"""A mock and a contract of an MCP server that wants a token for its tools."""

import json
import subprocess
import sys

import pytest

from tests.support.mocks import http_mock
from tests.support.project import Project
from tests.support.server import Server

TOKEN = "c7Hn2Qp9Ls4Vd8Kx1Bt6"
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "look_up", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "49"}]},
}  # fmt: skip


def guarded(handler):
    if handler.command != "POST":
        return handler.reply(b"", 404 if ".well-known" in handler.path else 405)
    if handler.path == "/token":
        return {"access_token": TOKEN, "token_type": "Bearer"}
    asked = json.loads(handler.seen.body)
    if asked["method"] == "tools/call" and handler.headers["Authorization"] != f"Bearer {TOKEN}":
        refusal = {"jsonrpc": "2.0", "id": None, "error": {"code": -32001, "message": "Log in."}}
        return handler.reply(json.dumps(refusal).encode(), 401, {"WWW-Authenticate": "Bearer"})
    if "id" not in asked:
        return handler.reply(b"", 202)
    return {"jsonrpc": "2.0", "id": asked["id"], "result": RESULTS[asked["method"]]}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oauth")
    with Server(folder) as server:
        server.default = guarded
        project = Project(folder / "project", "local", server.environment)
        project.add_agent("mcp/oauth_agent.py")
        assert project.record("python", "oauth_agent.py", f"{server.url}/mcp").stdout == "49\n"
        assert "/token" in [seen.path for seen in server.requests]
        yield project, f"{server.url}/mcp"


def test_a_mock_serves_the_client_without_a_login(recorded):
    project, _ = recorded
    with http_mock(project, "run") as url:
        command = [sys.executable, "oauth_agent.py", url]
        assert subprocess.check_output(command, cwd=project.root, env=project.env) == b"49\n"


def test_a_running_server_is_checked_with_a_token(recorded):
    project, url = recorded
    project.cli("contract", "make", "run", "-o", "contract.json")
    check = ("contract", "check", "contract.json", "--url", url, "--tool", "look_up")
    assert "name that with --token-env" in project.cli(*check, status=2).stderr
    error = project.cli(*check, "--token-env", TOKEN, status=2).stderr
    assert "names no variable" in error and TOKEN not in error
    project.env |= {"SHOP": f"{TOKEN}\n", "OLD": "expired"}
    assert "token is current" in project.cli(*check, "--token-env", "OLD", status=2).stderr
    report = json.loads(project.cli(*check, "--token-env", "SHOP", "--json").stdout)
    assert (report["verdict"], report["tools"][0]["checked_calls"]) == ("passed", 1)
