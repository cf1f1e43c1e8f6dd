"""Calls `refund` as a task, with the official SDK 1.x. Arguments: the server's command."""

import asyncio
import os
import sys
import warnings

import mcp
from mcp.client.stdio import stdio_client
from mcp.types import CallToolResult, ElicitResult

warnings.simplefilter("ignore")


async def confirm(context, request):
    return ElicitResult(action="accept", content={})


async def main():
    command, *arguments = sys.argv[1:]
    server = mcp.StdioServerParameters(command=command, args=arguments, env=dict(os.environ))
    async with (
        stdio_client(server) as streams,
        mcp.ClientSession(*streams, elicitation_callback=confirm) as session,
    ):
        await session.initialize()
        await session.list_tools()
        tasks = session.experimental
        task = (await tasks.call_tool_as_task("refund", {"order": 42})).task.taskId
        await tasks.get_task(task)
        print((await tasks.get_task_result(task, CallToolResult)).content[0].text)


asyncio.run(main())
