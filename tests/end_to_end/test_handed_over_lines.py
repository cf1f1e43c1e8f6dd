"""The lines of steps that another task or thread makes for the agent: MCP, gRPC and a thread pool's work."""

import pytest

from tests.end_to_end.test_grpc import SHOP
from tests.end_to_end.test_source_lines import OTHER_PYTHONS
from tests.support import mcp, services

WITH_TASKS = ["python", *(python for python in OTHER_PYTHONS if not python.endswith(".9"))]

MCP_SERVER = """\
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "shop", "version": "1"}},
        "tools/list": {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": []},
    }
    if "id" in asked:
        answer = {"jsonrpc": "2.0", "id": asked["id"], "result": results[asked["method"]]}
        print(json.dumps(answer), flush=True)
"""
MCP_AGENT = """\
import asyncio, sys, mcp
from mcp.client.stdio import stdio_client
SERVER = mcp.StdioServerParameters(command=sys.executable, args=["server.py"])
async def first(shop):
    await shop.call_tool("echo", {"line": 5})
async def second(shop):
    await shop.call_tool("echo", {"line": 7, "long": "x" * 200_000})
async def main():
    async with stdio_client(SERVER) as streams, mcp.ClientSession(*streams) as shop:
        await shop.initialize()
        await shop.list_tools()
        await shop.call_tool("echo", {"line": 12, "jsonrpc": "2.0", "id": 0})
        await asyncio.gather(first(shop), first(shop), second(shop))
        await asyncio.gather(shop.call_tool("echo", {"line": 14}), shop.call_tool("echo", {"line": 14}))
asyncio.run(main())
"""


def lines_of(project, *kinds, id="run"):
    return [event["where"] for event in project.events(*kinds, id=id)]


@pytest.mark.parametrize("major", [1, 2])
def test_calls_of_the_mcp_sdk_have_the_lines_that_wait_for_them(direct, major):
    direct.write("server.py", MCP_SERVER)
    direct.write("agent.py", MCP_AGENT)
    direct.record(mcp.python_with_sdk(major), "agent.py")
    # The third is the notification that ends the handshake, for which nothing waits.
    expected = [n and f"agent.py:{n}" for n in (9, 10, "", 11, 12, 5, 5, 7, 14, 14)]
    assert lines_of(direct, "mcp") == expected
    assert lines_of(direct, "mcp", id=direct.replay()["replay_id"])[1:] == expected[1:]
    direct.edit("agent.py", '"line": 12', '"line": 13')
    direct.edit("agent.py", "import asyncio", "\nimport asyncio")
    assert direct.diverges()[0]["where"] == "agent.py:13"


@pytest.mark.parametrize("major", [1, 2])
def test_two_mcp_sessions_with_equal_ids_do_not_swap_lines(direct, major):
    direct.write("server.py", MCP_SERVER)
    source = MCP_AGENT.partition("async def main")[0] + (
        "async def main():\n"
        "    async with stdio_client(SERVER) as a, stdio_client(SERVER) as b:\n"
        "        async with mcp.ClientSession(*a) as one, mcp.ClientSession(*b) as other:\n"
        "            for shop in one, other: await shop.initialize(); await shop.list_tools()\n"
        "            await asyncio.gather(first(one), second(other))\n"
        "asyncio.run(main())\n"
    )
    direct.write("agent.py", source)
    direct.record(mcp.python_with_sdk(major), "agent.py")
    # Only 2.x keeps the message that it has sent, by which its sender is known.
    expected = ["agent.py:5", "agent.py:7"] if major == 2 else ["", ""]
    assert sorted(lines_of(direct, "mcp")[-2:]) == expected


def test_a_client_of_the_agents_own_has_the_line_that_writes(direct):
    direct.write("server.py", MCP_SERVER)
    direct.write(
        "agent.py",
        """\
        import json, subprocess, sys
        server = subprocess.Popen([sys.executable, "server.py"], stdin=-1, stdout=-1, bufsize=0)
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a"}}
        line = lambda **fields: json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\\n"
        server.stdin.write(line(id=1, method="initialize", params=hello)); server.stdout.readline()
        server.stdin.write(line(id=2, method="tools/list")); server.stdout.readline()
        server.communicate()
        """,
    )
    direct.record("python", "agent.py")
    assert lines_of(direct, "mcp") == ["agent.py:2", "agent.py:5", "agent.py:6"]


GRPC_SYNC = """\
import grpc, os, threading
channel = grpc.insecure_channel(os.environ["ADDRESS"])
pay, nowhere = channel.unary_unary("/Shop/Pay"), grpc.insecure_channel(os.environ["CLOSED"])
pay(b"/not/a/method")
for _ in range(3): pay(b"5", timeout=30)
listed = channel.unary_stream("/Shop/List")(b"6")
list(listed)
channel.stream_unary("/Shop/Sum")(iter([b"a", b"b"]))
for _ in range(2): pay.future(b"9").result()
try: nowhere.unary_unary("/Shop/Pay")(b"10")
except grpc.RpcError: pay(b"11")
thread = threading.Thread(target=lambda: pay(b"12")); thread.start(); thread.join()
for _ in range(2): list(channel.unary_stream("/Shop/List")(b"13"))
"""
GRPC_ASYNC = """\
import asyncio, grpc, os
async def main():
    async with grpc.aio.insecure_channel(os.environ["ADDRESS"]) as channel:
        pay = channel.unary_unary("/Shop/Pay")
        await pay(b"5")
        for _ in range(3): await pay(b"6", timeout=30)
        await asyncio.gather(*(pay(b"%d" % n) for n in range(4)))
        [each async for each in channel.unary_stream("/Shop/List")(b"8")]
        echo = channel.stream_stream("/Shop/Echo")()
        await echo.write(b"one"); await echo.read(); await echo.done_writing(); await echo.code()
        one = pay(b"11")
        other = pay(b"12")
        await one, await other
        await pay(b"14")
asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("agent", "lines"),
    [
        (GRPC_SYNC, (4, 5, 5, 5, 6, 8, 8, 9, 9, 11, 12, 13, 13)),
        # Calls of one method that two lines have begun can reach the wire in either order.
        (GRPC_ASYNC, (5, 6, 6, 6, 7, 7, 7, 7, 8, 9, "", "", 14)),
    ],
    ids=["sync", "aio"],
)
def test_calls_of_grpc_have_the_lines_that_began_them(direct, agent, lines):
    expected = [line and f"agent.py:{line}" for line in lines]
    direct.write("agent.py", agent)
    with services.Grpc({"Shop": SHOP}) as stopped:
        direct.env["CLOSED"] = f"127.0.0.1:{stopped.port}"
    with services.Grpc({"Shop": SHOP}) as shop:
        direct.env["ADDRESS"] = f"127.0.0.1:{shop.port}"
        direct.record("python", "agent.py")
    assert lines_of(direct, "grpc") == expected
    assert lines_of(direct, "grpc", id=direct.replay()["replay_id"]) == expected


POOL_LIBRARY = """\
import asyncio, subprocess, time

def echo(word, delay=0):
    time.sleep(delay)
    subprocess.run(["true", word])

async def in_a_task(word):
    await asyncio.create_task(asyncio.to_thread(echo, word))
"""
POOL_AGENT = """\
import asyncio, sys
sys.path.append("site-packages")
from library import *
async def early(): await asyncio.to_thread(echo, "4")
async def late(): await asyncio.to_thread(echo, "5", 0.02)
async def main():
    for _ in range(10): await asyncio.gather(early(), late(), early())
    await asyncio.get_running_loop().run_in_executor(None, echo, "8")
    await in_a_task("9")
    background = asyncio.create_task(in_a_task("none"))
    while not background.done(): await early()
asyncio.run(main())
asyncio.run(in_a_task("13"))
class Slow(asyncio.SelectorEventLoop):
    run_in_executor = slowed(asyncio.SelectorEventLoop.run_in_executor)
Slow().run_until_complete(early())
"""
SLOWED = """
def slowed(function):
    return lambda *arguments: (function(*arguments), time.sleep(0.3))[0]
"""


@pytest.mark.parametrize("python", WITH_TASKS)
def test_a_pools_work_has_the_line_that_waits_for_it_whichever_thread_is_first(direct, python):
    direct.write("site-packages/library.py", POOL_LIBRARY + SLOWED)
    direct.write("agent.py", POOL_AGENT)
    direct.record(python, "agent.py")
    found = {(event["arguments"][1], event["where"]) for event in direct.events("command")}
    assert found == {("none", ""), *((str(n), f"agent.py:{n}") for n in (4, 5, 8, 9, 13))}


def test_the_uname_that_openais_async_client_runs_has_the_line_of_the_call(direct, server):
    direct.env |= {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "sk-fake"}
    direct.write(
        "agent.py",
        """\
        import asyncio, openai
        async def main():
            await openai.AsyncOpenAI().models.retrieve("m")
        asyncio.run(main())
        """,
    )
    direct.record("python", "agent.py")
    [uname] = direct.events("command")
    assert (uname["arguments"], uname["where"]) == (["uname", "-p"], "agent.py:3")
