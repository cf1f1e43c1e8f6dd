"""Passes real conversations on, and logs their calls.

Invariant: bytes are passed on before they are read, so nothing in them can break the run. Only a
login that is bound to a certificate goes through the listener.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from replay_mocks.exchange import Ending
from replay_mocks.protocols import GRPC, socket_protocol, wire
from replay_mocks.protocols.conversation import Listener
from replay_mocks.protocols.grpc.conversation import GrpcListener
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.conversations.host import ConversationHost, problem_in
from replay_runner.engine.pending_exchange import PendingExchange, carries_grpc
from replay_runner.proxy import messages as m
from replay_runner.proxy.messages import Message

_LONGEST_GREETING = 1 << 16


@dataclass
class _Heard:
    host: ConversationHost
    listener: Listener


class Listening:
    def __init__(
        self,
        answerer: Answerer,
        to_server: Callable[[Message], None],
        on_call: Callable[[PendingExchange], None],
    ) -> None:
        self._answerer, self._to_server, self._on_call = answerer, to_server, on_call
        self._heard: dict[tuple[int, int], _Heard] = {}
        self._greetings: dict[int, bytes] = {}
        """What a server has said before its client's first bytes show the protocol."""
        self._certificates: dict[int, bytes] = {}
        self._closed: set[int] = set()
        """The connections that one side has closed. What the other still sends reaches nobody."""

    def from_client(self, message: Message) -> bool:
        """Passes on and reads a message of the proxy's. Returns False for one that is left to the caller."""
        if isinstance(message, m.Close):
            self._end_connection(message.connection, "cancelled")
            return False
        if isinstance(message, m.Raw) and message.connection in self._closed:
            return True
        if not (heard := self._heard.get(message.key) or self._begin(message)):
            return False
        listener = heard.listener
        if not isinstance(message, m.Raw | m.OnStream):
            return False
        if not (listener.forwards and isinstance(message, m.Raw) and message.data):
            self._to_server(message)
        match message:
            case m.Raw(data=b""):
                listener.has_client_left = True
            case m.Raw(data=data) | m.RequestData(data=data):
                listener.certificate = self._certificates.get(message.connection, b"")
                self._read(heard, lambda: listener.from_client(data))
            case m.RequestEnd() if isinstance(listener, GrpcListener):
                self._read(heard, listener.client_ended)
            case m.Cancel() if isinstance(listener, GrpcListener):
                self._read(heard, listener.open)
                self._end(message.key, "cancelled")
        return True

    def _begin(self, message: Message) -> _Heard | None:
        number, answerer = message.connection, self._answerer
        if isinstance(message, m.RequestHead) and carries_grpc(message):
            host = ConversationHost(answerer, GRPC, message.key, self._on_call)
            host.head = replace(message)
            heard = _Heard(host, GrpcListener(host, message.target, message.headers))
        elif isinstance(message, m.Raw) and message.data and answerer.is_fresh(number):
            greeting = self._greetings.pop(number, b"")
            if not (protocol := socket_protocol(greeting, message.data)):
                return None
            host = ConversationHost(answerer, protocol, message.key, self._on_call, self._to_server)
            host.head.port = message.port
            heard = _Heard(host, listener := protocol.listener(host))
            self._heard[message.key] = heard
            self._read(heard, lambda: listener.from_server(greeting) if greeting else None)
            return self._heard.get(message.key)
        else:
            return None
        self._heard[message.key] = heard
        return heard

    def from_server(self, message: Message) -> bool:
        """Passes on and reads a message of the server's. Returns False for one that is left to the caller."""
        number = message.connection
        if isinstance(message, m.ServerCertificate):
            self._certificates[number] = message.data
            return True
        if isinstance(message, m.Close):
            self._end_connection(number, "dropped")
            return False
        if not (heard := self._heard.get(message.key)):
            is_raw = isinstance(message, m.Raw)
            return (is_raw and number in self._closed) or self._keep_greeting(message)
        listener, proxy = heard.listener, self._answerer.proxy
        if not listener.forwards:
            proxy.send(message)
            proxy.flush()  # the agent need not wait while we read and write
        match message:
            case m.Raw(data=data) | m.ResponseData(data=data):
                self._read(heard, lambda: listener.from_server(data))
            case m.ResponseHead(status=status, headers=headers) if isinstance(
                listener, GrpcListener
            ):
                self._read(heard, lambda: listener.server_began(status, headers))
            case m.ResponseEnd(trailers=trailers) if isinstance(listener, GrpcListener):
                self._read(heard, lambda: listener.server_ended(trailers))
                self._end(message.key, "complete")
            case m.Drop(error=error) if isinstance(listener, GrpcListener):
                self._read(heard, listener.open)
                self._end(message.key, "dropped", error)
        return True

    def _keep_greeting(self, message: Message) -> bool:
        if not isinstance(message, m.Raw):
            return False
        number = message.connection
        greeting = self._greetings.pop(number, b"") + message.data
        if len(greeting) > _LONGEST_GREETING or not self._answerer.is_fresh(number):
            return False
        if socket_protocol(greeting, b""):
            self._greetings[number] = greeting
            self._answerer.proxy.send(message)
        return number in self._greetings

    def _read(self, heard: _Heard, feed: Callable[[], None]) -> None:
        key, problem = heard.host.key, ""
        if key[0] in self._answerer.noted and not key[1]:  # its TLS is passed on unread
            self._end(key, "open")
            return
        try:
            feed()
        except Exception as error:
            problem = problem_in(error)
        with self._answerer.log.sparing_the_run():
            heard.host.carry_out()
        if problem:
            if heard.listener.forwards:  # it holds a login that cannot be ended
                heard.host.hang_up()
            self._end(key, "open")
            self._answerer.on_unreadable(key[0], "grpc" if key[1] else "tcp", problem)

    def _end(self, key: tuple[int, int], ending: Ending, error: str = "") -> None:
        heard = self._heard.pop(key, None)
        for pending in heard.host.unfinished() if heard else ():
            self._answerer.finish_exchange(pending, ending, error)

    def _end_connection(self, number: int, ending: Ending) -> None:
        self._certificates.pop(number, None)
        if self._greetings.pop(number, None):
            self._answerer.on_unreadable(number, "tcp")
        if (number, 0) in self._heard:
            self._closed.add(number)
        for key, heard in list(self._heard.items()):
            if key[0] == number and ending == "dropped" and not heard.listener.has_client_left:
                self._note_if_idle(heard)
                self._end(key, ending, "the server closed the connection")
            elif key[0] == number:
                self._end(key, "cancelled")

    def _note_if_idle(self, heard: _Heard) -> None:
        """Notes a hang-up that no open call will show."""
        host, log = heard.host, self._answerer.log
        if host.last_step and not (host.calls or host.key[1]):
            with log.sparing_the_run():
                farewell = wire.answer_of(heard.listener.farewell()).body.read().decode()
                log.fact("hung up", f"{host.last_step} {farewell}")

    def finish_all(self) -> None:
        for number in list(self._greetings):
            self._end_connection(number, "open")
