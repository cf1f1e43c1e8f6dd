"""An MCP mock on standard input and output."""

import asyncio
import contextlib
import os
import threading
from typing import Any

from replay_mocks.server.mcp_mock import McpMock
from replay_mocks.server.mcp_session import Session, encoded


async def _write(document: Any) -> None:
    rest = memoryview(encoded(document) + b"\n")
    with contextlib.suppress(BrokenPipeError):  # the client has gone, and its input ends next
        while rest:
            rest = rest[os.write(1, rest) :]


async def serve(mock: McpMock) -> None:
    loop, session = asyncio.get_running_loop(), Session(mock)
    lines: asyncio.Queue[bytes] = asyncio.Queue()

    # A thread, because the event loop cannot watch a file, and limits the length of a line.
    def read() -> None:
        try:
            with open(0, "rb", closefd=False) as source:
                for line in source:
                    loop.call_soon_threadsafe(lines.put_nowait, line)
        finally:
            loop.call_soon_threadsafe(lines.put_nowait, b"")

    async def answer(line: bytes) -> None:
        if reply := await session.take(line, _write):
            await _write(reply)

    os.set_blocking(0, True)
    os.set_blocking(1, True)
    threading.Thread(target=read, daemon=True).start()
    async with asyncio.TaskGroup() as tasks:
        while line := await lines.get():
            if line.strip():
                tasks.create_task(answer(line))
        await asyncio.sleep(0)  # the last lines may hold answers
        session.close()
