"""Stands in for PostgreSQL: makes up the handshake and the acknowledgements, around recorded answers."""

import re
import struct
from typing import Any

from replay_mocks.protocols.conversation import Host, Line, Server, WireCall
from replay_mocks.protocols.postgres import messages, scram
from replay_mocks.protocols.postgres.client import DESCRIBE_STATEMENT, Client, Turn
from replay_mocks.protocols.postgres.messages import frame
from replay_mocks.protocols.postgres.session import ENDINGS
from replay_mocks.protocols.postgres.statements import statements_in

_ACKNOWLEDGEMENTS = {b"P": frame(b"1"), b"B": frame(b"2"), b"C": frame(b"3")}
_TEXT = 25
_SKIPPED = "Replay Runner: the recording has no answer, as the server skipped this statement."


class PostgresServer(Client, Server):
    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._state = b"I"
        """Idle, in a transaction (T), or in one that has failed (E)."""
        self._rows = messages.Rows()
        self._done = 0
        """How many statements of the first turn have ended."""
        self._is_skipping = self._is_copying = self._is_logging_in = False
        self._challenge: scram.Challenge | None = None

    def on_cancel(self) -> None:
        self.host.hang_up()

    def push(self, line: Line) -> None:
        self.host.to_client(messages.from_line(*line))

    def _begin(self, turn: Turn) -> None:
        if turn.kind == "tls":
            turn.call = WireCall("/TLS", {}, is_setup=True)
        super()._begin(turn)

    def on_password(self, payload: bytes) -> None:
        if not self._challenge:
            self._challenge = scram.Challenge(scram.chosen_in(payload)[1])
            self.host.to_client(self._challenge.message)
            return
        if solved := self._challenge.solve(payload, self.host.passwords()):
            self.host.to_client(solved[1])
        self._is_logging_in = False
        self.host.to_client(messages.authentication(scram.OK))

    def advance(self) -> None:
        while self.turns and self._answer(self.turns[0]):
            self.turns.popleft()
            self._done = 0

    def _answer(self, turn: Turn) -> bool:
        """Sends what has come for a turn, and returns whether that was all."""
        call, send = turn.call, self.host.to_client
        if turn.kind == "sync":
            self._is_skipping = False
            send(b"" if self._is_copying else frame(b"Z", self._state))
        elif self._is_skipping:
            pass
        elif not call:
            send(b"N" if turn.kind == "gss" else frame(b"3") * len(turn.letters))
        elif turn.kind == "tls":
            send(b"" if not call.is_answered else b"S" if ("tls", True) in call.lines else b"N")
            return call.is_answered
        elif turn.kind == "login":
            return self._log_in(call)
        else:
            return self._answer_call(turn, call)
        return True

    def _log_in(self, call: WireCall) -> bool:
        while call.lines and not self._is_logging_in:
            kind, value = call.lines.popleft()
            if (kind, value) == ("login", "bound"):  # the client may insist on that
                self._is_logging_in = True
                offer = b"%b\0%b\0\0" % (scram.BOUND, scram.UNBOUND)
                self.host.to_client(messages.authentication(scram.OFFER, offer))
            elif kind == "login":
                self.host.to_client(messages.authentication(scram.OK))
            else:
                self.host.to_client(messages.from_line(kind, value))
            if kind == "error":
                self.host.hang_up()
                return True
        if is_over := call.is_answered and not self._is_logging_in:
            self.host.to_client(frame(b"Z", b"I"))
        return is_over

    def _answer_call(self, turn: Turn, call: WireCall) -> bool:
        if not (call.lines or call.is_answered):
            return False
        if turn.kind == "extended" and turn.letters and not self._acknowledge(turn, call):
            return False
        while call.lines:
            self._send_line(turn, *call.lines.popleft())
        if call.is_answered and turn.kind == "query" and not self._is_copying:
            self.host.to_client(frame(b"Z", self._state))
        return call.is_answered

    def _acknowledge(self, turn: Turn, call: WireCall) -> bool:
        """Replies to the messages before an Execute, unless the answer does not yet show how."""
        first = next((line for line in call.lines if line[0] not in ("notice", "parameters")), None)
        if not (first or call.is_answered):
            return False
        kind, columns = first or ("", None)
        described = messages.from_line(kind, columns) if kind == "columns" else frame(b"n")
        for letter in turn.letters if kind not in ("error", "skipped") else ():
            if letter == DESCRIBE_STATEMENT:
                self.host.to_client(self._parameters(turn, call))
            if letter != b"E":
                self.host.to_client(_ACKNOWLEDGEMENTS.get(letter, described))
        turn.letters.clear()
        return True

    def _parameters(self, turn: Turn, call: WireCall) -> bytes:
        """Describes as many as the statement has, so that a changed one gets as far as its Execute."""
        assert turn.portal
        statement = turn.portal.statement
        tokens = (token for each in statements_in(statement.sql) for token in each.tokens)
        numbers = (int(token[1:]) for token in tokens if re.fullmatch(r"\$\d{1,5}", token))
        recorded = dict(call.lines).get("parameters", [])
        count = max([*numbers, len(statement.declared)])
        statement.types = [*recorded, *[_TEXT] * count][:count]
        return frame(b"t", struct.pack(f"!H{count}I", count, *statement.types))

    def _send_line(self, turn: Turn, kind: str, value: Any) -> None:
        if kind == "row":
            self.host.to_client(self._rows.write(value))
            return
        self._is_copying = kind == "copy_in"
        if kind == "columns":
            self._rows = messages.Rows(value)
        if kind == "skipped":  # its statement followed an error, and now does not
            kind, value = "error", {"severity": "ERROR", "code": "25P02", "message": _SKIPPED}
        if kind in ("done", "error"):
            self._follow(turn, has_failed=kind == "error")
        if kind != "columns" or turn.kind == "query":
            self.host.to_client(messages.from_line(kind, value))

    def _follow(self, turn: Turn, *, has_failed: bool) -> None:
        """Keeps the transaction's state, as a statement ends."""
        statements = statements_in(turn.sql)[self._done : self._done + 1]
        verb, self._done = statements[0].verb if statements else "", self._done + 1
        if verb in ENDINGS:
            is_chained = statements[0].words[-2:] == ("AND", "CHAIN") and not has_failed
            self._state = b"T" if is_chained else b"I"
        elif has_failed:
            self._state = b"I" if self._state == b"I" else b"E"
        elif verb in ("BEGIN", "ROLLBACK TO"):
            self._state = b"T"
        elif verb == "PREPARE TRANSACTION":
            self._state = b"I"
        self._is_skipping = has_failed and turn.kind == "extended"
        if has_failed and self._state == b"I" and all(t is turn or not t.call for t in self.turns):
            self.session.end_transaction()
