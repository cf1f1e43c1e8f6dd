"""Agents on the official SDK replay with their servers deleted."""

import shutil

import pytest

from tests.support import mcp

SDKS = [(1, "handshake"), (2, "handshake"), (2, "discover")]


def expected_output(style, *, stdio):
    lines = ["['close_account', 'look_up', 'refund']", "49", "False", "progress: 1.0 2.0"]
    lines += ["refunded 42"] * stdio
    lines += ["asked: Close ann?", "accept: closed ann"] * (style == "handshake")
    return [*lines, "Refunds within 30 days.", "Apologise to ann."]


def record_over_stdio(project, server, tmp_path, major, style):
    python, script = (
        mcp.python_with_sdk(major),
        mcp.write_shop_server(tmp_path / "tools", server.url),
    )
    launcher = script.with_name("shop")
    launcher.write_text(f"#!/bin/sh\nexec {python} {script}\n")
    launcher.chmod(0o755)
    project.add_agent("mcp/sdk_agent.py")
    project.write("replay.toml", f'[sandbox]\nmounts = ["{script.parent}"]')
    done = project.record(python, "sdk_agent.py", style, launcher)
    assert done.stdout.splitlines() == expected_output(style, stdio=True)
    shutil.rmtree(script.parent)
    project.write("replay.toml", "")


@pytest.mark.parametrize(("major", "style"), SDKS)
def test_stdio(project, server, tmp_path, major, style):
    record_over_stdio(project, server, tmp_path, major, style)
    report = project.replay()
    assert len(server.requests) == 1
    assert "the MCP server shop" in report["not_compared"][0]
    assert next(effect["subject"] for effect in report["effects"]) == "refund on shop"

    (own_request,) = project.events("http")
    assert (own_request["url"], own_request["made_by"]) == (f"{server.url}/refunds", "shop")
    assert [(e["path"], e["written_by"]) for e in project.events("file")] == [
        ("receipt.txt", "shop")
    ]
    calls = {(e["mcp"]["method"], e["mcp"].get("name")): e["mcp"] for e in project.events("mcp")}
    assert (("initialize", None) in calls) == (style == "handshake")
    assert calls["tools/call", "refund"]["server_messages"][0]["method"] == "notifications/progress"
    assert calls["resources/read", "shop://policy"]["result"]["contents"][0]["text"]


def test_a_changed_argument_is_located(project, backend, server, tmp_path):
    record_over_stdio(project, server, tmp_path, 2, "handshake")
    project.edit("sdk_agent.py", '"refund", {"order": 42}', '"refund", {"order": 43}')
    (divergence,) = project.diverges()
    assert (divergence["path"], divergence["cause"]) == (
        "params.arguments.order",
        "tool arguments changed",
    )
    assert project.show(step=divergence["step"])["events"][0]["mcp"]["name"] == "refund"


@pytest.mark.parametrize(
    ("major", "style", "transport"),
    [*((*sdk, "streamable-http") for sdk in SDKS), (1, "handshake", "sse")],
)
def test_http(project, server, tmp_path, major, style, transport):
    python, script = (
        mcp.python_with_sdk(major),
        mcp.write_shop_server(tmp_path / "tools", server.url),
    )
    port = mcp.free_port()
    url = f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
    project.add_agent("mcp/sdk_agent.py")
    with mcp.listening([python, script, transport, port], port, cwd=script.parent):
        done = project.record(python, "sdk_agent.py", style, url)
    assert done.stdout.splitlines() == expected_output(style, stdio=False)
    assert project.replay()["divergences"] == []
    results = {e["mcp"]["name"]: e["mcp"]["result"] for e in project.events("mcp")}
    assert results["refund"]["content"][0]["text"] == "see receipt.txt"

    # With one call fewer every later id moves, and the later calls must still be answered.
    project.edit("sdk_agent.py", "print(json.loads(", "print(49) # ")
    report = project.replay("--code", "current", status=1)
    assert report["outcome"] == "exit status 0"
    assert [d["kind"] for d in report["divergences"]] == ["missing"]
