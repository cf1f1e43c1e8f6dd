"""A small agent that is a server: `counter.py PORT [HOST]`. It passes on only the traceparent."""

import json
import os
import socket
import sys
import time
import urllib.request
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

sessions = set()


class Handler(BaseHTTPRequestHandler):
    def shop(self, path):
        labels = {"traceparent": self.headers["traceparent"]}
        if path.startswith("/buy"):
            labels["X-User-Token"] = self.headers["Authorization"].removeprefix("Bearer ")
        request = urllib.request.Request(os.environ["SHOP_URL"] + path, headers=labels)
        return json.load(urllib.request.urlopen(request))

    def reply(self, document, status=200):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        _, action, subject = self.path.split("/")
        if self.headers["Authorization"] != f"Bearer {os.environ['COUNTER_TOKEN']}":
            self.reply({}, 401)
        elif action == "open":
            sessions.add(session := str(uuid.uuid4()))
            self.reply({"session": session, "for": subject, "stock": self.shop("/old")})
        elif action == "buy":
            self.reply({"known": subject in sessions, "receipt": self.shop(f"/buy/{subject}")})
            self.afterwards()
        else:
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for number in range(1000):
                self.wfile.write(b"data: tick %d\n\n" % number)
                time.sleep(0.05)

    def afterwards(self):
        pass


host = sys.argv[2] if sys.argv[2:] else "127.0.0.1"
ThreadingHTTPServer.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
ThreadingHTTPServer((host, int(sys.argv[1])), Handler).serve_forever()
