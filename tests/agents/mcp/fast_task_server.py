"""A shop on FastMCP, whose refund is a 2026-07-28 task that asks first. Arguments name faults."""

import asyncio
import sys

from fastmcp import Context, FastMCP
from fastmcp_tasks import TasksExtension
from mcp import types

server = FastMCP("shop")
server.add_extension(TasksExtension())
QUESTION = types.ElicitRequestFormParams(
    message="Sure?", requested_schema={"type": "object", "properties": {}}
)


@server.tool(task=True)
async def refund(order: int, ctx: Context) -> dict | types.InputRequiredResult:
    if not ctx.input_responses:
        return types.InputRequiredResult(
            input_requests={"sure": types.ElicitRequest(params=QUESTION)}
        )
    if ctx.input_responses["sure"].action != "accept":
        return {"total": 0}
    await asyncio.sleep(0.1)
    with open("refunds.txt", "a") as file:
        print(order, file=file)
    return {"total": 4900 if "cents" in sys.argv else 49}


server.run(show_banner=False)
