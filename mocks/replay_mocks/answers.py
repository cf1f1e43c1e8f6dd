"""Turns a recorded response into the bytes that a replay sends."""

import base64
import hashlib
import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass

from replay_mocks.codecs import compression, jsonrpc, rewrite, websocket
from replay_mocks.exchange import Body, Exchange, Headers, Request, Response, header
from replay_mocks.mcp.calls import endpoint_of

MISS_STATUS = 400
_NO_BODY = (204, 304)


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
    recorded: Exchange, response: Response, request: Request, substitutions: rewrite.Replacements
) -> Answer:
    # Even nothing takes some bytes when it is encoded.
    pieces = response.pieces() or ([(b"", response.at)] if response.encoding else [])
    if endpoint_of(recorded):
        pieces = jsonrpc.whole_messages(pieces)
    elif ids := jsonrpc.changed_ids(recorded.request.body.read(), request.body.read()):
        pieces = [(jsonrpc.echo_ids(data, ids), at) for data, at in jsonrpc.whole_messages(pieces)]
    chunks = rewrite.replace_in_chunks([data for data, _ in pieces], substitutions)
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


def made_up(status: int, document: object) -> Response:
    body = json.dumps(document).encode()
    headers = (
        ("content-type", "application/json"),
        ("content-length", str(len(body))),
        ("x-should-retry", "false"),
    )
    return Response(status=status, headers=headers, body=Body(body))


def miss(message: str) -> Response:
    """An error that no SDK retries, in a shape that each of them shows."""
    error = {"type": "replay_miss", "code": MISS_STATUS, "message": message}
    return made_up(MISS_STATUS, {"type": "error", "error": error, "message": message})
