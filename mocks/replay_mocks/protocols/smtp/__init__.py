"""SMTP. A call is one mail with its envelope."""

import re
from typing import Any

from replay_mocks.exchange import Exchange, Request, Response
from replay_mocks.protocols import wire
from replay_mocks.protocols.base import Operation, Path
from replay_mocks.protocols.conversation import Host, Line, Listener, Server
from replay_mocks.protocols.smtp.conversation import SmtpListener, SmtpServer

_HELLO = re.compile(rb"(?i)EHLO|HELO")
_REPLY = re.compile(r"[2-5]\d\d( .*)?")
_USUAL = {"RSET": "250 OK", "NOOP": "250 OK", "QUIT": "221 Bye", "DATA": "354 Go ahead"}
_PARTS = {"from": "sender", "to": "recipient"}


def _recipients(exchange: Exchange) -> str:
    listed = wire.fields_of(exchange.request).get("to")
    return ",".join(str(each).split(" ")[0] for each in listed) if isinstance(listed, list) else "-"


class Smtp(wire.SocketProtocol):
    scheme, kind = "smtp", "mail"

    def begins(self, greeting: bytes, first: bytes) -> bool:
        return greeting.startswith(b"220") and (not first or bool(_HELLO.match(first)))

    def listener(self, host: Host) -> Listener:
        return SmtpListener(host)

    def server(self, host: Host) -> Server:
        return SmtpServer(host)

    def subject(self, exchange: Exchange) -> str:
        if not wire.is_setup(exchange):
            return wire.brief(f"mail to {_recipients(exchange)}")
        given = wire.fields_of(exchange.request).values()
        return wire.brief(
            " ".join(["SMTP", exchange.request.url.rpartition("/")[2], *map(str, given)])
        )

    def name(self, exchange: Exchange) -> str:
        return f"MAIL {_recipients(exchange)}"

    def effect(self, fields: dict[str, Any], exchange: Exchange) -> Operation:
        return Operation("write", "it sends a mail")

    def operation(self, exchange: Exchange) -> Operation:
        """Leaves out the headers that differ each time when one mail is sent twice."""
        operation = super().operation(exchange)
        headers = operation.arguments[1].get("headers") if operation.arguments else None
        for name in ("date", "message-id") if isinstance(headers, dict) else ():
            operation.arguments[1]["headers"].pop(name, None)
        return operation

    def outcome(self, exchange: Exchange) -> str:
        return str(next((value for _, value in reversed(wire.last_lines(exchange))), ""))

    def error(self, message: str) -> list[Line]:
        return [("reply", f"554 {' '.join(message.split())}")]

    def with_result(self, exchange: Exchange, result: Any) -> Response:
        if not _REPLY.fullmatch(reply := str(result)):
            raise ValueError("give the server's reply, such as `550 No such user`")
        return wire.answer_of([("reply", reply)], 200 if reply < "400" else 400)

    def part_at(self, fields: dict[str, Any], path: Path) -> str:
        if "headers" in path[:-1]:
            return f"mail header {path[path.index('headers') + 1]}"
        if path[0] == "address":
            return "mail address"
        return f"mail {_PARTS.get(str(path[0])) or wire.spelled(path)}"

    def usual_answer(self, request: Request) -> list[Line] | None:
        reply = _USUAL.get(request.url.rpartition("/")[2])
        return [("reply", reply)] if reply else None
