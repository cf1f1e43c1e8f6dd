"""A server with no SDK whose tools change after `log_in`. Arguments name faults."""

import json
import sys


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def tools(is_logged_in):
    def tool(name, *required):
        return {"name": name, "inputSchema": {"type": "object", "required": list(required)}}

    if not is_logged_in:
        return [tool("log_in"), *[tool("search")] * ("late-search" not in sys.argv)]
    refund = tool("refund", *["currency"] * ("currency" in sys.argv))
    return [tool("search"), tool("log_out"), *[refund] * ("no-refund" not in sys.argv)]


is_logged_in = False
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "initialize":
        send(id=request["id"], result={"protocolVersion": "2024-11-05", "capabilities": {}})
    elif request["method"] == "tools/list":
        send(id=request["id"], result={"tools": tools(is_logged_in)})
    elif request["method"] == "tools/call":
        if request["params"]["name"] == "log_in":
            is_logged_in = True
            send(method="notifications/tools/list_changed")
        send(id=request["id"], result={"content": [{"type": "text", "text": "done"}]})
