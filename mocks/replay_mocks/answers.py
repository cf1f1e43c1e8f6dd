"""Turns a recorded response into the bytes that a replay sends."""

import json
from dataclasses import dataclass

from replay_mocks.codecs import compression, jsonrpc, rewrite, websocket
from replay_mocks.exchange import Body, Exchange, Headers, Request, Response, header
from replay_mocks.mcp.calls import endpoint_of

MISS_STATUS = 400
_NO_BODY = (204, 304)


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
    pieces = response.pieces()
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
