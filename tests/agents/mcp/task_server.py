"""A shop on the official SDK 1.x, whose refund is a task that asks first. Arguments name faults."""

import os
import sys
import urllib.request
import warnings

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

warnings.simplefilter("ignore")
server = Server("shop")
server.experimental.enable_tasks()
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}


@server.list_tools()
async def tools():
    execution = types.ToolExecution(taskSupport="optional")
    return [types.Tool(name="refund", inputSchema=SCHEMA, execution=execution)]


@server.call_tool()
async def refund(name, arguments):
    async def work(task):
        answer = await task.elicit("Sure?", {"type": "object", "properties": {}})
        if answer.action == "accept":
            urllib.request.urlopen(f"{os.environ['SHOP_URL']}/refunds", b"1").close()
        text = '{"total": "49"}' if "text-total" in sys.argv else '{"total": 49}'
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)])

    return await server.request_context.experimental.run_task(work)


async def main():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


anyio.run(main)
