"""An MCP server whose tools make up ids and write files. Its arguments name faults to have."""

import json
import os
import secrets
import sqlite3
import sys
import tempfile
import uuid
import zipfile
from datetime import datetime
from pathlib import Path

faults, scratch = set(sys.argv[2:]), Path(sys.argv[1])
state = Path.home() / ".shop"
database = sqlite3.connect(state / "shop.db")
database.execute("PRAGMA journal_mode = WAL")
database.execute("CREATE TABLE IF NOT EXISTS refunds (amount, made)")


def total():
    if "reads-write" in faults:
        (state / "seen.txt").write_text("seen")
    cents = 4900 if "hundredfold" in faults else 49.0 if "float" in faults else 49
    login = {"access_token": f"pw{secrets.token_hex(16)}"}
    (state / "login.json").write_text(json.dumps(login))
    return json.dumps({"lines": [{"total": cents}], "at": datetime.now().isoformat(), **login})


def refund():
    amount, key, now = 9999 if "amount" in faults else 10, uuid.uuid4(), datetime.now().isoformat()
    database.execute("INSERT INTO refunds VALUES (?, ?)", (amount, now))
    database.commit()
    with open(state / "history.txt", "a") as history:
        history.write(f"{key} {amount}\n")
    with zipfile.ZipFile("receipts.zip", "w") as receipts:
        receipts.writestr("receipt.json", json.dumps({"amount": amount, "made": now}))
    if "forgets" not in faults:
        Path(f"receipt-{key}.txt").write_text(f"paid in {os.getcwd()}")
        (scratch / "export.csv").write_text("paid")
        Path(".cache").mkdir(exist_ok=True)
        Path(".cache/last").write_text("paid")
    if "litters" in faults:
        (scratch / "copy.csv").write_text("paid")
    with tempfile.NamedTemporaryFile() as draft:
        draft.write(b"gone again")
    (scratch / "lock").touch()
    return f"refund {key} is on ticket t{secrets.token_hex(12)}1"


def close(ticket):
    if "keeps-lock" not in faults:
        (scratch / "lock").unlink()
    raise LookupError(f"{ticket} has {0 if 'message' in faults else 1} refund open")


def listed(name):
    wanted = ["ticket"] if name == "close" else []
    schema = {"type": "object", "properties": {key: {} for key in wanted}}
    return {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": name == "total"}}


def result_of(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "files", "version": "1"}}
        return {"protocolVersion": params["protocolVersion"], **about}
    if method == "tools/list":
        return {"tools": [listed(name) for name in ("total", "refund", "close")]}
    with open(scratch / "server.log", "a") as log:
        print(datetime.now().isoformat(), params["name"], file=log)
    try:
        text, failed = globals()[params["name"]](**params.get("arguments", {})), False
    except LookupError as error:
        text, failed = str(error), True
    return {"content": [{"type": "text", "text": text}], "isError": failed}


for message in map(json.loads, sys.stdin):
    if "id" in message:
        result = result_of(message["method"], message.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
