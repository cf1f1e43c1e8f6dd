"""A support agent. It knows nothing of Replay Runner, and needs only the standard library."""

import json
import os
import urllib.error
import urllib.request
from typing import Any

SYSTEM_PROMPT = "You are the shop's support agent. Refund orders that arrived damaged."
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "parameters": {"type": "object", "properties": {"order": {"type": "integer"}}},
        },
    }
    for name in ("look_up", "refund")
]


def send(url: str, body: object = None, **headers: str) -> Any:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json", **headers})
    with urllib.request.urlopen(request, timeout=30) as response:
        return json.load(response)


def look_up(order: int) -> Any:
    return send(f"{os.environ['SHOP_URL']}/orders/{order}")


def refund(order: int) -> Any:
    try:
        return send(f"{os.environ['SHOP_URL']}/refunds", {"order": order})
    except urllib.error.HTTPError:
        return send(f"{os.environ['SHOP_URL']}/refunds", {"order": order})  # just try again


def main() -> None:
    messages = [
        {"role": "system", "content": SYSTEM_PROMPT},
        {"role": "user", "content": "Order 1042 arrived broken. I would like my money back."},
    ]
    while True:
        answer = send(
            f"{os.environ['MODEL_URL']}/chat/completions",
            {"model": "scripted", "messages": messages, "tools": TOOLS},
        )["choices"][0]["message"]
        messages.append(answer)
        if not answer.get("tool_calls"):
            print(answer["content"])
            return
        for call in answer["tool_calls"]:
            tool = {"look_up": look_up, "refund": refund}[call["function"]["name"]]
            result = json.dumps(tool(**json.loads(call["function"]["arguments"])))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


if __name__ == "__main__":
    main()
