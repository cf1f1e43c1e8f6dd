"""Clients of the two debugging protocols, as an editor is one."""

import json
import re
import socket
from itertools import count


def port_of(process):
    """Reads `replay debug --port 0` until it names its port."""
    said = ""
    for line in process.stderr:
        said += line
        if found := re.search(r"attach to 127\.0\.0\.1:(\d+)", line):
            return int(found[1])
    raise AssertionError(said)


class DapClient:
    def __init__(self, port):
        self._socket = socket.create_connection(("127.0.0.1", port), timeout=90)
        self._reader, self._numbers, self._unread = self._socket.makefile("rb"), count(1), []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._reader.close()
        self._socket.close()

    def send(self, command, **arguments):
        number = next(self._numbers)
        request = {"seq": number, "type": "request", "command": command, "arguments": arguments}
        body = json.dumps(request).encode()
        self._socket.sendall(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        return number

    def _take(self, key, value):
        while not (found := next((m for m in self._unread if m.get(key) == value), None)):
            head = self._reader.readline()
            assert head, f"no {value} in {self._unread}"
            self._reader.readline()
            self._unread.append(json.loads(self._reader.read(int(head.split(b":")[1]))))
        self._unread.remove(found)
        return found

    def ask(self, command, **arguments):
        response = self._take("request_seq", self.send(command, **arguments))
        assert response["success"], response
        return response.get("body")

    def event(self, name):
        return self._take("event", name).get("body")

    def attach(self, breakpoints=None):
        """In the order of the specification, which is VS Code's."""
        self.ask("initialize", adapterID="debugpy", pathFormat="path", linesStartAt1=True)
        self.send("attach", justMyCode=True)
        self.event("initialized")
        for path, lines in (breakpoints or {}).items():
            places = [{"line": line} for line in lines]
            self.ask("setBreakpoints", source={"path": str(path)}, breakpoints=places)
        self.ask("configurationDone")

    def stopped(self):
        """Waits for a stop, and returns its thread and its top frame."""
        thread = self.event("stopped")["threadId"]
        return thread, self.ask("stackTrace", threadId=thread)["stackFrames"][0]

    def value(self, frame, expression):
        return self.ask("evaluate", expression=expression, frameId=frame["id"])["result"]
