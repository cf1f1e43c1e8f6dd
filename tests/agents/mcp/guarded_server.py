"""A shop on the official SDK 2.x, whose refund asks first. With a port, it serves HTTP."""

import os
import sys
import urllib.request
from typing import Annotated

from mcp.server.mcpserver import Elicit, MCPServer, Resolve
from mcp.types import ToolAnnotations
from pydantic import BaseModel

server = MCPServer("shop", log_level="CRITICAL")


class Confirmation(BaseModel):
    sure: bool


def ask(order: int) -> Elicit[Confirmation]:
    return Elicit(f"Refund {order}?", Confirmation)


@server.tool(annotations=ToolAnnotations(readOnlyHint=True))
def look_up(order: int) -> dict[str, int]:
    return {"order": order, "total": 49}


@server.tool()
def refund(order: int, answer: Annotated[Confirmation, Resolve(ask)]) -> str:
    urllib.request.urlopen(f"{os.environ['SHOP_URL']}/refunds", str(order).encode()).close()
    return "refunded"


if len(sys.argv) == 1:
    server.run()
else:
    server.run("streamable-http", port=int(sys.argv[1]))
