"""Stands in for the servers of a replay's conversations. The answerer finds each call's answer."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

from replay_mocks.exchange import Exchange, Headers
from replay_mocks.matching.fields import split_url
from replay_mocks.protocols import GRPC, protocol_of, socket_protocol, wire
from replay_mocks.protocols.conversation import (
    GREETING,
    LISTENING,
    Line,
    Server,
    WireCall,
)
from replay_mocks.protocols.grpc.conversation import GrpcServer
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.conversations.host import MALFORMED, SECURED, ConversationHost, problem_in
from replay_runner.engine.pending_exchange import PendingExchange, carries_grpc
from replay_runner.proxy import messages as m
from replay_runner.proxy.messages import Message


@dataclass
class _Served:
    host: ConversationHost
    server: Server
    unended: dict[WireCall, bytes] = field(default_factory=dict)
    """The start of a line whose end is in the next piece, as after an erasure."""


class Serving:
    def __init__(self, answerer: Answerer, recorded: Iterable[Exchange]) -> None:
        self._answerer = answerer
        self._served: dict[tuple[int, int], _Served] = {}
        self._by_call: dict[tuple[int, int], _Served] = {}
        self._greeters: dict[tuple[str, bool], wire.SocketProtocol] = {}
        """By address, and by whether TLS comes first, the protocols in which the server speaks first."""
        self._opens_alone: dict[tuple[str, str], deque[bool]] = defaultdict(deque)
        """For each call of a gRPC method in turn, whether it began with no message."""
        for exchange in recorded:
            protocol, request = protocol_of(exchange), exchange.request
            if isinstance(protocol, wire.SocketProtocol):
                if request.url.endswith(GREETING):
                    self._greeters[exchange.address, SECURED in request.headers] = protocol
            elif protocol is GRPC and not exchange.origin.follows:
                method = exchange.address, split_url(request.url)[1]
                self._opens_alone[method].append(request.body.size <= len(b"{}"))

    def greet(self, number: int) -> None:
        """Speaks first on a new connection, or on one that has just begun TLS, if the real server did."""
        place = self._answerer.attempts[number].address, number in self._answerer.secured
        if (number, 0) not in self._served and (protocol := self._greeters.get(place)):
            served = self._serve(protocol, number)
            self._run(served, served.server.greet)

    def _host(self, protocol: wire.WireProtocol, key: tuple[int, int]) -> ConversationHost:
        def on_call(pending: PendingExchange) -> None:
            self._by_call[pending.key] = self._served[key]
            self._answerer.respond(m.RequestEnd(*pending.key), pending)

        return ConversationHost(self._answerer, protocol, key, on_call)

    def _serve(self, protocol: wire.SocketProtocol, number: int) -> _Served:
        host = self._host(protocol, (number, 0))
        self._served[number, 0] = _Served(host, protocol.server(host))
        return self._served[number, 0]

    def _serve_grpc(self, head: m.RequestHead) -> None:
        host, send = self._host(GRPC, head.key), self._answerer.proxy.send
        host.head = replace(head)

        def send_head(status: int, headers: Headers) -> None:
            send(m.ResponseHead(*head.key, status, headers=headers))

        def send_end(trailers: Headers) -> None:
            host.flush()
            send(m.ResponseEnd(*head.key, trailers))

        server = GrpcServer(host, head.target, head.headers, send_head, send_end)
        served = self._served[head.key] = _Served(host, server)
        turns = self._opens_alone[self._answerer.attempts[head.connection].address, head.target]
        if turns and turns.popleft():
            self._run(served, server.open)

    def from_client(self, message: Message) -> bool:
        """Takes a message of the proxy's. Returns False for one that is left to the caller."""
        number, served = message.connection, self._served.get(message.key)
        if isinstance(message, m.Close):
            for key in [key for key in self._served if key[0] == number]:
                self._end(key)
            return False
        if isinstance(message, m.RequestHead) and carries_grpc(message):
            self._serve_grpc(message)
            return True
        if isinstance(message, m.Raw) and not served and self._answerer.is_fresh(number):
            protocol = socket_protocol(b"", message.data)
            served = self._serve(protocol, number) if protocol else None
        if not (served and isinstance(message, m.Raw | m.OnStream)):
            return False
        server = served.server
        match message:
            case m.Raw(data=b""):
                served.host.hang_up()
            case m.Raw(data=data) | m.RequestData(data=data):
                self._run(served, lambda: server.from_client(data))
            case m.RequestEnd() if isinstance(server, GrpcServer):
                self._run(served, server.client_ended)
            case m.Cancel() if isinstance(server, GrpcServer):
                self._run(served, server.open)
                self._end(message.key)
        return True

    def to_client(self, part: m.OnStream) -> None:
        """Sends the agent a part of an answer, in its protocol's bytes if it answers a call."""
        if part.stream >= 0:
            self._answerer.proxy.send(part)
            return
        served = self._by_call.get(part.key)
        if not served or not (call := served.host.calls.get(part.key)):
            return
        if isinstance(part, m.ResponseData):
            self._run(served, lambda: self._take_lines(served, call, part.data))
        elif isinstance(part, m.ResponseEnd | m.Drop):
            del self._by_call[part.key]
            served.host.forget(call)
            if isinstance(part, m.Drop):
                served.host.hang_up()
            else:
                call.is_answered = True
                self._run(served, served.server.advance)

    def hang_up(self, number: int, farewell: Iterable[Line]) -> None:
        if served := self._served.get((number, 0)):
            for line in farewell:
                self._run(served, partial(served.server.push, line))
            served.host.hang_up()

    def _take_lines(self, served: _Served, call: WireCall, data: bytes) -> None:
        data = served.unended.pop(call, b"") + data
        if rest := data[data.rfind(b"\n") + 1 :]:
            served.unended[call] = rest
        for line in wire.lines_in(data):
            if call.is_answered:
                served.server.push(line)
            elif line[0] == LISTENING:
                call.is_answered = True
                served.server.advance()
            else:
                call.lines.append(line)
        served.server.advance()

    def _run(self, served: _Served, work: Callable[[], None]) -> None:
        number, stream = served.host.key
        try:
            work()
        except MALFORMED as error:
            self._end(served.host.key)
            self._answerer.on_unreadable(number, "grpc" if stream else "tcp", problem_in(error))
            return
        served.host.carry_out()

    def _end(self, key: tuple[int, int]) -> None:
        served = self._served.pop(key, None)
        for pending in served.host.unfinished() if served else ():
            self._by_call.pop(pending.key, None)
            self._answerer.finish_exchange(pending, "cancelled")
