"""Redis. A call is one command with its arguments, its database and its transaction."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from replay_mocks.exchange import Exchange, Request, Response
from replay_mocks.protocols import wire
from replay_mocks.protocols.base import Operation, Path
from replay_mocks.protocols.conversation import Host, Line, Listener, Server
from replay_mocks.protocols.redis import commands, resp
from replay_mocks.protocols.redis.conversation import RedisListener, RedisServer

_START = re.compile(rb"\*\d+\r\n")


def _words(request: Request) -> list[str]:
    fields = wire.fields_of(request)
    arguments = fields.get("arguments")
    return [str(fields.get("command", "?")), *map(str, resp.items_of(arguments))]


class Redis(wire.SocketProtocol):
    scheme = kind = "redis"

    def begins(self, greeting: bytes, first: bytes) -> bool:
        return not greeting and bool(_START.match(first))

    def listener(self, host: Host) -> Listener:
        return RedisListener(host)

    def server(self, host: Host) -> Server:
        return RedisServer(host)

    def subject(self, exchange: Exchange) -> str:
        return wire.brief(" ".join(_words(exchange.request)[:2]))

    def name(self, exchange: Exchange) -> str:
        return " ".join(" ".join([*_words(exchange.request)[:2], "-"]).split()[:2])

    def is_awaited(self, exchange: Exchange) -> bool:
        return _words(exchange.request)[0].upper() not in commands.UNSUBSCRIBE

    def effect(self, fields: dict[str, Any], exchange: Exchange) -> Operation:
        name = str(fields.get("command"))
        evidence = f"it is the Redis command {name}"
        if name in commands.READS:
            return Operation("read", evidence)
        if name not in commands.IDEMPOTENT | commands.ADD | commands.TAKE:
            return Operation("unknown", f"{name} is not known to only read")
        return Operation(
            "write", evidence, is_idempotent=name in commands.IDEMPOTENT,
            looks_like_a_read=name in commands.TAKE,
        )  # fmt: skip

    def outcome(self, exchange: Exchange) -> str:
        value = next((value for _, value in wire.first_lines(exchange, 1)), None)
        if isinstance(value, dict) and isinstance(
            text := value.get("status") or value.get("error"), str
        ):
            return text
        return json.dumps(resp.items_of(value) or value, ensure_ascii=False)

    def error(self, message: str) -> list[Line]:
        return [("reply", {"error": f"ERR {' '.join(message.split())}"})]

    def with_result(self, exchange: Exchange, result: Any) -> Response:
        recorded = next((value for _, value in wire.first_lines(exchange, 1)), None)
        if result is not None and (isinstance(recorded, str) or isinstance(result, float)):
            result = result if isinstance(result, str) else json.dumps(result)
        try:
            resp.write(result, 2)
        except ValueError:
            raise ValueError('give a text, a number, a list, null or {"error": "ERR …"}') from None
        has_failed = isinstance(result, dict) and "error" in result
        return wire.answer_of([("reply", result)], 400 if has_failed else 200)

    def part_at(self, fields: dict[str, Any], path: Path) -> str:
        inner = path[1] if len(path) > 1 else None
        if isinstance(inner, int):
            return f"argument {inner + 1}"
        return f"session setting {inner}" if inner else str(path[0])

    def usual_answer(self, request: Request) -> list[Line] | None:
        words = _words(request)
        if words == ["PING"] or words[0] in commands.ALWAYS_OK:
            return [("reply", {"status": "PONG" if words == ["PING"] else "OK"})]
        return None

    def undone(self, exchanges: Sequence[Exchange]) -> Iterator[int]:
        queued: list[int] = []
        for exchange in exchanges:
            fields = wire.fields_of(exchange.request)
            if fields.get("command") == "EXEC":
                replies = [value for _, value in wire.first_lines(exchange, 1)]
                is_refused = replies and not isinstance(replies[0], list)
                yield from (*queued, exchange.step) if is_refused else ()
                queued = []
            elif fields.get("command") == "DISCARD":
                yield from queued
                queued = []
            elif "transaction" in fields:
                queued.append(exchange.step)
        yield from queued
