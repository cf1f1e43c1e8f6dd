"""Reads a real conversation with PostgreSQL, and gives each of the server's messages to its call."""

import struct
from collections import deque

from replay_mocks.codecs.byte_text import to_text
from replay_mocks.protocols.conversation import (
    LISTENING,
    Host,
    Incoming,
    Line,
    Listener,
    Unreadable,
    Waiting,
    WireCall,
)
from replay_mocks.protocols.postgres import messages, scram
from replay_mocks.protocols.postgres.client import DESCRIBE_STATEMENT, Client, Turn, format_at

_ACKNOWLEDGE = b"123TnCIsG"
_UNASKED = b"ANS"
_FAILED = 400


class _BoundLogin:
    """Takes the client's bound login, and makes another with the server. See `scram`."""

    def __init__(self, host: Host, certificate: bytes, client_first: bytes) -> None:
        self._host, self._certificate = host, certificate
        self._challenge: scram.Challenge | None = scram.Challenge(client_first)
        self.for_client = b""
        """The end of the client's login, if its password was a known one."""
        host.to_client(self._challenge.message)

    def from_client(self, payload: bytes) -> None:
        challenge, self._challenge, password = self._challenge, None, payload[:-1]
        if challenge and not (solved := challenge.solve(payload, self._host.passwords())):
            self._host.to_client(messages.authentication(scram.ASKS_OUTRIGHT))
            return
        if challenge and solved:
            password, self.for_client = solved
        self._host.learn([("password", to_text(password))])
        self._login = scram.Login(password, self._certificate)
        self._host.to_server(self._login.message)

    def from_server(self, code: int, data: bytes) -> None:
        if code == scram.CONTINUE:
            self._host.to_server(self._login.prove(data))
        else:
            self._login.check(data)
            self._host.to_client(self.for_client)


class PostgresListener(Client, Listener):
    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._from_server = Incoming(self._read_server)
        self._heard: deque[tuple[bytes, bytes]] = deque()
        """Messages may come before the end of the call that they answer."""
        self._rows = messages.Rows()
        self._status = 200
        self._unfinished: WireCall | None = None
        """Its Sync may still bring a setting, or the failure of its commit."""
        self._subscription: WireCall | None = None
        self._is_skipping = self._is_copying = self._has_columns = False
        self._bound: _BoundLogin | None = None
        self._is_verified = False

    def from_server(self, data: bytes) -> None:
        self._from_server.feed(data)
        self.advance()

    def farewell(self) -> list[Line]:
        return [messages.to_line(*message) for message in self._heard if message[0] == b"E"]

    def on_password(self, payload: bytes) -> None:
        mechanism, first = scram.chosen_in(payload)
        if self._bound:
            self._bound.from_client(payload)
        elif self.forwards and mechanism == scram.BOUND:
            self._bound = _BoundLogin(self.host, self.certificate, first)
        elif self.forwards:
            self.forwards = False
            self.host.to_server(messages.frame(b"p", payload))

    def _read_server(self, incoming: Incoming) -> Waiting[None]:
        while self.turns[0].kind in ("tls", "gss"):
            answer, turn = (yield from incoming.take(1)), self.turns.popleft()
            if answer not in (b"N", b"S"):
                raise Unreadable("the connection is encrypted by GSSAPI")
            if turn.kind == "tls":
                self.host.ask(call := WireCall("/TLS", {}, is_setup=True))
                self.host.note(call, "tls", answer == b"S")
                self.host.finish(call)
            while not self.turns:
                yield
        yield from self._read_login(incoming)
        while True:
            self._heard.append((yield from messages.read(incoming)))

    def _read_login(self, incoming: Incoming) -> Waiting[None]:
        call, letter = self.turns[0].call, b""
        assert call
        while letter not in (b"Z", b"E"):
            letter, payload = yield from messages.read(incoming)
            code = int.from_bytes(payload[:4])
            if self._bound and letter == b"R" and code in (scram.CONTINUE, scram.FINAL):
                self._bound.from_server(code, payload[4:])
                self._is_verified = code == scram.FINAL
                continue
            if self._bound and letter == b"R" and not self._is_verified:
                raise Unreadable("the server did not prove that it knows the password")
            if self.forwards:
                self.host.to_client(messages.frame(letter, payload))
            if letter == b"R" and code == scram.OFFER and scram.BOUND in payload:
                self.forwards = True
            elif letter == b"R" and code == scram.OK:
                is_bound = self._bound and self._bound.for_client
                self.host.note(call, "login", "bound" if is_bound else "accepted")
            elif letter == b"K":
                self.host.note(call, "process", code)
            elif letter not in b"RZ":
                self.host.note(call, *messages.to_line(letter, payload))
        if self.forwards:
            self.forwards = False
            self.host.to_client(incoming.rest())
        self.turns.popleft()
        self.has_client_left = letter == b"E"  # a server closes again when it refuses again
        self.host.finish(call, _FAILED if letter == b"E" else 200)

    def advance(self) -> None:
        while self.turns or self._heard:
            turn = self.turns[0] if self.turns else None
            if turn and turn.kind != "sync" and self._is_skipping:
                self._skip(turn)
            elif turn and turn.kind == "sync" and self._is_copying:
                self.turns.popleft()  # the server ignores it
            elif not self._heard:
                return
            elif self._heard[0][0] == b"A" or (not turn and self._heard[0][0] in _UNASKED):
                self._pass_unasked(*self._heard.popleft())
            elif not turn:
                return
            else:
                self._is_copying = False
                self._take_answer(turn, *self._heard.popleft())

    def _skip(self, turn: Turn) -> None:
        self.turns.popleft()
        if turn.call:
            self.host.note(turn.call, "skipped", True)
            self.host.finish(turn.call, _FAILED)

    def _pass_unasked(self, letter: bytes, payload: bytes) -> None:
        if self._subscription:
            self.host.note(self._subscription, *messages.to_line(letter, payload))

    def _take_answer(self, turn: Turn, letter: bytes, payload: bytes) -> None:
        if call := turn.call or self._unfinished:
            self._note(turn, call, letter, payload)
        elif letter == b"E":
            raise Unreadable("an error came after the answer to its statement")
        if letter == b"Z":
            self._is_skipping = False
            if payload == b"I" and len(self.turns) == 1:
                self.session.end_transaction()
        elif turn.kind == "extended" and letter == b"E":
            self._is_skipping = True
        elif turn.kind == "extended" and letter in _ACKNOWLEDGE:
            turn.letters.popleft()
        self._is_copying = letter == b"G"
        if letter in b"ZG" or (turn.kind == "extended" and (self._is_skipping or not turn.letters)):
            self._end(self.turns.popleft())

    def _note(self, turn: Turn, call: WireCall, letter: bytes, payload: bytes) -> None:
        portal = turn.portal
        if letter in b"DCs" and portal and portal.statement.columns and not self._has_columns:
            described = enumerate(portal.statement.columns)
            self._note_columns(
                call,
                [c | {"binary": 1} if format_at(portal.formats, n) else c for n, c in described],
            )
        if letter == b"D":
            self.host.note(call, "row", self._rows.read(payload))
        elif letter == b"T":
            self._note_columns(call, columns := messages.columns_in(payload))
            if portal and (turn.letters[0] == DESCRIBE_STATEMENT or not portal.statement.columns):
                portal.statement.columns = [
                    {name: value for name, value in c.items() if name != "binary"} for c in columns
                ]
        elif letter == b"t" and portal:
            portal.statement.types = list(struct.unpack(f"!{len(payload) // 4}I", payload[2:]))
            self.host.note(call, "parameters", portal.statement.types)
        elif letter not in b"123nZ":
            self._status = _FAILED if letter == b"E" else self._status
            self.host.note(call, *messages.to_line(letter, payload))

    def _note_columns(self, call: WireCall, columns: list[messages.Column]) -> None:
        self._rows, self._has_columns = messages.Rows(columns), True
        self.host.note(call, "columns", columns)

    def _end(self, turn: Turn) -> None:
        call, self._unfinished, self._has_columns = turn.call or self._unfinished, None, False
        has_sync = self.turns and self.turns[0].kind == "sync" and not self._is_copying
        if turn.kind == "extended" and has_sync:
            self._unfinished = call
            return
        if call and call.stays_open and self._status != _FAILED:
            self.host.note(call, LISTENING, True)
            self._subscription = call
        elif call:
            self.host.finish(call, self._status)
        self._status = 200
