"""A scripted model and a shop that counts its refunds: `python services.py [PORT]`.

The model follows the system prompt's last rule, and its words vary with the prompt and its name.
"""

import json
import secrets
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

refunds: list[int] = []


def tool_call(name: str, order: int) -> dict:
    function = {"name": name, "arguments": json.dumps({"order": order})}
    call = {"id": f"call_{secrets.token_hex(6)}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def model(name: str, messages: list[dict]) -> dict:
    prompt, order = messages[0]["content"], int(messages[1]["content"].split()[-1])
    results = [json.loads(each["content"]) for each in messages if each["role"] == "tool"]
    if not results:
        return tool_call("look_up", order)
    if len(results) == 1 and (results[0].get("delivered") or "only if" not in prompt):
        return tool_call("refund", order)
    text = "Your order has not arrived yet, so I cannot refund it."
    if len(results) > 1:
        text = "I tried to refund you." if "error" in results[1] else "Your refund is on its way."
    greeting = "Thank you for writing. " * ("kindly" in prompt)
    return {"role": "assistant", "content": greeting + text + " Goodbye!" * ("mini" in name)}


def answer(method: str, path: str, body: dict) -> dict:
    if path.endswith("/chat/completions"):
        said = model(body["model"], body["messages"])
        reason = "tool_calls" if "tool_calls" in said else "stop"
        sizes = {"prompt_tokens": json.dumps(body), "completion_tokens": json.dumps(said)}
        return {
            "choices": [{"index": 0, "message": said, "finish_reason": reason}],
            "usage": {name: len(text) // 4 for name, text in sizes.items()},
        }
    if path == "/refunds" and method == "POST":
        refunds.append(body["order"])
        return {"refunded": True}
    if path == "/refunds":
        return {"refunds": len(refunds)}
    order = int(path.rpartition("/")[2])
    if path.startswith("/parcels/"):
        return {"carrier": "Swift Post"}
    return {"order": order, "total": 49, "delivered": (order - 1000) % 3 != 0}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        data = json.dumps(answer(self.command, self.path, body)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST

    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int([*sys.argv, 8642][1])), Handler)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
