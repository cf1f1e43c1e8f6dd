"""The tools that the model may call."""

import asyncio
import uuid

from langchain_core.tools import BaseTool, tool
from mcp import Client
from mcp.types import TextContent
from psycopg_pool import AsyncConnectionPool
from redis.asyncio import Redis

from support_desk import mail
from support_desk.logs import timed
from support_desk.protos.payments_pb2 import RefundRequest
from support_desk.protos.payments_pb2_grpc import PaymentsStub


def make_tools(
    orders: Client, pool: AsyncConnectionPool, redis: Redis, payments: PaymentsStub
) -> list[BaseTool]:
    @tool
    async def look_up_order(order_id: int) -> str:
        """Returns an order's customer, total and status."""
        with timed("order looked up", order_id=order_id):
            result = await orders.call_tool("look_up_order", {"order_id": order_id})
        return "\n".join(part.text for part in result.content if isinstance(part, TextContent))

    @tool
    async def refund_order(order_id: int, amount_cents: int) -> str:
        """Pays an amount back to the customer. An order is refunded once at most."""
        async with redis.lock(f"refund:{order_id}", timeout=60), pool.connection() as database:
            earlier = await database.execute(
                "select refund_id from shop_refunds where order_id = %s", [order_id]
            )
            if await earlier.fetchone():
                return "This order has been refunded before."
            request = RefundRequest(
                order_id=order_id, amount_cents=amount_cents, idempotency_key=str(uuid.uuid4())
            )
            with timed("refund paid", order_id=order_id):
                reply = await payments.Refund(request, timeout=30)
            await database.execute(
                "insert into shop_refunds (order_id, refund_id, amount_cents) values (%s, %s, %s)",
                [order_id, reply.refund_id, amount_cents],
            )
        return f"Refunded as {reply.refund_id}."

    @tool
    async def send_mail(to: str, subject: str, text: str) -> str:
        """Sends a mail to a customer."""
        with timed("mail sent", to=to):
            await asyncio.to_thread(mail.send, to, subject, text)
        return "Sent."

    return [look_up_order, refund_order, send_mail]
