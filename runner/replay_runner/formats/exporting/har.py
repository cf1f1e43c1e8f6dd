"""A trace's HTTP exchanges as HAR 1.2, with WebSocket messages as browsers write them."""

import base64
import contextlib
import re
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from replay_mocks.exchange import Body, Headers, Request, Response, header, without_headers
from replay_mocks.protocols import is_http
from replay_runner.formats.exporting.encoding import to_json
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from replay_runner.views.documents import utc
from replay_runner.views.text import count

type _Object = dict[str, Any]

_VERSION = "HTTP/1.1"  # a trace does not keep it, and readers need one
_OTHER_CHARSET = re.compile(r"""(?i)charset=(?!["']?utf-?8)""")
_OPCODES = {"text": 1, "binary": 2}
_REASONS = {status.value: status.phrase for status in HTTPStatus}


def _content(body: Body, media_type: str = "", *, marker: str = "encoding") -> _Object:
    """Returns a body as UTF-8 text or base64. Readers encode `text` in the charset that the type names."""
    data = body.read()
    with contextlib.suppress(UnicodeDecodeError):
        if not _OTHER_CHARSET.search(media_type) or (data.isascii() and b"\0" not in data):
            return {"text": data.decode()}
    return {"text": base64.b64encode(data).decode(), marker: "base64"}


def _readable(headers: Headers) -> Headers:
    """Decodes header values as UTF-8, which they nearly always are. A trace holds them as Latin-1."""

    def as_text(value: str) -> str:
        try:
            return value.encode("latin-1").decode()
        except UnicodeError:
            return value

    return tuple((name, as_text(value)) for name, value in headers)


def _pairs(pairs: Headers) -> list[_Object]:
    return [{"name": name, "value": value} for name, value in pairs]


def _headers(headers: Headers, body: Body) -> list[_Object]:
    """Returns HAR headers with the redacted, decoded body's length. An answer to HEAD keeps its own."""
    return _pairs(
        tuple(
            (name, str(body.size) if body.size and name.lower() == "content-length" else value)
            for name, value in _readable(headers)
        )
    )


def _cookies(texts: list[str]) -> list[_Object]:
    parts = (text.strip().partition("=") for text in texts)
    return _pairs(tuple((name, value) for name, equals, value in parts if equals))


def _request(request: Request) -> _Object:
    cookies = [v for name, v in _readable(request.headers) if name.lower() == "cookie"]
    query = parse_qsl(request.url.partition("?")[2], keep_blank_values=True)
    fields = {
        "method": request.method,
        "url": request.url,
        "httpVersion": _VERSION,
        "cookies": _cookies(";".join(cookies).split(";")),
        "headers": _headers(without_headers(request.headers, "content-encoding"), request.body),
        "queryString": _pairs(tuple(query)),
        "headersSize": -1,
        "bodySize": request.body.size,
    }
    if request.body.size:
        media_type = header(request.headers, "content-type")
        # HAR 1.2 has no encoding for a request's body, and a field of our own needs the underscore.
        fields["postData"] = {"mimeType": media_type, **_content(request.body, marker="_encoding")}
    return fields


def _response(response: Response) -> _Object:
    headers = _readable(response.headers)
    cookies = [v.partition(";")[0] for k, v in headers if k.lower() == "set-cookie"]
    media_type = header(response.headers, "content-type")
    return {
        "status": response.status,
        "statusText": response.reason or _REASONS.get(response.status, ""),
        "httpVersion": _VERSION,
        "cookies": _cookies(cookies),
        "headers": _headers(response.headers, response.body),
        "content": {
            "size": response.body.size,
            "mimeType": media_type,
            **_content(response.body, media_type),
        },
        "redirectURL": header(headers, "location"),
        "headersSize": -1,
        "bodySize": -1 if response.encoding else response.body.size,
    }


def _entry(exchange: Http, start: float) -> _Object:
    ended = max(exchange.at, exchange.ended_at, exchange.finished_at)
    answered = min(max(exchange.at, exchange.response.at), ended) if exchange.response else ended
    wait, receive = round((answered - exchange.at) * 1000, 3), round((ended - answered) * 1000, 3)
    entry = {
        "pageref": "run",
        "startedDateTime": utc(start + exchange.at),
        "time": round(wait + receive, 3),
        "request": _request(exchange.request),
        "response": _response(exchange.response or Response(status=0)),
        "cache": {},
        "timings": {"send": 0, "wait": wait, "receive": receive},
        "_step": exchange.step,
    }
    if exchange.inbound:
        entry["_inbound"] = True
    if exchange.error or exchange.ending != "complete":
        entry["_error"] = exchange.error or exchange.ending
    if exchange.messages:
        entry["_resourceType"] = "websocket"
        entry["_webSocketMessages"] = [
            {
                "type": "send" if message.sender == "agent" else "receive",
                "time": start + message.at,
                "opcode": _OPCODES[message.type],
                "data": message.body.read().decode(errors="replace")
                if message.type == "text"
                else base64.b64encode(message.body.read()).decode(),
            }
            for message in exchange.messages
            if message.type in _OPCODES
        ]
    return entry


def write_exchanges(trace: Trace, exchanges: Iterable[Http], path: Path) -> None:
    start = trace.run.created
    head = {
        "version": "1.2",
        "creator": {"name": "Replay Runner", "version": trace.run.runner_version},
        "pages": [
            {"id": "run", "title": trace.id, "startedDateTime": utc(start), "pageTimings": {}}
        ],
    }
    # An entry at a time: a long conversation's bodies do not fit in memory together.
    with path.open("w", encoding="utf-8") as file:
        file.write(f'{{"log": {to_json(head)[:-1]}, "entries": [')
        for number, exchange in enumerate(exchanges):
            file.write((",\n" if number else "\n") + to_json(_entry(exchange, start)))
        file.write("\n]}}\n")


def write(trace: Trace, path: Path) -> Iterator[str]:
    exchanges = trace.of_type(Http)
    on_the_wire = list(filter(is_http, exchanges))
    write_exchanges(trace, on_the_wire, path)
    if left_out := len(exchanges) - len(on_the_wire):
        yield f"left out {count(left_out, 'step')} of MCP, hooks, databases, gRPC or mail, which are not HTTP"
