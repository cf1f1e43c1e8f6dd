"""Makes a list of calls with the official SDK. Arguments: a style, the calls as JSON, a command.

`$` in an argument stands for the last word of the result before.
"""

import asyncio
import contextlib
import json
import os
import sys

import mcp
from mcp.client.stdio import stdio_client
from mcp.types import ElicitResult

style, calls, command, *arguments = sys.argv[1:]


async def confirm(context, request):
    return ElicitResult(action="accept", content={"sure": True})


@contextlib.asynccontextmanager
async def connect():
    passed = {name: value for name, value in os.environ.items() if name.startswith("SHOP_")}
    transport = stdio_client(mcp.StdioServerParameters(command=command, args=arguments, env=passed))
    if style == "discover":
        async with mcp.Client(transport, elicitation_callback=confirm) as client:
            yield client
        return
    async with (
        transport as streams,
        mcp.ClientSession(*streams, elicitation_callback=confirm) as session,
    ):
        await session.initialize()
        yield session


async def main():
    async with connect() as server:
        await server.list_tools()
        last = ""
        for name, given in json.loads(calls):
            given = {key: last if value == "$" else value for key, value in given.items()}
            result = (await server.call_tool(name, given)).model_dump(by_alias=True)
            last = result["content"][0]["text"].split()[-1]
            print(name, "failed" if result["isError"] else "worked")


asyncio.run(main())
