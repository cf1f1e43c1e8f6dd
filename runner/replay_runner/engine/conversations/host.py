"""The engine's end of one conversation: a connection, or one stream of gRPC."""

import struct
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from replay_mocks.exchange import Response
from replay_mocks.protocols import GRPC, wire
from replay_mocks.protocols.conversation import Unreadable, WireCall
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.conversations import secrets
from replay_runner.engine.conversations.unnamed_columns import learn_unnamed
from replay_runner.engine.pending_exchange import PendingExchange
from replay_runner.proxy import messages as m
from replay_runner.proxy.messages import Message
from replay_runner.sandbox.observer import UNIX

SECURED = ("tls", "yes")
"""A header of each call that went in TLS."""
MALFORMED = (
    Unreadable, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError,
    struct.error, zlib.error,
)  # fmt: skip
"""What a protocol's code raises for bytes, or for a stored answer, that it cannot read."""
_MOST_GUESSES = 64
_streams = count(-1, -1)
"""A call's stream is negative, so that no stream of HTTP has its key."""


def problem_in(error: Exception) -> str:
    """Says why a conversation cannot be read. Only our own words are kept: another's may quote a secret."""
    return str(error) if isinstance(error, Unreadable) else "a message is malformed"


class ConversationHost:
    """Gathers what a protocol's code asks for, and carries it out once that code has returned."""

    def __init__(
        self,
        answerer: Answerer,
        protocol: wire.WireProtocol,
        key: tuple[int, int],
        on_call: Callable[[PendingExchange], None],
        to_server: Callable[[Message], None] = lambda _: None,
    ) -> None:
        self._answerer, self._protocol, self.key = answerer, protocol, key
        self._on_call, self._send_upstream = on_call, to_server
        address = answerer.attempts[key[0]].address
        authority = "localhost" if address.startswith(UNIX) else address
        self.head = m.RequestHead(*key, method="", scheme="", authority=authority, target="")
        """What the heads of its calls have in common."""
        self._grpc_line: str | None = None
        self.calls: dict[tuple[int, int], WireCall] = {}
        """Those that have not ended, by the key of their exchange."""
        self.last_step = 0
        self._pending: dict[WireCall, PendingExchange] = {}
        self._due: list[Callable[[], None]] = []
        self._lines: tuple[WireCall, list[bytes]] | None = None
        self._for_client: list[bytes] = []

    def carry_out(self) -> None:
        self.flush()
        due, self._due, self._lines = self._due, [], None
        for action in due:
            action()

    def flush(self) -> None:
        data, self._for_client = b"".join(self._for_client), []
        if data:
            number, stream = self.key
            send = self._answerer.proxy.send
            send(m.ResponseData(number, stream, data) if stream else m.Raw(number, data))

    def ask(self, call: WireCall) -> None:
        self._due.append(lambda: self._begin(call))

    def _begin(self, call: WireCall) -> None:
        is_secured = self.key[0] in self._answerer.secured
        head = replace(
            self.head,
            stream=next(_streams),
            method=wire.SETUP if call.is_setup else self._protocol.kind.upper(),
            scheme=self._protocol.scheme,
            target=call.path,
            headers=(*call.headers, *[SECURED] * is_secured),
        )
        follows = call.follows.position + 1 if call.follows else 0
        with self._answerer.stand_ins.hearing_the_agent():
            learn_unnamed(self._answerer.log.redactor, call.fields)
            secrets.learn_packed(self._answerer.log.redactor, body := wire.as_json(call.fields))
        pending = self._answerer.begin_call(head, body, follows)
        if self._protocol is GRPC:
            pending.where = self._line_of_stream(pending.origin.process)
        # A long transaction must not keep all its calls in memory.
        call.position, call.follows = pending.origin.position, None
        self.calls[pending.key], self._pending[call] = call, pending
        self.last_step = pending.step
        self._on_call(pending)

    def _line_of_stream(self, process: int) -> str:
        """All the messages of a gRPC call have the line that began it."""
        if self._grpc_line is None:
            lines = self._answerer.log.source_lines
            self._grpc_line = lines.of_grpc_call(process, self.head.target)
        return self._grpc_line

    def note(self, call: WireCall, kind: str, value: Any) -> None:
        if not self._lines or self._lines[0] is not call:
            self._lines = lines = call, list[bytes]()
            self._due.append(lambda: self._add_piece(*lines))
        self._lines[1].append(wire.as_json((kind, value)) + b"\n")

    def _add_piece(self, call: WireCall, lines: list[bytes]) -> None:
        if pending := self._pending.get(call):
            data, now = b"".join(lines), self._answerer.log.now()
            pending.response = pending.response or Response(status=200, at=now)
            self._answerer.check_size(pending, "server", data)
            secrets.learn_packed(self._answerer.log.redactor, data)
            pending.pieces.append((data, now))

    def finish(self, call: WireCall, status: int = 200) -> None:
        self._due.append(lambda: self._finish(call, status))

    def _finish(self, call: WireCall, status: int) -> None:
        if pending := self.forget(call):
            at = pending.response.at if pending.response else pending.at
            pending.response = Response(status=status, at=at)
            self._answerer.finish_exchange(pending, "complete")

    def forget(self, call: WireCall) -> PendingExchange | None:
        if pending := self._pending.pop(call, None):
            del self.calls[pending.key]
        return pending

    def unfinished(self) -> list[PendingExchange]:
        """Returns the exchanges that have not ended, and lets go of them."""
        return [pending for call in list(self._pending) if (pending := self.forget(call))]

    def learn(self, labelled: Iterable[tuple[str, str]]) -> None:
        with self._answerer.stand_ins.hearing_the_agent():
            secrets.learn_labelled(self._answerer.log.redactor, labelled)

    def passwords(self) -> Sequence[bytes]:
        known = self._answerer.log.redactor.vault.keys_to_try()
        likely_first = sorted(
            known, key=lambda pair: b"PASS" not in pair[0] and b"URL" not in pair[0]
        )
        return [secret for _, secret in likely_first[:_MOST_GUESSES]]

    def expect_tls(self, opening: Sequence[bytes], reply: bytes) -> None:
        parts = [part.decode("latin-1") for part in opening]
        expectation = m.ExpectTls(self.key[0], parts, reply.decode())
        self._answerer.proxy.send(expectation)
        self._send_upstream(expectation)

    def to_client(self, data: bytes) -> None:
        self._for_client.append(data)

    def to_server(self, data: bytes) -> None:
        self._send_upstream(m.Raw(self.key[0], data))

    def hang_up(self) -> None:
        self.flush()
        self._answerer.proxy.send(m.Drop(*self.key) if self.key[1] else m.Close(self.key[0]))
