"""Reads a client's messages into calls. Statements and portals are known by their text, not their name."""

import abc
import re
import struct
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Literal

from replay_mocks.codecs.byte_text import to_text
from replay_mocks.protocols.conversation import Host, Incoming, Unreadable, Waiting, WireCall
from replay_mocks.protocols.postgres import messages, values
from replay_mocks.protocols.postgres.session import Session
from replay_mocks.protocols.postgres.statements import statements_in, value_of

ASKS_FOR_TLS, ASKS_FOR_GSS, CANCELS = (b"\x04\xd2\x16" + code for code in (b"/", b"0", b"."))
START = re.compile(rb"\0\0..(?:\0\x03\0.|\x04\xd2\x16[./0])", re.DOTALL)
DESCRIBE_STATEMENT = b"t"
_LONGEST_START = 10_000
# A driver picks an integer's width by its value.
_INTEGERS = {20: 23, 21: 23, 1005: 1007, 1016: 1007}


@dataclass
class Prepared:
    sql: str
    declared: list[int]
    """The parameters' types, as far as the client gave them."""
    types: list[int]
    """The same, as the server has described them if it was asked to."""
    columns: list[messages.Column] | None = None


@dataclass
class Portal:
    statement: Prepared
    asked: dict[str, Any] = field(default_factory=dict)
    formats: tuple[int, ...] = ()
    has_run: bool = False


@dataclass
class Turn:
    """The messages that one call answers."""

    kind: Literal["tls", "gss", "login", "query", "extended", "sync"]
    """A `query` ends with ReadyForQuery, and an `extended` one with a reply to each of its letters."""
    call: WireCall | None = None
    letters: deque[bytes] = field(default_factory=deque)
    portal: Portal | None = None
    sql: str = ""


def _counted(form: str, data: bytes, at: int) -> tuple[tuple[int, ...], int]:
    count = int.from_bytes(data[at : at + 2])
    return struct.unpack_from(f"!{count}{form}", data, at + 2), at + 2 + count * struct.calcsize(
        form
    )


def format_at(formats: tuple[int, ...], place: int) -> int:
    return formats[place if len(formats) > 1 else 0] if formats else 0


class Client(abc.ABC):
    """The part that a listener and a server share."""

    def __init__(self, host: Host) -> None:
        self.host, self.turns = host, deque[Turn]()
        self._incoming = Incoming(self._read)
        self.session = Session({})
        self._statements: dict[bytes, Prepared] = {}
        self._portals: dict[bytes, Portal] = {}
        self._letters: deque[bytes] = deque()
        self._portal: Portal | None = None
        self._copied: list[bytes] = []
        self._last_run = Turn("query")
        self._opening: list[bytes] = []

    @abc.abstractmethod
    def advance(self) -> None: ...

    @abc.abstractmethod
    def on_password(self, payload: bytes) -> None: ...

    def from_client(self, data: bytes) -> None:
        self._incoming.feed(data)
        self.advance()

    def _begin(self, turn: Turn) -> None:
        self.turns.append(turn)
        if turn.call:
            self.host.ask(turn.call)

    def _read(self, incoming: Incoming) -> Waiting[None]:
        while True:
            head = yield from incoming.take(4)
            if int.from_bytes(head) > _LONGEST_START:
                raise Unreadable("the client's first message is too long")
            start = yield from incoming.take(int.from_bytes(head) - 4)
            if start not in (ASKS_FOR_TLS, ASKS_FOR_GSS):
                break
            if start == ASKS_FOR_TLS:
                self.host.expect_tls([head + start], b"S")
            self._begin(Turn("tls" if start == ASKS_FOR_TLS else "gss"))
        if start.startswith(CANCELS):
            self.on_cancel()
            return
        words = messages.texts(start[4:])
        startup = dict(zip(words[:-1:2], words[1::2], strict=True))
        if start[:2] != b"\0\x03" or startup.get("replication", "false") != "false":
            raise Unreadable("the client speaks an old protocol, or that of replication")
        self.session = Session(startup)
        login = WireCall(self.session.path("LOGIN"), {"session": self.session.startup}, True)
        self._begin(Turn("login", login))
        while True:
            self._take(*(yield from messages.read(incoming)))

    def on_cancel(self) -> None:  # noqa: B027
        """Called on a connection that only cancels another's statement, whose answer shows that."""

    def _take(self, letter: bytes, payload: bytes) -> None:
        name, _, rest = payload.partition(b"\0") if letter in b"QPBDEC" else (b"", b"", b"")
        match letter:
            case b"p":
                self.on_password(payload)
            case b"Q":
                self._end_batch()
                self._run(Turn("query", sql=to_text(name)), {})
                self.session.sync()
            case b"F":
                function = {"function": int.from_bytes(payload[:4]), "input": to_text(payload[4:])}
                self._run(Turn("query", sql="CALL"), function)
                self.session.sync()
            case b"P":
                sql, _, rest = rest.partition(b"\0")
                types = list(_counted("I", rest, 0)[0])
                self._statements[name] = Prepared(to_text(sql), types, types)
                self._add(letter, Portal(self._statements[name]))
            case b"B":
                statement, _, rest = rest.partition(b"\0")
                self._portals[name] = self._bind(self._prepared(statement), rest)
                self._add(letter, self._portals[name])
            case b"D" if name[:1] == b"S":
                self._add(DESCRIBE_STATEMENT, Portal(self._prepared(name[1:])))
                self._end_batch()
            case b"D":
                self._add(letter, self._portal_named(name[1:]))
            case b"E":
                self._execute(self._portal_named(name), int.from_bytes(rest))
            case b"C":
                (self._statements if name[:1] == b"S" else self._portals).pop(name[1:], None)
                self._letters.append(letter)
            case b"S" | b"H":
                self._end_batch()
                if letter == b"S":
                    self._begin(Turn("sync"))
                    self.session.sync()
            case b"d":
                self._copied.append(payload)
            case b"c" | b"f":
                self._end_copy({"failure": messages.texts(payload)} if letter == b"f" else {})
            case b"X":
                self.has_client_left = True
            case _:
                raise Unreadable(f"the client sent a message of the kind {to_text(letter)!r}")

    def _prepared(self, name: bytes) -> Prepared:
        """Returns a statement. SQL's own PREPARE makes some that no message has named."""
        return self._statements.get(name) or Prepared(f"EXECUTE {to_text(name)}", [], [])

    def _portal_named(self, name: bytes) -> Portal:
        """Returns a portal. SQL's own DECLARE makes some that no message has named."""
        return self._portals.get(name) or Portal(Prepared(f'FETCH FROM "{to_text(name)}"', [], []))

    def _add(self, letter: bytes, portal: Portal) -> None:
        self._letters.append(letter)
        self._portal = portal

    def _bind(self, statement: Prepared, data: bytes) -> Portal:
        formats, at = _counted("h", data, 0)
        raw, at = values.read_values(data, at + 2, int.from_bytes(data[at : at + 2]))
        types = [*statement.types, *[0] * len(raw)]
        parameters = {
            f"${n + 1}": values.decode(
                value, types[n], is_binary=bool(format_at(formats, n)), is_sent=True
            )
            for n, value in enumerate(raw)
        }
        declared = [_INTEGERS.get(oid, oid) for oid in statement.declared]
        wanted = _counted("h", data, at)[0]
        asked = {
            "parameters": parameters,
            "types": declared if any(declared) else None,
            "binary": all(wanted) or wanted if any(wanted) else None,
        }
        return Portal(statement, {name: value for name, value in asked.items() if value}, wanted)

    def _execute(self, portal: Portal, limit: int) -> None:
        letters, self._letters, self._portal = self._letters, deque(), None
        letters.append(b"E")
        more = portal.asked | ({"limit": limit} if limit else {})
        more |= {"continued": True} if portal.has_run else {}
        turn = Turn("extended", None, letters, portal, portal.statement.sql)
        self._run(turn, more, runs=not portal.has_run)
        portal.has_run = True

    def _run(self, turn: Turn, more: dict[str, Any], *, runs: bool = True) -> None:
        parameters = more.get("parameters", {})
        labelled = (pair for statement in statements_in(turn.sql) for pair in statement.labelled)
        given = ((name, value_of(token, parameters)) for name, token in labelled)
        self.host.learn((name, value) for name, value in given if isinstance(value, str))
        turn.call, self._last_run = self.session.call(turn.sql, more, runs=runs), turn
        self._begin(turn)

    def _end_batch(self) -> None:
        """Makes a call of the messages that no Execute followed."""
        letters, portal, self._letters, self._portal = self._letters, self._portal, deque(), None
        call, sql = None, portal.statement.sql if portal else ""
        if portal and b"D" in letters:
            call = self.session.call(sql, portal.asked | {"described": True}, runs=False)
        elif portal:
            action = "DESCRIBE" if DESCRIBE_STATEMENT in letters else "PREPARE"
            fields = {"sql": self.session.steady(sql), "action": action.lower()}
            call = WireCall(self.session.path_of(fields["sql"], action), fields, is_setup=True)
            self.host.learn(
                (name, str(value_of(token, {})))
                for statement in statements_in(sql)
                for name, token in statement.labelled
            )
        if letters:
            self._begin(Turn("extended", call, letters, portal))

    def _end_copy(self, more: dict[str, Any]) -> None:
        run, text, self._copied = self._last_run, to_text(b"".join(self._copied)), []
        rows = [text] if text.startswith("PGCOPY\n") else text.removesuffix("\n").split("\n")
        for statement in statements_in(run.sql):
            self.host.learn(statement.copied(rows))
        call = self.session.call(run.sql, {"rows": rows} | more, runs=False)
        call.path, call.follows = f"{call.path}/ROWS", run.call
        self._begin(Turn(run.kind, call, deque([b"E"])))
        if run.kind == "query":
            self.session.sync()
