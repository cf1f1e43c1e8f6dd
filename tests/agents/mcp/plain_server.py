"""An old, untidy MCP server with no SDK."""

import json
import os
import signal
import sys
import time


def send(prefix="", **message):
    print(prefix + json.dumps({"jsonrpc": "2.0", **message}), flush=True)


if "--banner" in sys.argv:
    print("Starting up...\n", flush=True)
calls = 0
for line in sys.stdin:
    request = json.loads(line)
    params, reply_to = request.get("params", {}), request.get("id")
    name, calls = params.get("name"), calls + 1
    if "id" not in request:
        continue
    if request["method"] == "initialize":
        send(id=reply_to, result={"protocolVersion": "2024-11-05", "capabilities": {}})
    elif request["method"] != "tools/call":
        send(id=reply_to, error={"code": -32601, "message": "no such method"})
    elif name == "glued":
        send("debug: {working}", id=reply_to, result={"ok": True})
    elif name == "large":
        send(id=reply_to, result={"text": os.urandom(2_500_000).hex()})
    elif name == "sample":
        send(id=reply_to, method="sampling/createMessage", params={"maxTokens": 5})
        send(id=reply_to, result={"heard": json.loads(sys.stdin.readline())["result"]})
    elif name == "screenshot":
        with open(shot := os.path.abspath("../shot.png"), "wb") as file:
            file.write(bytes([calls, 255]))
        with open("log.txt", "a") as file:
            file.write(f"{calls},")
        send(id=reply_to, result={"path": shot})
    elif name == "crash":
        sys.exit(1)
    else:
        send(id=reply_to, result={"pid": os.getpid(), "calls": calls})
if "--stubborn" in sys.argv:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(100)
