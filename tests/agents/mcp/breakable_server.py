"""A shop's MCP server with no SDK, so that it starts fast. Its arguments name faults to have."""

import json
import os
import re
import sys
import threading
import urllib.request
import uuid
from pathlib import Path

faults, tickets = set(sys.argv[1:]), set()


def tool(name, read_only=False, **types):
    properties = {argument: {"type": kind} for argument, kind in types.items()}
    schema = {"type": "object", "properties": properties, "required": list(types)}
    return {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": read_only}}


TOOLS = [
    tool("find_order" if "renamed" in faults else "look_up", True, order="integer"),
    tool("refund", order="integer", **({"currency": "string"} if "currency" in faults else {})),
    tool("open_ticket"),
    tool("close_ticket", ticket="string"),
]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def shop(path, document=None):
    token = os.environ["SHOP_TOKEN"]
    assert "checks-key" not in faults or re.fullmatch(r"sk-[0-9a-f]{24}", token), "not a key"
    headers = {"Authorization": f"Bearer {token}"}
    body = document and json.dumps(document).encode()
    with urllib.request.urlopen(
        urllib.request.Request(os.environ["SHOP_URL"] + path, body, headers)
    ) as response:
        return json.load(response)


def look_up(order):
    if "writes-file" in faults:
        Path("seen.txt").write_text("seen")
    if "posts" in faults:
        shop("/views", {"order": order})
    if order == 404 and "no-error" not in faults:
        raise LookupError("no such order")
    found = {"total": 0} if order == 404 else shop(f"/orders/{order}")
    if "text-total" in faults:
        found["total"] = str(found["total"])
    return json.dumps(found | ({"note": ""} if "extra-field" in faults else {}))


def refund(order, currency=None):
    if "never-asks" not in faults:
        schema = {"type": "object", "properties": {"sure": {"type": "boolean"}}}
        params = {"message": f"Refund {order}?", "requestedSchema": schema}
        send(id="ask", method="elicitation/create", params=params)
        answer = json.loads(input())["result"]
        if answer["action"] != "accept" and "ignores-no" not in faults:
            return "not refunded"
    order += "wrong-order" in faults
    for _ in range(2 if "twice" in faults else 0 if "forgets" in faults else 1):
        shop("/refunds", {"order": order, "key": str(uuid.uuid4())})
    with open(f"receipt-{order}.txt", "x") as receipt:
        receipt.write("refunded")
    return "refunded"


def open_ticket():
    tickets.add(ticket := str(uuid.uuid4()))
    return f"opened {ticket}"


def close_ticket(ticket):
    tickets.remove(ticket)
    return "closed"


def call(name, arguments):
    wanted = next(t for t in TOOLS if t["name"] == name)["inputSchema"]["properties"]
    types = {"integer": int, "string": str}
    if not all(isinstance(arguments.get(key), types[s["type"]]) for key, s in wanted.items()):
        if "crashes" in faults and name == "look_up":
            sys.exit("bad input \x1b[2J<&>\ufffe")
        if "hangs" in faults and name == "close_ticket" and not arguments:
            threading.Event().wait()
        if "lenient" in faults:
            return {"result": {"content": []}}
        return {"error": {"code": -32602, "message": "invalid arguments"}}
    try:
        text, failed = globals()[name](**arguments), False
    except (LookupError, OSError) as error:
        text, failed = repr(error), True
    return {"result": {"content": [{"type": "text", "text": text}], "isError": failed}}


if "dead" in faults:
    sys.exit("no configuration")
for line in sys.stdin:
    message = json.loads(line)
    method, params = message["method"], message.get("params", {})
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "shop", "version": "1"}}
        send(id=message["id"], result={"protocolVersion": params["protocolVersion"], **about})
    elif method == "tools/list":
        send(id=message["id"], result={"tools": TOOLS})
    elif method == "tools/call":
        send(id=message["id"], **call(params["name"], params.get("arguments", {})))
