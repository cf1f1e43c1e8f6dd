"""PostgreSQL. A call is one statement with its parameters, its session's settings and its transaction."""

from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from replay_mocks.exchange import Exchange, Request, Response
from replay_mocks.protocols import wire
from replay_mocks.protocols.base import Operation, Path
from replay_mocks.protocols.conversation import Host, Line, Listener, Server
from replay_mocks.protocols.postgres import client, messages
from replay_mocks.protocols.postgres.listener import PostgresListener
from replay_mocks.protocols.postgres.server import PostgresServer
from replay_mocks.protocols.postgres.session import ENDINGS
from replay_mocks.protocols.postgres.statements import CONTROLS, Statement, statements_in

_GRAVITY = ("read", "unknown", "write")
_PARTS = {
    "sql": "statement", "types": "parameter types", "binary": "result format",
    "after_writes": "transaction", "limit": "row limit",
}  # fmt: skip


def _statements(fields: dict[str, Any]) -> tuple[Statement, ...]:
    return statements_in(str(fields.get("sql", "")))


def _main(fields: dict[str, Any]) -> Statement | None:
    statements = _statements(fields)
    return next((s for s in statements if s.verb not in CONTROLS), next(iter(statements), None))


class Postgres(wire.SocketProtocol):
    scheme, kind = "postgres", "sql"

    def begins(self, greeting: bytes, first: bytes) -> bool:
        return not greeting and bool(client.START.match(first))

    def listener(self, host: Host) -> Listener:
        return PostgresListener(host)

    def server(self, host: Host) -> Server:
        return PostgresServer(host)

    def subject(self, exchange: Exchange) -> str:
        fields, last = wire.fields_of(exchange.request), exchange.request.url.rpartition("/")[2]
        if "sql" not in fields:
            return f"{last} {exchange.request.url.removesuffix(f'/{last}')}"
        before = f"({fields['action']}) " if "action" in fields else ""
        before = "(rows of) " if "rows" in fields else before
        return wire.brief(f"{before}{fields['sql']}") or "(an empty statement)"

    def name(self, exchange: Exchange) -> str:
        main = _main(wire.fields_of(exchange.request))
        database = unquote(exchange.request.url.split("/")[3])
        return f"{main.verb.split()[0]} {main.table or database}" if main else ""

    def effect(self, fields: dict[str, Any], exchange: Exchange) -> Operation:
        # A COMMIT writes what came before it, and a COPY what comes after it.
        is_idle = "described" in fields or "continued" in fields
        graded = [
            Operation(*statement.effect, is_idempotent=statement.is_idempotent)
            for statement in (() if is_idle else _statements(fields))
            if statement.verb != "COMMIT" or fields.get("after_writes")
            if "STDIN" not in statement.words or "rows" in fields
        ]
        return max(
            graded,
            key=lambda each: (_GRAVITY.index(each.effect), not each.is_idempotent),
            default=Operation("read", "it changes no row"),
        )

    def outcome(self, exchange: Exchange) -> str:
        for kind, value in reversed(wire.last_lines(exchange)):
            if kind == "error" and isinstance(value, dict):
                return f"error: {value.get('message')}"
            if kind in ("done", "skipped", "suspended"):
                return str(value) if kind == "done" else kind
        return "ok"

    def error(self, message: str) -> list[Line]:
        return [
            ("error", {"severity": "ERROR", "level": "ERROR", "code": "XX000", "message": message})
        ]

    def with_result(self, exchange: Exchange, result: Any) -> Response:
        lines = wire.first_lines(exchange)
        columns = next((value for kind, value in lines if kind == "columns"), None)
        tag = next((v for kind, v in wire.last_lines(exchange) if kind == "done"), "SELECT 0")
        if columns is None:
            if not isinstance(result, int):
                raise ValueError("it returns no rows, so give the number of rows that it changed")
            return wire.answer_of([("done", f"{tag.rstrip('0123456789').strip()} {result}")])
        rows = messages.Rows(columns)
        given = result if isinstance(result, list) else [result]
        if not all(isinstance(row, dict) and row.keys() == set(rows.names) for row in given):
            raise ValueError(f"give a JSON list of rows, each with {', '.join(rows.names)}")
        ordered = [{name: row[name] for name in rows.names} for row in given]
        for row in ordered:
            rows.write(row)
        done = f"{tag.rstrip('0123456789').strip()} {len(ordered)}"
        return wire.answer_of(
            [("columns", columns), *(("row", r) for r in ordered), ("done", done)]
        )

    def part_at(self, fields: dict[str, Any], path: Path) -> str:
        part, inner = str(path[0]), path[1] if len(path) > 1 else None
        if part == "parameters" and inner:
            labelled = (pair for statement in _statements(fields) for pair in statement.labelled)
            column = next((name for name, token in labelled if token == inner), "")
            return f"parameter {inner}" + (f" ({column})" if column else "")
        if part == "session" and inner:
            return f"session setting {inner}"
        return (
            f"row {inner + 1}"
            if isinstance(inner, int) and part == "rows"
            else _PARTS.get(part, part)
        )

    def usual_answer(self, request: Request) -> list[Line] | None:
        fields = wire.fields_of(request)
        if request.url.endswith("/TLS"):
            return [("tls", False)]
        if "sql" not in fields or "action" in fields:
            return [] if fields.get("action") == "prepare" else None
        verbs = [statement.verb for statement in _statements(fields)]
        if not all(verb in CONTROLS or verb in ENDINGS for verb in verbs):
            return None
        return [("done", verb) for verb in verbs] or [("empty", True)]

    def undone(self, exchanges: Sequence[Exchange]) -> Iterator[int]:
        steps: list[int] = []
        marks: dict[str, int] = {}
        is_open = False
        for exchange in exchanges:
            fields, response = wire.fields_of(exchange.request), exchange.response
            has_failed = bool(response and response.status >= 400)
            for statement in () if "action" in fields else _statements(fields):
                verb, name = statement.verb, statement.tokens[-1]
                if verb in ENDINGS:
                    is_refused = has_failed or ("done", "ROLLBACK") in wire.last_lines(exchange)
                    yield from steps if verb == "ROLLBACK" or is_refused else ()
                    steps, is_open = [], statement.words[-2:] == ("AND", "CHAIN")
                elif verb == "SAVEPOINT":
                    marks[name] = len(steps)
                elif verb == "ROLLBACK TO" and name in marks:
                    yield from steps[marks[name] :]
                    del steps[marks[name] :]
                elif verb == "PREPARE TRANSACTION":
                    steps, is_open = [], False
                elif verb == "BEGIN":
                    is_open = True
                elif is_open and statement.effect[0] != "read":
                    steps.append(exchange.step)
        yield from steps
