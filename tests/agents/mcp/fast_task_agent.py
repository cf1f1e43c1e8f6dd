"""Calls `refund` with FastMCP's client, which follows a task. Arguments: the server's command."""

import asyncio
import sys

import fastmcp_tasks  # noqa: F401
from fastmcp import Client
from fastmcp.client.transports import StdioTransport


async def confirm(message, response_type, params, context):
    return {}


async def main():
    transport = StdioTransport(sys.argv[1], sys.argv[2:], keep_alive=False)
    async with Client(transport, elicitation_handler=confirm) as client:
        await client.list_tools()
        print((await client.call_tool("refund", {"order": 42})).structured_content)


asyncio.run(main())
