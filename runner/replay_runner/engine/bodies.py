"""Bodies as they come off the wire: in pieces, perhaps encoded, perhaps cut off."""

from collections.abc import Sequence

from replay_mocks.codecs import compression, sse
from replay_mocks.exchange import Headers, Response, SocketMessage
from replay_runner.base import limits

type Pieces = list[tuple[bytes, float]]


def encoding_of(headers: Headers) -> str:
    return ",".join(value for name, value in headers if name.lower() == "content-encoding")


def decompressed(
    encoding: str, chunks: Sequence[bytes], *, whole: bool = False
) -> list[bytes] | None:
    try:
        return compression.decode(encoding, chunks, whole=whole, most=limits.BODY_BYTES)
    except compression.TooLarge:
        raise limits.body_too_large("a compressed request or answer, once unpacked,") from None


def decoded(head: Response, pieces: Pieces) -> tuple[Response, Pieces]:
    """Undoes a response's Content-Encoding, where that is possible."""
    encoding = encoding_of(head.headers)
    chunks = decompressed(encoding, [data for data, _ in pieces]) if encoding else None
    if not chunks:
        return head, pieces
    timed = [(chunk, at) for chunk, (_, at) in zip(chunks, pieces, strict=True)]
    return head.model_copy(update={"encoding": encoding}), timed


def has_ended(response: Response, messages: Sequence[SocketMessage]) -> bool:
    """Whether an answer is over. Clients hang up on `[DONE]` or a closing handshake, before the end."""
    closers = {message.sender for message in messages if message.type == "close"}
    return len(closers) == 2 or sse.is_finished(response.body.read())
