"""Makes a call of each statement, with the settings and the transaction in which it runs."""

import re
from typing import Any
from urllib.parse import quote

from replay_mocks.codecs.byte_text import to_text
from replay_mocks.protocols.conversation import WireCall
from replay_mocks.protocols.postgres.settings import settings_of
from replay_mocks.protocols.postgres.statements import (
    CONTROLS,
    Statement,
    name_in,
    statements_in,
)

ENDINGS = ("COMMIT", "ROLLBACK")
_SAVEPOINTS = ("SAVEPOINT", "RELEASE", "ROLLBACK TO")
_LOCKS = {f"PG_{way}ADVISORY_LOCK{kind}" for way in ("", "TRY_") for kind in ("", "_SHARED")}
_UNLOCKS = {"PG_ADVISORY_UNLOCK", "PG_ADVISORY_UNLOCK_SHARED"}
_NO_MEANING = ("application_name", "database")
_BLOB = re.compile(r"'\\x((?:[0-9a-f]{2})++)'(?=::bytea)")
_CURSOR_AT_AN_ADDRESS = re.compile(r'"(?:c_[0-9a-f]{8,16}_[0-9a-f]+|_django_curs_\d+_\w+)"')


def _makes_a_temporary_table(statement: Statement) -> bool:
    return statement.verb == "CREATE" and bool({"TEMP", "TEMPORARY"} & {*statement.words[1:3]})


class Session:
    """One connection's state, as far as the client's own statements show it."""

    def __init__(self, startup: dict[str, str]) -> None:
        self.database = startup.get("database") or startup.get("user", "")
        self.startup = {name: value for name, value in startup.items() if name not in _NO_MEANING}
        self._settings: dict[str, Any] = {}
        self._local: dict[str, Any] = {}
        self._before: dict[str, Any] = {}
        """The settings that a rollback brings back."""
        self._begin = ""
        self._last: WireCall | None = None
        self._has_written = False
        self._savepoints: list[str] = []
        self._cursors: dict[str, str] = {}
        self._temporary: set[str] = set()
        """The tables that only this connection has."""
        self._locks = 0
        self._previous: WireCall | None = None
        self._last_on_temporary: WireCall | None = None

    def path(self, *words: str) -> str:
        return "".join(f"/{quote(word, safe='')}" for word in (self.database, *words) if word)

    def path_of(self, sql: str, *prefix: str) -> str:
        statements = statements_in(sql)
        main = next((s for s in statements if s.verb not in CONTROLS), next(iter(statements), None))
        if main is None:
            return self.path(*prefix, "EMPTY")
        # One path for both, so that a ROLLBACK is reported as a changed COMMIT.
        verb = "END" if main.verb in ENDINGS else main.verb
        return self.path(*prefix, verb, main.table)

    def steady(self, sql: str) -> str:
        """Returns a statement without the names that its driver made up, and with blobs as text."""
        statements = statements_in(sql)
        if len(statements) == 1 and (only := statements[0]).verb in _SAVEPOINTS:
            name = only.tokens[-1]
            if only.verb == "SAVEPOINT":
                return f"SAVEPOINT level_{len(self._savepoints) + 1}"
            if name in self._savepoints:
                level = len(self._savepoints) - self._savepoints[::-1].index(name)
                return f"{only.verb} SAVEPOINT level_{level}"
        sql = _CURSOR_AT_AN_ADDRESS.sub(
            lambda found: self._cursors.setdefault(found[0], f"cursor_{len(self._cursors) + 1}"),
            sql,
        )
        return _BLOB.sub(lambda found: _literal(to_text(bytes.fromhex(found[1]))), sql)

    def call(self, sql: str, more: dict[str, Any], *, runs: bool = True) -> WireCall:
        """Returns a statement's call. Without `runs`, it goes on with one that has begun."""
        statements, fields = statements_in(sql), {"sql": (steady := self.steady(sql))} | more
        is_control = all(
            s.verb in CONTROLS or (s.verb in ENDINGS and not self._last) for s in statements
        )
        is_setup = is_control or all(
            s.verb in CONTROLS or s.is_about_the_session for s in statements
        )
        session = self.startup | self._settings | self._local
        if is_setup:  # a pool's connection may have any settings, so only those count that it reads
            asked = (
                ""
                if is_control
                else f"{sql} {more}".lower().replace("current_schema", "search_path")
            )
            session = {
                k: v for k, v in session.items() if k.lower() in asked or "show all" in asked
            }
        else:
            session |= self._own_things(statements)
        fields |= {"session": session} if session else {}
        if self._begin and not is_setup:
            fields["transaction"] = self._begin
        if self._has_written and any(s.verb in ENDINGS for s in statements):
            fields["after_writes"] = True
        call = WireCall(self.path_of(steady if self._cursors else sql), fields, is_setup)
        call.stays_open = any(s.verb == "LISTEN" for s in statements)
        if not is_setup:
            call.follows = self._last or self._depends_on(statements, session)
            self._last = self._previous = call
            if "temporary tables" in session or any(map(_makes_a_temporary_table, statements)):
                self._last_on_temporary = call
        for statement in statements if runs else ():
            self._run(statement, more.get("parameters", {}), None if is_setup else call)
        return call

    def _depends_on(
        self, statements: tuple[Statement, ...], session: dict[str, Any]
    ) -> WireCall | None:
        """Returns the call whose effect on this connection a statement outside a transaction reads."""
        if any({"LASTVAL", "CURRVAL"}.intersection(statement.words) for statement in statements):
            return self._previous
        return self._last_on_temporary if "temporary tables" in session else None

    def _own_things(self, statements: tuple[Statement, ...]) -> dict[str, Any]:
        """Returns the temporary tables and the locks of this connection's that statements use."""
        found: dict[str, Any] = {}
        for statement in statements if self._temporary or self._locks else ():
            tables = self._temporary.intersection(map(name_in, statement.tokens))
            if tables and not _makes_a_temporary_table(statement):
                found["temporary tables"] = sorted(tables)
            if self._locks and _UNLOCKS.intersection(statement.words):
                found["advisory lock"] = "held"
        return found

    def _note_own_things(self, statement: Statement) -> None:
        words = statement.words
        if _makes_a_temporary_table(statement) and words[-2:] != ("COMMIT", "DROP"):
            self._temporary.add(statement.table)
        elif statement.verb == "DROP":
            self._temporary.discard(statement.table)
        elif statement.verb == "CLOSE":
            self._cursors.pop(statement.tokens[-1], None)
        self._locks += sum(map(_LOCKS.__contains__, words)) - sum(map(_UNLOCKS.__contains__, words))
        self._locks = 0 if "PG_ADVISORY_UNLOCK_ALL" in words else max(self._locks, 0)

    def _run(self, statement: Statement, parameters: dict[str, Any], call: WireCall | None) -> None:
        verb, name = statement.verb, statement.tokens[-1]
        if verb == "BEGIN" and not self._begin:
            self._begin, self._before = " ".join(statement.words), dict(self._settings)
        elif verb in ENDINGS or verb == "PREPARE TRANSACTION":
            self._settings = self._before if verb == "ROLLBACK" and self._begin else self._settings
            begin = self._begin if statement.words[-2:] == ("AND", "CHAIN") else ""
            self.end_transaction()
            self._begin, self._before = begin, dict(self._settings)
        elif verb == "SAVEPOINT":
            self._savepoints.append(name)
        elif verb in _SAVEPOINTS and name in self._savepoints:
            level = len(self._savepoints) - self._savepoints[::-1].index(name)
            del self._savepoints[level - (verb == "RELEASE") :]
        elif statement.words in (("RESET", "ALL"), ("DISCARD", "ALL")):
            self._temporary = self._temporary if verb == "RESET" else set()
            kept = {"role": self._settings.get("role")} if verb == "RESET" else {}
            self._settings = {name: value for name, value in kept.items() if value}
        else:
            self._last = call or self._last
            self._has_written |= statement.effect[0] != "read"
            self._set(statement, parameters)
            self._note_own_things(statement)

    def _set(self, statement: Statement, parameters: dict[str, Any]) -> None:
        for name, value, is_local in settings_of(statement, parameters):
            settings = self._local if is_local else self._settings
            # asyncpg turns this off and on again around its look at a type, when its cache lacks one.
            if value is None or name == "jit":
                settings.pop(name, None)
            else:
                settings[name] = value

    def end_transaction(self) -> None:
        self._cursors = {} if self._begin else self._cursors
        self._begin, self._last, self._has_written = "", None, False
        self._local, self._savepoints = {}, []

    def sync(self) -> None:
        """Ends the transaction that the statements since the last `sync` ran in, if none was begun."""
        if not self._begin:
            self.end_transaction()


def _literal(text: str) -> str:
    return "'{}'".format(text.replace("'", "''"))
