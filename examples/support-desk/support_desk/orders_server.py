"""An MCP server, over stdio, that looks orders up in PostgreSQL."""

import os

import psycopg
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations
from psycopg.rows import class_row
from pydantic import BaseModel

server = MCPServer("orders")


class Order(BaseModel):
    id: int
    email: str
    total_cents: int
    status: str


@server.tool(annotations=ToolAnnotations(readOnlyHint=True))
def look_up_order(order_id: int) -> Order:
    """Returns an order's customer, total and status."""
    with psycopg.connect(os.environ["DATABASE_URL"], row_factory=class_row(Order)) as database:
        order = database.execute("select * from shop_orders where id = %s", [order_id]).fetchone()
    if order is None:
        raise ValueError(f"There is no order {order_id}.")
    return order


if __name__ == "__main__":
    server.run()
