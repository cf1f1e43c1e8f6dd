"""Calls `look_up` at a URL, with the official SDK and OAuth's client credentials."""

import asyncio
import sys

import httpx2
import mcp
from mcp.client.auth.extensions.client_credentials import ClientCredentialsOAuthProvider
from mcp.client.streamable_http import streamable_http_client


class Storage:
    async def nothing(self, value=None):
        return None

    get_tokens = set_tokens = get_client_info = set_client_info = nothing


async def main():
    url = sys.argv[1]
    auth = ClientCredentialsOAuthProvider(url, Storage(), "shop-agent", "k8Zq2LmN4vXw7RtY")
    async with (
        httpx2.AsyncClient(auth=auth) as http,
        streamable_http_client(url, http_client=http) as streams,
        mcp.ClientSession(*streams) as session,
    ):
        await session.initialize()
        print((await session.call_tool("look_up", {})).content[0].text)


asyncio.run(main())
