"""A server on the official SDK 2.x that closes each call's stream early. Its argument is a port."""

import sys

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.streamable_http import EventMessage, EventStore


class Events(EventStore):
    def __init__(self):
        self.sent = []

    async def store_event(self, stream_id, message):
        self.sent.append((stream_id, message))
        return str(len(self.sent))

    async def replay_events_after(self, last_event_id, send_callback):
        wanted = self.sent[int(last_event_id) - 1][0]
        for number, (stream, message) in enumerate(self.sent, 1):
            if number > int(last_event_id) and stream == wanted and message:
                await send_callback(EventMessage(message, str(number)))
        return wanted


server = MCPServer("shop", log_level="CRITICAL")


@server.tool()
async def total(order: int, ctx: Context) -> int:
    await ctx.close_sse_stream()
    return 49


server.run("streamable-http", port=int(sys.argv[1]), event_store=Events(), retry_interval=50)
