"""Answers one support ticket: `python agent.py 7`. It needs only the standard library."""

import json
import os
import sys
import urllib.request
from pathlib import Path

MODEL = "gpt-4o"
MODEL_URL = os.environ.get("MODEL_URL", "http://127.0.0.1:8642/v1")
SHOP_URL = os.environ.get("SHOP_URL", "http://127.0.0.1:8642")


def send(url: str, body: object = None) -> dict:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        if url.startswith(MODEL_URL):
            raise
        return {"error": error.code}


def look_up(order: int) -> dict:
    return send(f"{SHOP_URL}/orders/{order}")


def refund(order: int) -> dict:
    return send(f"{SHOP_URL}/refunds", {"order": order})


def answer(ticket: int) -> str:
    tools = {"look_up": look_up, "refund": refund}
    schema = {"type": "object", "properties": {"order": {"type": "integer"}}}
    offered = [{"type": "function", "function": {"name": n, "parameters": schema}} for n in tools]
    messages = [
        {"role": "system", "content": Path(__file__).with_name("prompt.txt").read_text()},
        {"role": "user", "content": f"Please refund order {1000 + ticket}"},
    ]
    while True:
        asked = {"model": MODEL, "messages": messages, "tools": offered}
        said = send(f"{MODEL_URL}/chat/completions", asked)["choices"][0]["message"]
        messages.append(said)
        if not said.get("tool_calls"):
            return said["content"]
        for call in said["tool_calls"]:
            result = tools[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)}
            )


if __name__ == "__main__":
    print(answer(int(sys.argv[1])))
