"""Reads an SMTP client's commands and mails into calls, and reads or makes up the replies."""

import base64
import binascii
import re
from collections import deque
from typing import Any

from replay_mocks.codecs.byte_text import to_bytes, to_text
from replay_mocks.protocols.conversation import (
    GREETING,
    Host,
    Incoming,
    Line,
    Listener,
    Server,
    Unreadable,
    Waiting,
    WireCall,
)

_REPLY = rb"(?:\d{3}-.*\n)*\d{3}(?: .*)?\r?\n"
_HELLOS = ("EHLO", "HELO")
_COMMANDS = (*_HELLOS, "STARTTLS", "AUTH", "MAIL", "RCPT", "DATA", "RSET", "NOOP", "QUIT", "VRFY")
_ADDRESS = re.compile(r"(?i)(?:FROM|TO):\s*<?([^>\s]*)>?(.*)")
_LONGEST_LINE = 1 << 16


class _Client:
    """The part that a listener and a server share. Only a mail itself is more than setup."""

    def __init__(self, host: Host) -> None:
        self.host, self.calls = host, deque[WireCall]()
        self._incoming = Incoming(self._read)
        self.last_code = ""
        """That of the server's last reply, which says whether a secret or a mail comes next."""
        self._envelope: dict[str, Any] = {}
        self._user: dict[str, str] = {}
        self._mechanism, self._proofs = "", 0
        self._hello = b""

    def from_client(self, data: bytes) -> None:
        self._incoming.feed(data)

    def ask(self, call: WireCall) -> None:
        self.calls.append(call)
        self.host.ask(call)

    def greet(self) -> None:
        self.ask(WireCall(GREETING, {}, is_setup=True))

    def on_proof(self) -> None:
        """Called when the client has answered a challenge of its login."""

    def _read(self, incoming: Incoming) -> Waiting[None]:
        while True:
            line = yield from incoming.through(b"\n")
            code, self.last_code = self.last_code, ""
            if code == "334":
                self._take_proof(line)
                self.on_proof()
            elif code == "354":
                lines = []
                while line != b".\r\n":
                    lines.append(line.removeprefix(b"."))
                    line = yield from incoming.through(b"\r\n")
                self._send(b"".join(lines))
            elif len(line) > _LONGEST_LINE:
                raise Unreadable("a command is too long")
            else:
                self._command(line)

    def _command(self, line: bytes) -> None:
        verb, _, rest = to_text(line).strip().partition(" ")
        verb, address = verb.upper(), _ADDRESS.match(rest)
        fields: dict[str, Any] = {}
        if verb not in _COMMANDS:
            raise Unreadable("the client sent a command of SMTP that cannot be replayed")
        self.has_client_left = verb == "QUIT"
        if verb in _HELLOS:  # it names the machine
            self._hello = line
        elif verb == "STARTTLS":
            self.host.expect_tls([b"", self._hello, line], _REPLY)
        elif verb == "AUTH":
            mechanism, _, proof = rest.partition(" ")
            fields["mechanism"] = self._mechanism = mechanism.upper()
            self._proofs = 0
            if proof:
                self._take_proof(proof.encode())
        elif verb == "MAIL" and address:
            self._envelope = {"from": address[1], "to": []}
            fields["address"] = address[1]
        elif verb == "RCPT" and address:
            self._envelope.setdefault("to", []).append(f"{address[1]}{address[2]}")
            fields["address"] = address[1]
        elif rest:
            fields["argument"] = rest
        self.ask(WireCall(f"/{verb}", fields, is_setup=True))

    def _take_proof(self, line: bytes) -> None:
        try:
            text = to_text(base64.b64decode(line))
        except binascii.Error:
            return
        user, secret, self._proofs = "", "", self._proofs + 1
        if self._mechanism == "PLAIN":
            user, _, secret = text.partition("\0")[2].partition("\0")
        elif self._mechanism == "LOGIN":
            user, secret = (text, "") if self._proofs == 1 else ("", text)
        elif self._mechanism == "CRAM-MD5":
            user = text.rpartition(" ")[0]
        elif found := re.search(r"(?:user|a)=([^\x01,]*).*auth=Bearer ([^\x01]*)", text):
            user, secret = found.groups()
        self.host.learn([("password", secret)])
        self._user |= {"user": user} if user else {}

    def _send(self, data: bytes) -> None:
        from replay_mocks.protocols.smtp import mail  # the email package is slow to load

        self.ask(WireCall("/SEND", self._envelope | self._user | mail.fields_of(data)))
        self._envelope = {}


class SmtpListener(_Client, Listener):
    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._from_server = Incoming(self._read_server)
        self._farewell: list[Line] = []
        self.greet()

    def farewell(self) -> list[Line]:
        return self._farewell

    def from_server(self, data: bytes) -> None:
        self._from_server.feed(data)

    def _read_server(self, incoming: Incoming) -> Waiting[None]:
        while True:
            lines = [(yield from incoming.through(b"\n", _LONGEST_LINE))]
            while lines[-1][3:4] == b"-":
                lines.append((yield from incoming.through(b"\n", _LONGEST_LINE)))
            self.last_code = to_text(lines[-1][:3])
            reply = to_text(b"".join(lines)).rstrip("\r\n")
            if not self.calls and self.last_code == "421":  # it hangs up on an idle client
                self._farewell.append(("reply", reply))
                continue
            if not (self.calls and self.last_code.isdecimal()):
                raise Unreadable("the server's reply is not in SMTP")
            self.host.note(self.calls[0], "reply", reply)
            if self.last_code != "334":
                self.host.finish(self.calls.popleft(), 200 if self.last_code < "400" else 400)


class SmtpServer(_Client, Server):
    def on_proof(self) -> None:
        self.advance()

    def push(self, line: Line) -> None:
        self.host.to_client(to_bytes(line[1]) + b"\r\n")

    def advance(self) -> None:
        while self.calls and self.last_code != "334":
            call = self.calls[0]
            if call.lines:
                self.last_code = call.lines[0][1][:3]
                self.push(call.lines.popleft())
            elif not call.is_answered:
                return
            elif self.calls.popleft().path == "/QUIT":
                self.host.hang_up()
