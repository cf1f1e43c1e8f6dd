"""Times the sends of calls through the openai SDK. Every other call uses writev(), which gets no line."""

import os
import socket
import statistics
import time

from openai import OpenAI

plain_send, spent = socket.socket.send, []


def timed_send(connection, data):
    started = time.perf_counter()
    size = (
        plain_send(connection, data) if len(spent) % 2 else os.writev(connection.fileno(), [data])
    )
    spent[-1] += time.perf_counter() - started
    return size


socket.socket.send = timed_send
client, whole = OpenAI(), []
for _ in range(400):
    spent.append(0)
    started = time.perf_counter()
    messages = [{"role": "user", "content": "word " * 400}]
    list(client.chat.completions.create(model="m", messages=messages, stream=True))
    whole.append(time.perf_counter() - started)
print(statistics.median(spent[::2]) - statistics.median(spent[1::2]), statistics.median(whole))
