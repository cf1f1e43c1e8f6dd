"""The HTTP service, which gives each ticket to the agent."""

import sys
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc
from fastapi import FastAPI, Request
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from mcp import Client, StdioServerParameters, stdio_client
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool
from pydantic import BaseModel
from redis.asyncio import Redis

from support_desk import logs, settings
from support_desk.graph import build_graph
from support_desk.protos.payments_pb2_grpc import PaymentsStub
from support_desk.tools import make_tools

ORDERS_SERVER = StdioServerParameters(
    command=sys.executable,
    args=["-m", "support_desk.orders_server"],
    env={"DATABASE_URL": settings.DATABASE_URL},
)


class Ticket(BaseModel):
    text: str


class Answer(BaseModel):
    ticket_id: str
    text: str


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    logs.configure()
    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with (
        AsyncConnectionPool(settings.DATABASE_URL, kwargs=options, open=False) as pool,
        Redis.from_url(settings.REDIS_URL) as redis,
        grpc.aio.insecure_channel(settings.PAYMENTS_ADDRESS) as channel,
        Client(stdio_client(ORDERS_SERVER)) as orders,
    ):
        checkpointer = AsyncPostgresSaver(pool)
        await checkpointer.setup()
        tools = make_tools(orders, pool, redis, PaymentsStub(channel))
        app.state.graph = build_graph(tools, checkpointer)
        yield


app = FastAPI(title="Support desk", lifespan=lifespan)


@app.post("/tickets")
async def answer_ticket(ticket: Ticket, request: Request) -> Answer:
    ticket_id = str(uuid.uuid4())
    with logs.timed("ticket answered", ticket_id=ticket_id):
        state = await request.app.state.graph.ainvoke(
            {"messages": [("user", ticket.text)]}, {"configurable": {"thread_id": ticket_id}}
        )
    return Answer(ticket_id=ticket_id, text=state["messages"][-1].text)
