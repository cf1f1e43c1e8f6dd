"""What recording and replaying share: following the agent's connections and logging them.

An answerer decides how each lookup, connection and request ends. `Recorder` asks the real world,
and `Replayer` asks a trace.
"""

import abc
import errno
import math
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from replay_mocks import hooks
from replay_mocks.codecs import websocket
from replay_mocks.exchange import (
    Body,
    Ending,
    Origin,
    Request,
    Response,
    SocketMessage,
    without_headers,
)
from replay_mocks.mcp import stdio
from replay_runner.base import limits
from replay_runner.engine.datagrams import DatagramLog
from replay_runner.engine.exchange_log import ExchangeLog
from replay_runner.engine.log import RunLog
from replay_runner.engine.pending_exchange import PendingExchange, Sender
from replay_runner.engine.request_lines import RequestLines
from replay_runner.proxy import messages as m
from replay_runner.proxy.link import Link
from replay_runner.proxy.messages import Message
from replay_runner.sandbox.observer import UNIX, Attempt, Spawn, address_of, plain_host
from replay_runner.sandbox.sandbox import Sandbox
from replay_runner.trace.events import Connection, Outcome
from replay_runner.trace.redaction.stand_ins import StandIns
from replay_runner.trace.redaction.vault import Vault

CONNECT_ERRORS = {
    "refused": errno.ECONNREFUSED,
    "timed out": errno.ETIMEDOUT,
    "unreachable": errno.EHOSTUNREACH,
}
LOOKUP_ERRORS = {"name not found": 3, "lookup failed": 2}
AT_SEVERAL = "at several addresses"
"""In a failed connection's detail: the client tried more than one address of the name."""


def _host_in(head: m.RequestHead) -> tuple[str, int]:
    """The host and the port that a request names. The host is empty if they cannot be read."""
    try:
        parts = urlsplit(f"//{head.authority}")
        default = 443 if head.proxied_scheme == "https" else 80
        return plain_host(parts.hostname or ""), parts.port or default
    except ValueError:
        return "", 0


class Answerer(abc.ABC):
    """The base of `Recorder` and `Replayer`: follows and logs the agent's connections."""

    def __init__(self, log: RunLog, on_output: Callable[[int, bytes], None]) -> None:
        self.log = log
        self._on_output = on_output
        self.attempts: dict[int, Attempt] = {}
        """Where each connection leads. Through a proxy, that is the host which was last asked for."""
        self.proxies: dict[int, Attempt] = {}
        """The connections to proxies, as they were dialled."""
        self.pending_exchanges: dict[tuple[int, int], PendingExchange] = {}
        self.used: Counter[int] = Counter()
        """For each connection, how many requests it has carried."""
        self.noted: set[int] = set()
        self.secured: set[int] = set()
        """The connections whose TLS has begun."""
        self.on_noted: Callable[[str], object] = lambda _address: None
        """Hears of each connection or lookup that becomes a step, before the agent learns its end."""
        self.request_lines = RequestLines(log)
        self._hello_at: dict[int, float] = {}
        self._datagrams = DatagramLog(log, self.host_at, self.runs_in_a_replay)
        self._last_end = -math.inf
        """When an exchange last ended."""
        self._named: set[int] = set()
        self._blocked: set[str] = set()
        self.exchanges = ExchangeLog(log)
        self.stand_ins = StandIns(Vault(b"", {}), {})
        """A real run has none."""
        self.is_over = False

    def attach(self, sandbox: Sandbox, proxy: Link) -> None:
        self.sandbox, self.proxy = sandbox, proxy
        sandbox.handlers["passed"] = self._on_passed
        self._datagrams.attach(sandbox)
        self.request_lines.attach(sandbox)

    @abc.abstractmethod
    def on_lookup(self, lookup: int, name: str) -> None: ...

    @abc.abstractmethod
    def dial(self, attempt: Attempt) -> None: ...

    @abc.abstractmethod
    def respond(self, message: Message, pending: PendingExchange | None) -> None:
        """Called after each message from the proxy has been taken in."""

    @abc.abstractmethod
    def on_unreadable(self, number: int, protocol: str, problem: str = "") -> None:
        """Called when a connection carries something that a trace cannot hold. `problem` says why."""

    @abc.abstractmethod
    def on_input_taken(self) -> None: ...

    @abc.abstractmethod
    def on_spawn(self, child: Spawn) -> None: ...

    @abc.abstractmethod
    def on_owner(self, process: int, tap: int) -> None: ...

    def on_output(self, stream: int, data: bytes) -> None:
        self._on_output(stream, data)
        self.log.stream("stdout" if stream == 1 else "stderr", data)

    def on_connect(self, attempt: Attempt) -> None:
        self.request_lines.catch_up()
        attempt = replace(attempt, where=self.log.source_lines.of_connect(attempt.thread))
        self.attempts[attempt.id] = attempt
        self.dial(attempt)

    def on_abandoned(self, attempt_id: int) -> None:
        self.note_connection(attempt_id, "timed out")

    def on_own_port(self, port: int) -> None:
        self.log.fact("own port", str(port))

    def on_blocked(self, address: str, protocol: str, process: int, program: str) -> None:
        if address not in self._blocked:
            self._blocked.add(address)
            self.note(address, "blocked", protocol=protocol, process=process, program=program)

    def _on_passed(self, words: list[str], data: bytes) -> None:
        """Notes traffic that the init let go ahead, and that a trace cannot hold."""
        program, _, host = os.fsdecode(data).partition("\0")
        process, protocol, port = int(words[0]), words[1], int(words[2])
        if protocol == "udp":
            host = self.host_at(host, process)
        address = address_of(host, port) if port or protocol == "udp" else host
        if address not in self._blocked:
            self._blocked.add(address)
            self.note(address, "opaque", protocol=protocol, process=process, program=program)
            self.on_passed(address, protocol)

    def runs_in_a_replay(self, process: int, thread: int) -> bool:
        """Whether a process is no MCP server's, and its thread, unless 0, works for no hooked function."""
        return True

    def on_passed(self, address: str, protocol: str) -> None:  # noqa: B027
        """Called once for each address of such traffic."""

    def host_at(self, host: str, process: int) -> str:
        """Returns the name by which a trace knows a host that the init has reported."""
        return plain_host(host)

    def on_touch(self, path: str, process: int, program: str, thread: int) -> None:
        self.log.time_write(path, process, program, thread)
        self.log.place_write(path, thread)
        self.log.touch(path, process, program)

    def note(self, address: str, outcome: Outcome, **more: Any) -> None:
        fields: dict[str, Any] = {"step": self.log.next_step(), "at": self.log.now()} | more
        self.log.append(Connection(address=address, outcome=outcome, **fields))
        self.on_noted(address)

    def note_connection(
        self, number: int, outcome: Outcome, protocol: str = "tcp", detail: str = ""
    ) -> bool:
        """Notes a connection's outcome, once only. Returns whether this call noted it."""
        if number in self.noted:
            return False
        self.noted.add(number)
        attempt = self.attempts[number]
        self.note(attempt.address, outcome, protocol=protocol, detail=detail,
                  process=attempt.process, program=attempt.program, where=attempt.where)  # fmt: skip
        return True

    def on_proxy(self, message: Message) -> None:
        number, pending = message.connection, self.pending_exchanges.get(message.key)
        match message:
            case m.RequestHead():
                pending = self.pending_exchanges[message.key] = self._begin_exchange(message)
            case m.Roots():
                self.on_roots(message)
                return
            case m.Hello(sni=sni):
                self._hello_at[number] = self.log.now()
                self._name(number, plain_host(sni or ""))
                self.on_hello(number)
            case m.Secured():
                self.secured.add(number)
                hello_at = self._hello_at.pop(number, math.inf)
                if hello_at <= (self.log.now() if self.pending_exchanges else self._last_end):
                    self.log.fact("handshake", f"{number} {hello_at}")
            case m.Tunnel(host=host, port=port):
                self.pass_proxy(number, plain_host(host), port)
                self.on_tunnel(number, host)
            case m.Rejected(error=error):
                self.note_connection(number, "certificate rejected", "tls", error)
            case m.Malformed(error=error):
                self.note_connection(number, "blocked", "http", error)
            case m.RequestData(data=data) if pending and not pending.is_upgraded:
                self.check_size(pending, "agent", data)
                pending.request_data.append(data)
                if pending.head.scheme == stdio.SCHEME:
                    self.request_lines.place_mcp_message(pending, data)
            case m.RequestEnd(trailers=trailers) if pending and trailers:
                # As headers they are redacted and compared like any others.
                pending.head = replace(pending.head, headers=(*pending.head.headers, *trailers))
        self.respond(message, pending)
        if isinstance(message, m.RequestHead) and message.expects_continue and pending:
            self.on_expect(pending)
        if isinstance(message, m.Cancel) and pending:
            self.finish_exchange(pending, "cancelled")
        elif isinstance(message, m.Close):
            for key in [key for key in self.pending_exchanges if key[0] == number]:
                self.finish_exchange(self.pending_exchanges[key], "cancelled")

    def on_expect(self, pending: PendingExchange) -> None:
        """Called when a client waits for `100 Continue`."""
        self.send_continue(pending)

    def send_continue(self, pending: PendingExchange) -> None:
        if pending.head.expects_continue and not pending.continued:
            pending.continued = True
            self.proxy.send(m.Continue(*pending.key))

    def on_roots(self, message: Message) -> None:  # noqa: B027
        """Called when a client has loaded a file of CA certificates."""

    def on_hello(self, number: int) -> None:
        """Decides how a TLS handshake goes on."""
        self.proxy.send(m.Certify(number))

    def on_tunnel(self, number: int, host: str) -> None:
        """Decides how a CONNECT is answered."""
        consent = b"HTTP/1.1 200 Connection established\r\n\r\n"
        self.proxy.send(m.Tunnelled(number, host, consent))

    def pass_proxy(self, number: int, host: str, port: int) -> None:
        """Has a connection to a proxy stand for one to this host, as it is with no proxy set."""
        self.proxies.setdefault(number, self.attempts[number])
        self.attempts[number] = replace(self.attempts[number], host=host, port=port)

    def accepts_name(self, attempt: Attempt, claimed: str) -> bool:
        """Whether a connection is to be known by the name in its handshake or its first request."""
        return False

    def _name(self, number: int, claimed: str) -> None:
        attempt = self.attempts[number]
        is_fixed = number in self.proxies or number in self._named or not attempt.port
        if claimed and not is_fixed:
            self._named.add(number)
            if claimed != attempt.host and self.accepts_name(attempt, claimed):
                self.attempts[number] = replace(attempt, host=claimed)

    def check_size(self, pending: PendingExchange, sender: Sender, data: bytes) -> None:
        pending.sent[sender] += len(data)
        if pending.sent[sender] > limits.BODY_BYTES:
            self.pending_exchanges.pop(
                pending.key, None
            )  # so that it is not stored as the run ends
            what = "a request to" if sender == "agent" else "an answer from"
            raise limits.body_too_large(f"{what} {pending.address}")

    def _begin_exchange(self, head: m.RequestHead) -> PendingExchange:
        number, (host, port) = head.connection, _host_in(head)
        if head.is_for_proxy and host:
            self.pass_proxy(number, host, port)
            # The forwarder still needs the head as it came.
            headers = without_headers(head.headers, "proxy-authorization")
            head = replace(head, headers=headers, scheme=head.proxied_scheme)
        self._name(number, host)
        attempt = self.attempts[number]
        fallback = "localhost" if attempt.host.startswith(UNIX) else attempt.address
        head.authority = head.authority or fallback
        origin = Origin(
            process=attempt.process, program=attempt.program, connection=number,
            thread=attempt.thread_number, task=attempt.task, position=self.used[number],
        )  # fmt: skip
        self.used[number] += 1
        is_no_step = attempt.host == hooks.HOST and head.target in ("/v1/version", "/v1/working")
        step = 0 if is_no_step else self.log.next_step()
        if self.log.appends and step and head.method not in ("GET", "HEAD"):
            self.log.appends.look(step)
        is_a_hook = attempt.host == hooks.HOST
        is_a_call = not is_a_hook or head.target.removeprefix("/v1/") in hooks.WITH_RESULT
        if self.log.open_contents and is_a_call:
            self.log.open_contents.before_request(step, origin, is_a_hook=is_a_hook)
        self.log.threads.request_began(step, number, is_multiplexed=head.is_http2)
        pending = PendingExchange(head.key, step, self.log.now(), attempt.address, origin, head)
        self.request_lines.begin(pending)
        return pending

    def is_fresh(self, number: int) -> bool:
        """Whether a connection has carried no request, and has no outcome yet."""
        return not (number in self.noted or self.used[number])

    def begin_call(self, head: m.RequestHead, body: bytes, follows: int) -> PendingExchange:
        """Begins the exchange of a whole call that was read from a conversation."""
        pending = self.pending_exchanges[head.key] = self._begin_exchange(head)
        pending.request_data = [body]
        if follows:
            pending.origin = pending.origin.model_copy(update={"follows": follows})
        self.check_size(pending, "agent", body)
        return pending

    def request_of(self, pending: PendingExchange) -> Request:
        if pending.request is None:
            with self.stand_ins.hearing_the_agent():
                pending.request = self.exchanges.redacted_request(pending)
            pending.request_data = []
        return pending.request

    def reply(self, pending: PendingExchange, response: Response) -> None:
        """Sends the agent a whole answer, and logs nothing."""
        send, key = self.proxy.send, pending.key
        send(m.ResponseHead(*key, response.status, headers=response.headers))
        send(m.ResponseData(*key, response.body.read()))
        send(m.ResponseEnd(*key))

    def take_frames(self, pending: PendingExchange, sender: Sender, data: bytes) -> list[bytes]:
        """Logs the WebSocket messages in `data`, and returns the payloads of its pings."""
        if pending.protocol != "websocket":
            return []
        self.check_size(pending, sender, data)
        if sender not in pending.readers:
            pending.readers[sender] = websocket.Reader(sent_by_client=sender == "agent")
        pings = []
        for kind, payload in pending.readers[sender].feed(data):
            if kind == "ping":
                pings.append(payload)
            else:
                body = Body(self.log.redactor.data(payload))
                pending.messages.append(
                    SocketMessage(sender=sender, type=kind, body=body, at=self.log.now())
                )
        if pending.readers[sender].broken:
            self.on_unreadable(pending.key[0], "websocket")
        return pings

    def finish_exchange(self, pending: PendingExchange, ending: Ending, error: str = "") -> None:
        if self.pending_exchanges.pop(pending.key, None) is None:
            return
        self.request_lines.end(pending)
        self._last_end = self.log.now()
        self.exchanges.append(pending, self.request_of(pending), ending, error, self._last_end)

    def finish_all(self) -> None:
        self.is_over = True
        self._datagrams.finish()
        self.request_lines.close()
        for pending in list(self.pending_exchanges.values()):
            self.finish_exchange(pending, "open")
