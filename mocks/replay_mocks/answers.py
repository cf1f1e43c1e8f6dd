"""The answers that a replay sends: recorded ones fitted to the live request, and our own."""

import base64
import hashlib
import json
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass

from replay_mocks.codecs import compression, jsonrpc, rewrite, websocket
from replay_mocks.exchange import (
    Body,
    Exchange,
    Headers,
    Request,
    Response,
    header,
    without_headers,
)
from replay_mocks.mcp.calls import is_session_stream

MISS_STATUS = 400
_NO_BODY = (204, 304)
_OLLAMA = re.compile(r"[^/]*//[^/]*/api/(chat|generate|embed|embeddings|tags|show|ps)")
# Agents tell failures apart by these: Anthropic's `type`, Google's `status` and AWS's exception.
_FAILURES = {
    429: ("rate_limit_error", "RESOURCE_EXHAUSTED", "ThrottlingException"),
    500: ("api_error", "INTERNAL", "InternalServerException"),
}


def _digest(algorithm: str) -> Callable[[bytes], str]:
    return lambda data: _base64(hashlib.new(algorithm, data, usedforsecurity=False).digest())


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


# SDKs verify these, and redaction, binding and encoding anew all change the bytes.
_CHECKSUMS: dict[str, Callable[[bytes], str]] = {
    "content-md5": _digest("md5"),
    "x-amz-checksum-sha1": _digest("sha1"),
    "x-amz-checksum-sha256": _digest("sha256"),
    "x-amz-checksum-crc32": lambda data: _base64(zlib.crc32(data).to_bytes(4)),
    "x-amz-crc32": lambda data: str(zlib.crc32(data)),
}


@dataclass(frozen=True)
class Answer:
    headers: Headers
    pieces: list[tuple[bytes, float]]
    """Decoded, each with its recorded time."""
    wire: list[bytes]
    """The same pieces as they are sent."""


def prepare(
    recorded: Exchange,
    response: Response,
    request: Request,
    substitutions: rewrite.Replacements,
    *,
    has_whole_lines: bool = False,
) -> Answer:
    """Fits a recorded answer to a live request. Pieces that are whole lines need not be joined."""
    is_shared = is_session_stream(recorded)
    if is_shared:  # LiveIds edits its messages as they are sent
        plain = without_headers(response.headers, "content-length", "content-encoding")
        response = response.model_copy(update={"headers": plain, "encoding": ""})
    # Even nothing takes some bytes when it is encoded.
    pieces = response.pieces() or ([(b"", response.at)] if response.encoding else [])
    if is_shared:
        pieces = jsonrpc.whole_messages(pieces)
    elif recorded.request.body != request.body and (
        ids := jsonrpc.changed_ids(recorded.request.body.read(), request.body.read())
    ):
        pieces = [(jsonrpc.echo_ids(data, ids), at) for data, at in jsonrpc.whole_messages(pieces)]
    chunks = [data for data, _ in pieces]
    if has_whole_lines:
        chunks = [rewrite.replace(data, substitutions) for data in chunks]
    else:
        chunks = rewrite.replace_in_chunks(chunks, substitutions)
    is_whole = recorded.ending == "complete"
    wire = compression.encode(response.encoding, chunks, finish=is_whole)
    has_body = request.method != "HEAD" and response.status not in _NO_BODY

    def fitted(name: str, value: str) -> str:
        if name.lower() == "content-length" and has_body:
            size = sum(map(len, wire))
            # A body that was cut off must still look cut off.
            return str(size if is_whole else max(size + 1, int(value) if value.isdigit() else 0))
        # With a dash it covers the parts of an upload, and a 206 carries only some of the bytes.
        is_of_body = has_body and is_whole and response.status != 206 and "-" not in value
        if is_of_body and (checksum := _CHECKSUMS.get(name.lower())):
            return checksum(b"".join(wire))
        if name.lower() == "sec-websocket-accept":
            return websocket.accept_token(header(request.headers, "sec-websocket-key"))
        return rewrite.replace(value.encode("latin-1"), substitutions).decode("latin-1")

    headers = tuple((name, fitted(name, value)) for name, value in response.headers)
    return Answer(headers, [(c, at) for c, (_, at) in zip(chunks, pieces, strict=True)], wire)


def _json(status: int, document: object, *headers: tuple[str, str]) -> Response:
    body = json.dumps(document).encode()
    framing = ("content-type", "application/json"), ("content-length", str(len(body)))
    return Response(status=status, headers=(*framing, *headers), body=Body(body))


def made_up(status: int, document: object) -> Response:
    return _json(status, document, ("x-should-retry", "false"))


def _error(url: str, message: str, **details: object) -> dict[str, object]:
    """AWS reads the outer message, Ollama wants `error` to be text, and the rest look inside it."""
    error = message if _OLLAMA.fullmatch(url) else {**details, "message": message}
    return {"type": "error", "error": error, "message": message}


def miss(message: str, url: str = "") -> Response:
    """An error that no SDK retries, in a shape that each of them shows."""
    return made_up(MISS_STATUS, _error(url, message, type="replay_miss", code=MISS_STATUS))


def failure(status: int, message: str, url: str) -> Response:
    """A 429 or a 500 that each SDK takes for its provider's own, and retries as it would that."""
    anthropic, google, aws = _FAILURES[status]
    document = _error(url, message, type=anthropic, code=status, status=google)
    wait = [("retry-after", "1")] if status == 429 else []
    return _json(status, document, ("x-amzn-errortype", aws), *wait)
