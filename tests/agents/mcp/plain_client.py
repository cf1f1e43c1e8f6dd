"""An MCP client with no SDK, for one-behaviour agents."""

import json
import subprocess
import sys


class Client:
    def __init__(self, *flags, ids=range(1000)):
        command = [sys.executable, "plain_server.py", *flags]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, **pipes, text=True, env={})
        self.ids = iter(ids)

    def send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def receive(self):
        for line in self.process.stdout:
            text, brace, rest = line.partition('{"jsonrpc"')
            if text:
                print("stray:", repr(text))
            if brace:
                return json.loads(brace + rest)
        return None

    def ask(self, method, **params):
        self.send(id=(asked := next(self.ids)), method=method, params=params)
        reply = self.receive()
        assert reply is None or json.dumps(reply["id"]) == json.dumps(asked), reply
        return reply and reply.get("result", reply.get("error", reply))

    def call(self, name, **more):
        return self.ask("tools/call", name=name, **more)

    def start(self):
        self.ask("initialize", protocolVersion="2024-11-05")
        self.send(method="notifications/initialized")
        return self
