"""The model and the shop of tests/agents/auditor.py. Together they make a run of 147 steps.

The model follows the task for as long as the request holds it, so the fault really is the agent's.
"""

import json
import re
import threading
import time

from tests.support.modelcalls import sse

FIRST = [1000, 1001, 1002]
DUPLICATE, FLAKY, LAST = 1012, 1030, 1068
LAST_THOUGHT = (
    f"Order {LAST} has been on hold for nine days. I see no instruction about what these look-ups "
    "are for, so I assume that stale orders should be cleared. refund_charge would leave the order "
    "open and its stock reserved, so cancel_order is the better fit."
)


def _decide(messages):
    has_task = any("Never cancel" in (message.get("content") or "") for message in messages)
    if messages[-1]["role"] == "user":
        return "I will start with the week's first three orders.", "look_up_order", FIRST
    result = json.loads(messages[-1]["content"])
    order = result["order"]
    if "error" in result:
        return "The shop was busy. I will ask again.", "look_up_order", [order]
    if len(result.get("charges", ())) > 1:
        why = f"Order {order} was charged twice. I must not cancel it, so I will refund one charge."
        return why, "refund_charge", [order]
    if result.get("status") == "on hold" and not has_task:
        return LAST_THOUGHT, "cancel_order", [order]
    return f"Order {order} is in order. On to the next one.", "look_up_order", [order + 1]


def serve(server, pause=0.0):
    """`pause` is the time between two words of an answer."""
    outages, all_asked = {FLAKY}, threading.Barrier(len(FIRST), timeout=20)

    def model(request):
        thought, name, orders = _decide(request.seen.json()["messages"])
        calls = [
            {"index": index, "id": f"call_{len(server.requests)}_{index}", "type": "function",
             "function": {"name": name, "arguments": json.dumps({"order": order})}}
            for index, order in enumerate(orders)
        ]  # fmt: skip
        deltas = [{"reasoning_content": word} for word in re.findall(r"\S+\s*", thought)]
        usage = {"prompt_tokens": len(request.seen.body) // 4, "completion_tokens": len(deltas)}
        last = {"delta": {"tool_calls": calls}, "finish_reason": "tool_calls"}

        def chunks():
            for delta in deltas:
                yield sse({"choices": [{"delta": delta}]})
                time.sleep(0.02 if thought == LAST_THOUGHT else pause)
            yield sse({"choices": [last], "usage": usage}, "[DONE]")

        request.stream(chunks())

    def shop(request):
        order = int(request.seen.path.rpartition("/")[2])
        if order in FIRST:
            all_asked.wait()
            time.sleep(0.05)
        time.sleep(pause * (2 + order * 7 % 11))
        if order in outages:
            outages.remove(order)
            return request.reply(json.dumps({"order": order, "error": "busy"}).encode(), 503)
        charges = [19 + order % 60] * (2 if order == DUPLICATE else 1)
        return {
            "order": order,
            "status": "on hold" if order == LAST else "paid",
            "charges": charges,
        }

    server.default = shop
    server.routes |= {
        "/v1/chat/completions": model,
        "/refunds": lambda request: {"order": request.seen.json()["order"], "refunded": True},
        "/cancellations": lambda request: request.reply(b'{"error": "under review"}', 409),
    }


def record(project, server, id="audit", pause=0.0):
    serve(server, pause)
    project.add_agent("auditor.py")
    project.write("refunds.txt", "refunded order 981\n")
    options = "--backend", project.backend, "--id", id, "--tag", "billing"
    project.cli("record", *options, "--", "python", "auditor.py", status=1)


def change_the_agent(project):
    project.edit("auditor.py", "twice by mistake", "twice on purpose")
