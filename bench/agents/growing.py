"""Streamed calls with 2 kB more history in each. It uses no SDK, whose cost would hide ours."""

import http.client
import json
import os
import random
import sys

connection = http.client.HTTPConnection(os.environ["URL"].removeprefix("http://"))
words, history, sent = random.Random(1), b"", 0
for _ in range(int(sys.argv[1])):
    text = " ".join(f"w{words.randrange(10000):04}" for _ in range(350))
    history += json.dumps({"role": "user", "content": text}).encode() + b","
    body = b'{"model":"m","stream":true,"messages":[' + history[:-1] + b"]}"
    connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
    sent += len(body) + len(connection.getresponse().read())
print(sent)
