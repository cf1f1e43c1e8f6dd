"""Times the sends of calls through the openai SDK. Every other call uses writev(), which gets no line.

Real bytes wake the proxy, which may take the core for longer than all that is measured. So each send is
timed with no bytes, which finds its line all the same, and the bytes follow by writev().

With `task`, each call is made in a task that has no frame of this file.
"""

import asyncio
import os
import socket
import statistics
import sys
import time

from openai import AsyncOpenAI, OpenAI

plain_send, spent = socket.socket.send, []


def timed_send(connection, data):
    started = time.perf_counter()
    plain_send(connection, b"") if len(spent) % 2 else os.writev(connection.fileno(), [b""])
    spent[-1] += time.perf_counter() - started
    return os.writev(connection.fileno(), [data])


async def in_a_task(client):
    async for _ in await asyncio.create_task(client.chat.completions.create(**ASKED)):
        pass


# As the agent's own frame, it would end the search before any of the SDK's was read.
timed_send.__code__ = timed_send.__code__.replace(co_filename="<timer>")
socket.socket.send = timed_send
ASKED = {"model": "m", "messages": [{"role": "user", "content": "word " * 400}], "stream": True}
loop = asyncio.new_event_loop() if sys.argv[1] == "task" else None
client, whole = AsyncOpenAI() if loop else OpenAI(), []
for _ in range(400):
    spent.append(0)
    started = time.perf_counter()
    if loop:
        loop.run_until_complete(in_a_task(client))
    else:
        list(client.chat.completions.create(**ASKED))
    whole.append(time.perf_counter() - started)
print(statistics.median(spent[::2]) - statistics.median(spent[1::2]), statistics.median(whole))
