"""A scripted model and a scripted shop, on one loopback port.

`python services.py COMMAND...` runs a command beside them.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


def _model_answer(messages: list[dict[str, Any]]) -> dict[str, Any]:
    results = [json.loads(message["content"]) for message in messages if message["role"] == "tool"]
    if len(results) >= 2:
        return {"role": "assistant", "content": "I am sorry about that. Your $49 is on its way."}
    function = {"name": "refund" if results else "look_up", "arguments": '{"order": 1042}'}
    call = {"id": f"call_{len(results) + 1}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


class Services(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.refunds = 0
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def added_to(self, environment: Mapping[str, str]) -> dict[str, str]:
        direct = {k: v for k, v in environment.items() if not k.lower().endswith("_proxy")}
        return direct | {"MODEL_URL": f"{self.url}/v1", "SHOP_URL": self.url}

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def answer(self, path: str, body: Any) -> tuple[int, object]:
        if path.endswith("/chat/completions"):
            message = _model_answer(body["messages"])
            reason = "tool_calls" if "tool_calls" in message else "stop"
            return 200, {"choices": [{"index": 0, "message": message, "finish_reason": reason}]}
        if path.endswith("/refunds"):
            self.refunds += 1
            if self.refunds == 1:  # the money has left, but the answer says otherwise
                return 504, {"error": "the payment provider was slow"}
            return 200, {"order": body["order"], "refunded": True}
        return 200, {"order": 1042, "total": 49, "refunded": self.refunds > 0}


class _Handler(BaseHTTPRequestHandler):
    server: Services

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, document = self.server.answer(self.path, json.loads(body or "null"))
        data = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self) -> None:
        self.do_POST()

    def log_message(self, format: str, *args: Any) -> None:
        pass


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("Give a command, as in: python services.py python agent.py")
    services = Services()
    status = subprocess.call(sys.argv[1:], env=services.added_to(os.environ))
    print(f"The shop paid {services.refunds} refunds.")
    sys.exit(status)
