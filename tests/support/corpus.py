"""Real provider traffic: the VCR cassettes kept beside the repository, read as exchanges.

The cassettes keep no times, so each exchange is given a second of its own and lasts half of it.
"""

import base64
import gzip
import json
from functools import cache
from pathlib import Path

import pytest
import yaml

from replay_mocks.exchange import (
    Body,
    Exchange,
    Request,
    Response,
    SocketMessage,
    header,
    without_headers,
)

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "corpus" / "vcr"
CASSETTES = sorted(path.name for path in FOLDER.glob("*.yaml*"))
"""File names; empty where the corpus is absent."""

_ABSENT = f"the corpus of real traffic is not at {FOLDER}"
required = pytest.mark.skipif(not CASSETTES, reason=_ABSENT)

_GZIP_MAGIC = b"\x1f\x8b"
# A WebSocket cassette keeps only the messages.
_SOCKET_URL = "https://api.openai.com/v1/realtime"


def exchanges(name: str) -> list[Exchange]:
    """A cassette's exchanges, by file name with or without its suffix. Skips if there is no corpus.

    Bodies are decoded. The headers that describe framing are dropped, since many are wrong.
    """
    if not CASSETTES:
        pytest.skip(_ABSENT)
    for file_name in (name, f"{name}.yaml", f"{name}.yaml.gz"):
        if file_name in CASSETTES:
            return list(_load(file_name))
    raise LookupError(f"no cassette {name!r} in {FOLDER}; choose one of corpus.CASSETTES")


@cache
def _load(file_name):
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    cassette = yaml.load(_gunzip((FOLDER / file_name).read_bytes()), loader)
    if "requests" in cassette:
        pairs = zip(cassette["requests"], cassette["responses"], strict=True)
    elif any("direction" in entry for entry in cassette["interactions"]):
        return [_socket_exchange(cassette["interactions"])]
    else:
        pairs = ((entry["request"], entry["response"]) for entry in cassette["interactions"])
    return [_exchange(step, *pair) for step, pair in enumerate(pairs, start=1)]


def _exchange(step, request, response):
    status = response["status"]
    if isinstance(status, str):
        status = {"code": response["code"], "message": status.partition(" ")[2]}
    answer = _body(response)
    return Exchange(
        step=step,
        request=Request(
            method=request["method"],
            url=request.get("uri") or request["url"],
            headers=_headers(request),
            body=Body(_body(request)),
        ),
        response=Response(
            status=status["code"],
            reason=status["message"] or "",
            headers=_headers(response),
            body=Body(_gunzip(answer)),
            encoding="gzip" if answer.startswith(_GZIP_MAGIC) else "",
            at=step + 0.25,
        ),
        at=step,
        ended_at=step + 0.5,
    )


def _socket_exchange(entries):
    messages = [
        SocketMessage(
            sender="agent" if entry["direction"] == "sent" else "server",
            type="text",
            body=Body(json.dumps(entry["data"]).encode()),
        )
        for entry in entries
    ]
    request = Request(method="GET", url=_SOCKET_URL)
    return Exchange(step=1, request=request, response=Response(status=101), messages=messages)


def _headers(message):
    headers = tuple(
        (name, value.decode() if isinstance(value, bytes) else str(value))
        for name, values in (message.get("headers") or {}).items()
        for value in (values if isinstance(values, list) else [values])
    )
    return without_headers(headers, "content-length", "content-encoding", "transfer-encoding")


def _body(message):
    if "parsed_body" in message:
        return json.dumps(message["parsed_body"], ensure_ascii=False).encode()
    body = message.get("body") or b""
    if isinstance(body, dict):
        body = body["string"]
    if isinstance(body, bytes):
        return body
    # crewAI writes binary uploads as base64 with no tag. "LS0" is how a leading "--" encodes.
    if header(_headers(message), "content-type").startswith("multipart/") and body[:3] == "LS0":
        return base64.b64decode(body)
    return body.encode()


def _gunzip(data):
    return gzip.decompress(data) if data.startswith(_GZIP_MAGIC) else data
