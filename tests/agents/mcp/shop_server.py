"""An MCP server on the official SDK, 1.x or 2.x. Arguments: a transport and a port, or none."""

import json
import sys
import urllib.request
from pathlib import Path

from mcp.types import ToolAnnotations
from pydantic import BaseModel

try:
    from mcp.server.mcpserver import Context, MCPServer

    IS_V2 = True
except ImportError:
    from mcp.server.fastmcp import Context
    from mcp.server.fastmcp import FastMCP as MCPServer

    IS_V2 = False

SHOP_URL = "{shop_url}"
server = MCPServer("shop", log_level="ERROR")


class Confirmation(BaseModel):
    sure: bool


@server.tool(annotations=ToolAnnotations(readOnlyHint=True))
def look_up(order: int) -> dict[str, int]:
    return {"order": order, "total": 49}


@server.tool()
async def refund(order: int, ctx: Context) -> str:
    await ctx.report_progress(1, 2)
    body = json.dumps({"order": order}).encode()
    urllib.request.urlopen(f"{SHOP_URL}/refunds", body).close()
    Path("receipt.txt").write_text(f"refunded {order}")
    return "see receipt.txt"


@server.tool()
async def close_account(name: str, ctx: Context) -> str:
    answer = await ctx.elicit(f"Close {name}?", Confirmation)
    return f"{answer.action}: closed {name}"


@server.resource("shop://policy")
def policy() -> str:
    return "Refunds within 30 days."


@server.prompt()
def apology(name: str) -> str:
    return f"Apologise to {name}."


if len(sys.argv) == 1:
    server.run()
elif IS_V2:
    server.run(sys.argv[1], port=int(sys.argv[2]))
else:
    server.settings.port = int(sys.argv[2])
    server.run(sys.argv[1])
