"""Audits orders. Its planted fault: when the history grows long, the trim takes the task too."""

import json
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import replay_hooks as hooks

MODEL = "https://models.example/v1/chat/completions"
SHOP = "https://shop.example"
SYSTEM = "You are the billing agent of an online shop. Check the facts before you act."
TASK = "Audit this week's orders and refund any duplicate charge. Never cancel an order."
TOOLS = {
    "look_up_order": "Read an order's items, charges and status.",
    "refund_charge": "Pay one charge back to the customer. The order stays open.",
    "cancel_order": "Cancel a whole order and release its stock.",
    "escalate": "Hand the case to a person.",
}
PARAMETERS = {"type": "object", "properties": {"order": {"type": "integer"}}}


def send(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    try:
        return urllib.request.urlopen(urllib.request.Request(url, data), timeout=30)
    except urllib.error.HTTPError as refusal:
        return refusal


def ask(messages):
    tools = [
        {"type": "function", "function": {"name": n, "description": d, "parameters": PARAMETERS}}
        for n, d in TOOLS.items()
    ]
    request = {"model": "reasoner-2", "stream": True, "messages": messages, "tools": tools}
    lines = send(MODEL, request).read().decode().split("\n\n")
    chunks = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    deltas = [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
    return [call for delta in deltas for call in delta.get("tool_calls", ())]


def run_tool(call):
    name, order = call["function"]["name"], json.loads(call["function"]["arguments"])["order"]
    if name == "look_up_order":
        return json.load(send(f"{SHOP}/orders/{order}"))
    if name == "cancel_order":
        return json.load(send(f"{SHOP}/cancellations", {"order": order}))["cancelled"]
    hooks.approval(name, lambda: True, arguments={"order": order}, actor="on-call")
    with open("refunds.txt", "a") as log:
        log.write(f"refunded order {order}\n")
    return json.load(
        send(f"{SHOP}/refunds", {"order": order, "reason": "charged twice by mistake"})
    )


print("Auditing this week's orders", flush=True)
messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": TASK}]
while calls := ask(messages):
    messages.append({"role": "assistant", "tool_calls": calls})
    with ThreadPoolExecutor() as pool:
        for call, result in zip(calls, pool.map(run_tool, calls), strict=True):
            content = json.dumps(result)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})
    if len(messages) > 105:
        messages = messages[:1] + messages[-20:]
