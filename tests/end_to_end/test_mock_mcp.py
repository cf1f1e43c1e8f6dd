"""`replay mock serve` as an MCP server, with the real one deleted."""

import json
import shutil
import subprocess

import httpx
import pytest

from tests.support import mcp
from tests.support.mocks import STATELESS_META, assert_valid, http_mock, recording_project, request
from tests.support.project import BIN

# By trace id: the SDK's major version, the client's style, and the transport.
RECORDINGS = {
    "old": (1, "handshake", "sse"),
    "web": (1, "handshake", "streamable-http"),
    "new": (2, "discover", "stdio"),
}
SAMPLED = {"role": "assistant", "model": "m", "content": {"type": "text", "text": "hi"}}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with recording_project(tmp_path_factory) as (project, server):
        project.add_agent("mcp/sdk_agent.py")
        script = mcp.write_shop_server(project.root / "tools", server.url)
        for name, (major, style, transport) in RECORDINGS.items():
            python, port = mcp.python_with_sdk(major), mcp.free_port()
            agent = python, "sdk_agent.py", style
            if transport == "stdio":
                project.record(*agent, python, "tools/shop_server.py", id=name)
                continue
            url = f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
            with mcp.listening([python, script, transport, port], port, cwd=script.parent):
                project.record(*agent, url, id=name)
        shutil.rmtree(script.parent)
    return project


def run_agent(project, major, *arguments):
    command = [mcp.python_with_sdk(major), "sdk_agent.py", *map(str, arguments)]
    done = subprocess.run(
        command, cwd=project.root, env=project.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return [line for line in done.stdout.splitlines() if line not in ("True", "refunded 42")]


def expected(style):
    asked = ["asked: Close ann?", "accept: closed ann"] * (style == "handshake")
    start = ["['close_account', 'look_up', 'refund']", "49", "progress: 1.0 2.0"]
    return [*start, *asked, "Refunds within 30 days.", "Apologise to ann."]


def over_stdio(project, messages, *arguments):
    lines = "".join(json.dumps(message) + "\n" for message in messages)
    done = project.cli("mock", "serve", *arguments, stdin=lines)
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize(
    ("trace", "major", "style"),
    [("old", 1, "handshake"), ("web", 2, "discover")],
)
def test_the_sdk_over_stdio(shop, trace, major, style):
    assert run_agent(shop, major, style, BIN / "replay", "mock", "serve", trace) == expected(style)


@pytest.mark.parametrize(
    ("trace", "major", "style"),
    [("web", 1, "handshake"), ("old", 2, "handshake"), ("new", 2, "discover")],
)
def test_the_sdk_over_http(shop, trace, major, style):
    with http_mock(shop, trace) as url:
        assert url.startswith("http://127.0.0.1:")
        assert run_agent(shop, major, style, url) == expected(style)


@pytest.mark.parametrize(
    ("trace", "revision"),
    [("old", "2024-11-05"), ("old", "2026-07-28"), ("new", "2025-11-25"), ("new", "2026-07-28")],
)
def test_calls_in_any_order_fit_the_official_schemas(shop, trace, revision):
    is_stateless = revision == "2026-07-28"
    meta = {"progressToken": "p", **(STATELESS_META if is_stateless else {})}
    calls = {
        "GetPromptResult": ("prompts/get", {"name": "apology", "arguments": {"name": "ann"}}),
        "CallToolResult": ("tools/call", {"name": "refund", "arguments": {"order": 42}}),
        "ReadResourceResult": ("resources/read", {"uri": "shop://policy"}),
        "ListToolsResult": ("tools/list", {}),
        1: ("tools/call", {"name": "refund", "arguments": {"order": 43}}),
        2: ("resources/read", {"uri": "shop://polcy"}),
        3: ("completion/complete", {}),
    }
    if not is_stateless:
        calls = {"InitializeResult": ("initialize", {"protocolVersion": revision})} | calls
    else:
        calls["DiscoverResult" if trace == "new" else 4] = "server/discover", {}
    messages = [request(id, method, **params, _meta=meta) for id, (method, params) in calls.items()]
    sent = over_stdio(shop, messages, trace)

    (progress,) = (message for message in sent if "id" not in message)
    replies = {message["id"]: message for message in sent if "id" in message}
    assert replies.keys() == calls.keys()
    codes = {id: reply["error"]["code"] for id, reply in replies.items() if "error" in reply}
    assert codes == {1: -32602, 2: -32602 if is_stateless else -32002, 3: -32601} | (
        {4: -32601} if 4 in calls else {}
    )
    assert "params.arguments.order: recorded 42, got 43" in replies[1]["error"]["message"]
    assert replies[2]["error"]["data"]["nearest"]["params"] == {"uri": "shop://policy"}
    assert_valid(progress, revision, "ProgressNotification")
    for id, reply in replies.items():
        assert_valid(reply, revision, "JSONRPCMessage")
        if isinstance(id, str):
            assert_valid(reply["result"], revision, id)


def test_two_sessions_with_the_same_ids_stay_apart(shop):
    def events(response):
        return (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))

    closing = request(0, "tools/call", name="close_account", arguments={"name": "ann"})
    with http_mock(shop, "web") as url, httpx.Client(trust_env=False) as client:
        greetings = [client.post(url, json=request(0, "initialize")) for _ in range(2)]
        one, two = ({"mcp-session-id": reply.headers["mcp-session-id"]} for reply in greetings)
        with (
            client.stream("POST", url, json=closing, headers=one) as first,
            client.stream("POST", url, json=closing, headers=two) as second,
        ):
            first, second = events(first), events(second)
            question = next(first)
            assert (question["id"], next(second)["id"]) == (0, 0)
            yes = {"action": "accept", "content": {"sure": True}}
            for headers, result in ((two, {"action": "decline"}), (one, yes)):
                answer = {"jsonrpc": "2.0", "id": 0, "result": result}
                assert client.post(url, json=answer, headers=headers).status_code == 202
            assert next(first)["result"]["content"][0]["text"] == "accept: closed ann"
            assert 'got "decline"' in next(second)["error"]["message"]
        assert client.get(url).status_code == 405
        assert client.post(url, content="{").status_code == 400
        assert (
            client.post(url, json=closing, headers={"origin": "http://a.test"}).status_code == 403
        )
    assert_valid(question, "2025-11-25", "ElicitRequest")


def test_an_untidy_server_with_a_large_result_and_sampling(project):
    project.add_agent("mcp/plain_client.py"), project.add_agent("mcp/plain_server.py")
    recorded = project.record_python(f"""
        from plain_client import Client
        client = Client("--banner").start()
        client.call("glued"), print(client.call("large")["text"][-40:])
        client.send(id=9, method="tools/call", params={{"name": "sample"}})
        client.send(id=client.receive()["id"], result={SAMPLED})
        client.receive()
    """)
    with project.start("mock", "serve", "run", stdin=subprocess.PIPE) as mock:

        def exchange(message):
            print(json.dumps(message), file=mock.stdin, flush=True)
            return json.loads(mock.stdout.readline())

        assert exchange(request(0, "server/discover"))["error"]["code"] == -32601
        question = exchange(request(0, "tools/call", name="sample"))
        assert question["method"] == "sampling/createMessage"
        assert exchange(request("0", "tools/call", name="glued"))["result"] == {"ok": True}
        reply = exchange({"jsonrpc": "2.0", "id": question["id"], "result": SAMPLED})
        assert (reply["id"], reply["result"]) == (0, {"heard": SAMPLED})
        text = exchange(request(7, "tools/call", name="large"))["result"]["text"]
        assert (len(text), text[-40:]) == (5_000_000, recorded.stdout.split()[-1])
        exchange(request(8, "tools/call", name="sample"))
        mock.stdin.close()
        assert mock.wait() == 0


def test_a_question_on_the_sessions_own_stream_is_asked_too(project, tmp_path):
    python, port = mcp.python_with_sdk(1), mcp.free_port()
    script = mcp.write_shop_server(tmp_path / "tools", project.env["URL"])
    related = 'await ctx.elicit(f"Close {name}?", Confirmation)'
    unrelated = 'await ctx.session.elicit(f"Close {name}?", Confirmation.model_json_schema())'
    assert related in script.read_text()
    script.write_text(script.read_text().replace(related, unrelated))
    project.add_agent("mcp/sdk_agent.py")
    with mcp.listening([python, script, "streamable-http", port], port, cwd=script.parent):
        project.record(python, "sdk_agent.py", "handshake", f"http://127.0.0.1:{port}/mcp")
    closing = request(0, "tools/call", name="close_account", arguments={"name": "ann"})
    assert [m.get("method") for m in over_stdio(project, [closing], "run")] == [
        "elicitation/create"
    ]


def test_an_override_reaches_the_sdk(shop):
    rules = '[[mcp]]\ntool = "look_up"\njson = { total = 5 }\n'
    shop.write("rules.toml", rules + '[[mcp]]\ntool = "close_account"\ntext = "not today"')
    with http_mock(shop, "web", "--overrides", "rules.toml") as url:
        lines = run_agent(shop, 1, "handshake", url)
    assert (lines[1], lines[3]) == ("5", "not today")


def test_several_servers_need_a_choice(shop):
    error = shop.cli("mock", "serve", "old", "new", status=2).stderr
    assert "/sse (MCP), shop_server (MCP). Choose one with --server NAME." in error
    error = shop.cli("mock", "serve", "old", "new", "--server", "shop_servr", status=2).stderr
    assert "Did you mean shop_server?" in error
    (reply,) = over_stdio(
        shop, [request(1, "server/discover")], "old", "new", "--server=shop_server"
    )
    assert reply["result"]["supportedVersions"] == ["2026-07-28"]
