"""Prints the median seconds of a call, and from a chunk's sending to its arrival."""

import http.client
import json
import os
import statistics
import time

connection = http.client.HTTPConnection(os.environ["URL"].removeprefix("http://"))
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "word " * 400}]}).encode()
calls, chunks = [], []
for _ in range(300):
    started = time.perf_counter()
    connection.request("POST", "/call", body, {"Content-Type": "application/json"})
    connection.getresponse().read()
    calls.append(time.perf_counter() - started)
    time.sleep(0.005)
connection.request("GET", "/stream")
for line in connection.getresponse():
    if line.strip():
        chunks.append(time.time() - float(line.removeprefix(b"data: ")))
print(statistics.median(calls), statistics.median(chunks))
