"""Turns a passage into what a trace holds."""

from collections.abc import Iterator

from replay_mocks.codecs import compression, websocket
from replay_mocks.exchange import Body, Request, Response, SocketMessage, header
from replay_runner.engine.bodies import encoding_of, has_ended
from replay_runner.gateway.raw_exchange import LARGEST, Passage
from replay_runner.trace.events import Http
from replay_runner.trace.redaction.exchanges import redact_request, redact_response
from replay_runner.trace.redaction.redactor import Redactor


class Unreadable(Exception):
    """The passage holds something that a trace cannot."""


def _decoded(encoding: str, chunks: list[bytes], *, whole: bool = False) -> list[bytes] | None:
    try:
        return compression.decode(encoding, chunks, whole=whole, most=LARGEST)
    except compression.TooLarge:
        raise Unreadable(f"it unpacks to over {LARGEST >> 20} MB") from None


def _response(passage: Passage, redactor: Redactor, origin: float) -> Response:
    pieces = [] if passage.status == 101 else passage.pieces
    chunks, encoding = [data for _, data, _ in pieces], encoding_of(passage.answer_headers)
    decoded = _decoded(encoding, chunks) if encoding else None
    head = Response(
        status=passage.status, reason=passage.reason, headers=passage.answer_headers,
        encoding=encoding if decoded else "", trailers=passage.trailers,
        at=round(passage.answered_at - origin, 6),
    )  # fmt: skip
    times = [at - origin for _, _, at in pieces]
    return redact_response(redactor, head, list(zip(decoded or chunks, times, strict=True)))


def _messages(passage: Passage, redactor: Redactor, origin: float) -> Iterator[SocketMessage]:
    if header(passage.answer_headers, "upgrade").lower() != "websocket":
        raise Unreadable("it was upgraded to a protocol other than WebSocket")
    readers = {
        side: websocket.Reader(sent_by_client=side == "agent") for side in ("agent", "server")
    }
    for sender, data, at in passage.pieces:
        for kind, payload in readers[sender].feed(data):
            if kind != "ping":
                body = Body(redactor.data(payload))
                yield SocketMessage(sender=sender, type=kind, body=body, at=round(at - origin, 6))
        if readers[sender].broken:
            raise Unreadable("its WebSocket frames could not be read")


def to_entry(passage: Passage, redactor: Redactor, origin: float) -> Http:
    """`origin` is the episode's start."""
    if header(passage.headers, "content-type").partition("+")[0] == "application/grpc":
        raise Unreadable("it is gRPC")
    chunks = passage.request_data
    chunks = _decoded(encoding_of(passage.headers), chunks, whole=True) or chunks
    body = Body(b"".join(chunks))
    request = redact_request(
        redactor,
        Request(method=passage.method, url=passage.url, headers=passage.headers, body=body),
        is_inbound=passage.inbound,
    )
    response = _response(passage, redactor, origin) if passage.status else None
    messages = tuple(_messages(passage, redactor, origin)) if passage.status == 101 else ()
    ending, error = passage.ending, passage.error
    said_goodbye = any((m.sender, m.type) == ("server", "close") for m in messages)
    if response and ending in ("cancelled", "open") and has_ended(response, messages):
        ending = "complete"
    elif passage.status == 101 and ending == "complete" and not said_goodbye:
        ending, error = "dropped", "the server closed the connection"
    # The answer may have revealed a secret that the request holds too.
    request = request.model_copy(update={"body": Body(redactor.clean(request.body.read()))})
    return Http(
        step=passage.step, request=request, response=response, messages=messages, ending=ending,
        error=error, address=passage.address, inbound=passage.inbound,
        at=round(passage.at - origin, 6), ended_at=round(passage.ended_at - origin, 6),
    )  # fmt: skip
