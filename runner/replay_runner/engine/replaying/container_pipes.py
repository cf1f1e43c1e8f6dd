"""Carries the bytes between the agent and a tool container that speaks no HTTP, and logs the agent's."""

import contextlib
import errno
import ssl
from collections.abc import Callable

from replay_mocks.protocols import wire_protocol_of
from replay_runner.base.tasks import spawn
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.conversations.listening import Listening
from replay_runner.engine.pending_exchange import PendingExchange
from replay_runner.engine.sent.connections import OpaqueConnections
from replay_runner.proxy import messages as m
from replay_runner.proxy.messages import Message
from replay_runner.sandbox.observer import Attempt
from replay_runner.trace.events import Connection, Http
from replay_runner.trace.reader import Trace

_FAR_END = 3 << 29
"""Added to a connection's number, it gives that of its end at the container. No other is as high
and below those of `SandboxHttpClient`."""


class _Tls:
    """TLS with a container, for a client whose own TLS ends at the proxy."""

    def __init__(self, host: str | None) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # The container is in the sandbox, and no CA has signed for it.
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        self._in, self._out, self._unsent = ssl.MemoryBIO(), ssl.MemoryBIO(), bytearray()
        self._tls = context.wrap_bio(self._in, self._out, server_hostname=host or None)

    def exchange(self, from_agent: bytes, from_container: bytes) -> tuple[bytes, bytes]:
        """Returns the bytes for the container, and those for the agent."""
        self._unsent += from_agent
        self._in.write(from_container)
        plain = bytearray()
        with contextlib.suppress(ssl.SSLWantReadError):
            self._tls.do_handshake()
            while self._unsent:
                del self._unsent[: self._tls.write(self._unsent)]
            while data := self._tls.read(1 << 16):
                plain += data
        return self._out.read(), bytes(plain)


class ContainerPipes:
    def __init__(
        self, answerer: Answerer, recording: Trace, on_call: Callable[[PendingExchange], None]
    ) -> None:
        self._answerer, self.connections = answerer, OpaqueConnections(answerer)
        opaque = [
            connection
            for connection in recording.of_type(Connection)
            if connection.outcome == "opaque"
        ]
        self._read = {c.address for c in opaque} - {c.address for c in opaque if c.sent is None}
        self._with_calls = {e.address for e in recording.of_type(Http) if wire_protocol_of(e)}
        self._listening = Listening(answerer, self._to_container, on_call)
        self._piped: set[int] = set()
        self._tls: dict[int, _Tls] = {}

    def connect(self, attempt: Attempt, port: int) -> None:
        if attempt.address in self._read | self._with_calls:
            if attempt.address not in self._with_calls:
                self.connections.begin(attempt.id)
            self._piped.add(attempt.id)
            spawn(self._dial(attempt.id, port))
        else:  # the proxy could not read it in the recording, so it is left out
            self._answerer.note_connection(attempt.id, "opaque")
            self._answerer.sandbox.divert(attempt.id, port)

    async def _dial(self, number: int, port: int) -> None:
        sandbox = self._answerer.sandbox
        sandbox.decide(
            number, 0 if await sandbox.dial(number + _FAR_END, port) else errno.ECONNREFUSED
        )

    def takes(self, message: Message) -> bool:
        """Deals with a message if it is a pipe's. A handshake with the agent is left to the caller."""
        send, number = self._answerer.proxy.send, message.connection
        is_agents = number in self._piped
        number -= 0 if is_agents else _FAR_END
        if number not in self._piped:
            return False
        if isinstance(message, m.Hello):
            self._tls[number] = _Tls(message.sni)
            self._carry(number, b"", b"")
        elif isinstance(message, m.Close):
            (self._listening.from_client if is_agents else self._listening.from_server)(
                m.Close(number)
            )
            self.connections.end(number)
            send(m.Close(number + _FAR_END if is_agents else number))
        elif isinstance(message, m.Raw) and not is_agents:
            self._carry(number, b"", message.data)
        elif isinstance(message, m.Raw) and not self._listening.from_client(message):
            self.connections.begin(number)
            self.connections.hear(number, message.data)
            self._to_container(message)
        return isinstance(message, m.Raw | m.Close)

    def _to_container(self, message: Message) -> None:
        if isinstance(message, m.Raw) and message.data:
            self._carry(message.connection, message.data, b"")
        elif isinstance(message, m.Raw):
            self._answerer.proxy.send(m.Raw(message.connection + _FAR_END))

    def _carry(self, number: int, to_container: bytes, to_agent: bytes) -> None:
        send = self._answerer.proxy.send
        try:
            if tls := self._tls.get(number):
                to_container, to_agent = tls.exchange(to_container, to_agent)
        except ssl.SSLError:
            send(m.Close(number))
            return
        if to_container:
            send(m.Raw(number + _FAR_END, to_container))
        if to_agent and not self._listening.from_server(m.Raw(number, to_agent)):
            send(m.Raw(number, to_agent))
