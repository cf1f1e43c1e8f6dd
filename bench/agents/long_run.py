"""Holds 100 conversations of 50 streamed model calls, each followed by a tool's request."""

import http.client
import json
import os

server = http.client.HTTPConnection(os.environ["URL"].removeprefix("http://"))


def send(method, path, body=None):
    server.request(method, path, body, {"Content-Type": "application/json"})
    return server.getresponse().read().decode()


for conversation in range(100):
    task = send("GET", f"/tasks/{conversation}")
    messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": task}]
    for _ in range(50):
        asked = json.dumps({"model": "m", "stream": True, "messages": messages}).encode()
        events = send("POST", "/v1/chat/completions", asked).split("data: ")[1:]
        *words, last = (json.loads(event)["choices"][0]["delta"] for event in events)
        said = "".join(word["content"] for word in words)
        messages.append({"role": "assistant", "content": said, "tool_calls": last["tool_calls"]})
        for call in last["tool_calls"]:
            result = send("GET", f"/orders/{json.loads(call['function']['arguments'])['order']}")
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
