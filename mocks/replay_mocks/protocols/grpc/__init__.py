"""gRPC. Each message from the client is a call, and its answer is what the server sent until the next."""

import math
import re
from typing import Any
from urllib.parse import quote, unquote

from replay_mocks.codecs import protobuf
from replay_mocks.exchange import Exchange, Response, header
from replay_mocks.protocols import wire
from replay_mocks.protocols.base import Operation, Path
from replay_mocks.protocols.conversation import Line
from replay_mocks.protocols.grpc.conversation import as_headers

_UNITS = {"H": 3600, "M": 60, "S": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9}
_DEADLINE_EXCEEDED, _FAILED_PRECONDITION = "4", "9"
_TIME_ON_THE_WAY = 0.25
_KNOWN_READS = ("/grpc.health.", "/grpc.reflection.")
_LOOKS_LIKE_A_READ = re.compile(
    r"/(?:Batch)?(?:Get|List|Search|Query|Read|Count|Scroll|Watch)\w*\Z"
)


def deadline_of(exchange: Exchange) -> float:
    """Returns the seconds that the client said it would wait."""
    given = re.fullmatch(r"(\d{1,9})([HMSmun])", header(exchange.request.headers, "grpc-timeout"))
    return int(given[1]) * _UNITS[given[2]] if given else math.inf


def ran_out_of_time(exchange: Exchange) -> bool:
    """Whether a call ended at its deadline. The client and the server race to notice that."""
    has_lasted = exchange.ended_at - exchange.at > deadline_of(exchange) - _TIME_ON_THE_WAY
    return has_lasted and (
        exchange.ending == "cancelled"
        or Grpc().outcome(exchange).startswith(f"status {_DEADLINE_EXCEEDED}:")
    )


def _method(exchange: Exchange) -> str:
    return "/" + exchange.request.url.split("/", 3)[-1]


class Grpc(wire.WireProtocol):
    scheme = kind = "grpc"
    keeps_order = False

    def subject(self, exchange: Exchange) -> str:
        return f"gRPC {_method(exchange)}"

    def name(self, exchange: Exchange) -> str:
        return f"GRPC {_method(exchange)}"

    def effect(self, fields: dict[str, Any], exchange: Exchange) -> Operation:
        path = _method(exchange)
        if path.startswith(_KNOWN_READS):
            return Operation("read", "it asks gRPC about the server")
        looks = bool(_LOOKS_LIKE_A_READ.search(path))
        return Operation("unknown", "a gRPC method may do anything", looks_like_a_read=looks)

    def operation(self, exchange: Exchange) -> Operation:
        """Adds the metadata that may be an idempotency key."""
        operation = super().operation(exchange)
        keys = {name: value for name, value in exchange.request.headers if "idempoten" in name}
        return operation._replace(arguments=[operation.arguments, keys])

    def outcome(self, exchange: Exchange) -> str:
        lines = dict(wire.last_lines(exchange))
        listed = lines.get("trailers")
        trailers = (
            as_headers(listed) if isinstance(listed, list) and dict in map(type, listed) else ()
        )
        if (code := header(trailers, "grpc-status")) not in ("", "0"):
            return f"status {code}: {unquote(header(trailers, 'grpc-message'))}"
        return wire.as_json(lines["message"]).decode() if "message" in lines else "ok"

    def error(self, message: str) -> list[Line]:
        return [
            ("trailers", [{"grpc-status": _FAILED_PRECONDITION}, {"grpc-message": quote(message)}])
        ]

    def with_result(self, exchange: Exchange, result: Any) -> Response:
        given = result if isinstance(result, list) else [result]
        try:
            for message in given:
                protobuf.encode(message)
        except ValueError:
            raise ValueError('give a message by its field numbers, such as {"1": "paid"}') from None
        ends = any(kind == "trailers" for kind, _ in wire.last_lines(exchange))
        trailers = [("trailers", [{"grpc-status": "0"}])] if ends or not exchange.response else []
        return wire.answer_of([*(("message", message) for message in given), *trailers])

    def part_at(self, fields: dict[str, Any], path: Path) -> str:
        inner = tuple(key for key in path[1:] if key != protobuf.BY_KEY)
        return f"field {wire.spelled(inner)}" if inner else "message"
