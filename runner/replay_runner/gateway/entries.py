"""Turns a raw exchange into what a trace holds."""

from collections.abc import Iterator

from replay_mocks.codecs import compression, websocket
from replay_mocks.exchange import Body, Request, Response, SocketMessage, header
from replay_runner.engine.bodies import encoding_of, has_ended
from replay_runner.gateway.raw_exchange import LARGEST, RawExchange
from replay_runner.trace.events import Http
from replay_runner.trace.redaction.exchanges import redact_request, redact_response
from replay_runner.trace.redaction.redactor import Redactor


class Unreadable(Exception):
    """The exchange holds something that a trace cannot."""


def _decoded(encoding: str, chunks: list[bytes], *, whole: bool = False) -> list[bytes] | None:
    try:
        return compression.decode(encoding, chunks, whole=whole, most=LARGEST)
    except compression.TooLarge:
        raise Unreadable(f"it unpacks to over {LARGEST >> 20} MB") from None


def _response(raw: RawExchange, redactor: Redactor, origin: float) -> Response:
    pieces = [] if raw.status == 101 else raw.pieces
    chunks, encoding = [data for _, data, _ in pieces], encoding_of(raw.answer_headers)
    decoded = _decoded(encoding, chunks) if encoding else None
    head = Response(
        status=raw.status, reason=raw.reason, headers=raw.answer_headers,
        encoding=encoding if decoded else "", trailers=raw.trailers,
        at=round(raw.answered_at - origin, 6),
    )  # fmt: skip
    times = [at - origin for _, _, at in pieces]
    return redact_response(redactor, head, list(zip(decoded or chunks, times, strict=True)))


def _messages(raw: RawExchange, redactor: Redactor, origin: float) -> Iterator[SocketMessage]:
    if header(raw.answer_headers, "upgrade").lower() != "websocket":
        raise Unreadable("it was upgraded to a protocol other than WebSocket")
    readers = {
        side: websocket.Reader(sent_by_client=side == "agent") for side in ("agent", "server")
    }
    for sender, data, at in raw.pieces:
        for kind, payload in readers[sender].feed(data):
            if kind != "ping":
                body = Body(redactor.data(payload))
                yield SocketMessage(sender=sender, type=kind, body=body, at=round(at - origin, 6))
        if readers[sender].broken:
            raise Unreadable("its WebSocket frames could not be read")


def to_entry(raw: RawExchange, redactor: Redactor, origin: float) -> Http:
    """Returns a raw exchange decoded and redacted. `origin` is the episode's start."""
    if header(raw.headers, "content-type").partition("+")[0] == "application/grpc":
        raise Unreadable("it is gRPC")
    chunks = raw.request_data
    chunks = _decoded(encoding_of(raw.headers), chunks, whole=True) or chunks
    body = Body(b"".join(chunks))
    request = redact_request(
        redactor,
        Request(method=raw.method, url=raw.url, headers=raw.headers, body=body),
        is_inbound=raw.inbound,
    )
    response = _response(raw, redactor, origin) if raw.status else None
    messages = tuple(_messages(raw, redactor, origin)) if raw.status == 101 else ()
    ending, error = raw.ending, raw.error
    said_goodbye = any((m.sender, m.type) == ("server", "close") for m in messages)
    if response and ending in ("cancelled", "open") and has_ended(response, messages):
        ending = "complete"
    elif raw.status == 101 and ending == "complete" and not said_goodbye:
        ending, error = "dropped", "the server closed the connection"
    # The answer may have revealed a secret that the request holds too.
    request = request.model_copy(update={"body": Body(redactor.clean(request.body.read()))})
    return Http(
        step=raw.step, request=request, response=response, messages=messages, ending=ending,
        error=error, address=raw.address, inbound=raw.inbound,
        at=round(raw.at - origin, 6), ended_at=round(raw.ended_at - origin, 6),
    )  # fmt: skip
