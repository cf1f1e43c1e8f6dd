"""An agent on the official SDK, 1.x or 2.x. Arguments: a style, then a URL or a server's command."""

import asyncio
import contextlib
import json
import sys
from pathlib import Path

import mcp
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult

style, target, *arguments = sys.argv[1:]


async def confirm(context, request):
    print("asked:", request.message)
    return ElicitResult(action="accept", content={"sure": True})


async def progress(done, total, message):
    print("progress:", done, total)


@contextlib.asynccontextmanager
async def connect():
    if target.endswith("/sse"):
        transport = sse_client(target)
    elif "://" in target:
        transport = streamable_http_client(target)
    else:
        transport = stdio_client(mcp.StdioServerParameters(command=target, args=arguments))
    if style == "discover":
        async with mcp.Client(transport) as client:
            yield client
        return
    async with (
        transport as streams,
        mcp.ClientSession(*streams[:2], elicitation_callback=confirm) as session,
    ):
        await session.initialize()
        yield session


async def main():
    async with connect() as shop:
        print(sorted(tool.name for tool in (await shop.list_tools()).tools))
        print(json.loads((await shop.call_tool("look_up", {"order": 42})).content[0].text)["total"])
        print(Path("receipt.txt").exists())
        await shop.call_tool("refund", {"order": 42}, progress_callback=progress)
        if "://" not in target:
            print(Path("receipt.txt").read_text())
        if style == "handshake":
            print((await shop.call_tool("close_account", {"name": "ann"})).content[0].text)
        print((await shop.read_resource("shop://policy")).contents[0].text)
        print((await shop.get_prompt("apology", {"name": "ann"})).messages[0].content.text)


asyncio.run(main())
