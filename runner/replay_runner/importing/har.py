"""HAR 1.2, as browsers, proxies and Polly.JS write it."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from pydantic import Field

from replay_mocks.exchange import Body, Ending, SocketMessage
from replay_runner.importing import limits, wire
from replay_runner.importing.documents import IsoTime, Milliseconds, Shape, from_base64, shaped
from replay_runner.importing.reading import Reading
from replay_runner.modelcalls.loose import mapping, parse
from replay_runner.trace.events import Http
from replay_runner.views.text import count

_FILTERS_HEADERS = ("WebInspector", "Polly.JS")
"""Chrome leaves cookies and authorization out, and Polly lists only what the caller set."""
_LEGACY_CHARSET = re.compile(
    r"""(?i)charset=["']?((?:iso|windows|latin|utf-16|shift|euc|gb|big5|koi8)[\w-]*)"""
)
_ENDINGS: dict[str, Ending] = {"": "complete", "cancelled": "cancelled", "open": "open"}


class _Pair(Shape):
    name: str
    value: str | list[str] = ""


class _Content(Shape):
    text: str | None = None
    encoding: str = ""
    size: float = 0
    mime_type: str = ""
    params: list[_Pair] = []
    is_binary: bool = Field(default=False, validation_alias="_isBinary")


class _Request(Shape):
    method: str
    url: str
    headers: list[_Pair] = []
    post_data: _Content = Field(default_factory=_Content)
    body_size: float = 0


class _Response(Shape):
    status: int = 0
    status_text: str = ""
    headers: list[_Pair] = []
    content: _Content = Field(default_factory=_Content)
    error: str = Field(default="", validation_alias="_error")


class _Timings(Shape):
    receive: Milliseconds = 0


class _Frame(Shape):
    type: str
    time: float = 0
    opcode: int = 1
    data: str = ""


class _Entry(Shape):
    started_date_time: IsoTime
    time: Milliseconds = 0
    request: _Request
    response: _Response = Field(default_factory=_Response)
    timings: _Timings = Field(default_factory=_Timings)
    error: str = Field("", validation_alias="_error")
    frames: list[_Frame] = Field([], validation_alias="_webSocketMessages")


class _Log(Shape):
    entries: list[Any]
    creator: dict[str, Any] = {}


def recognises(document: Any) -> bool:
    return bool(mapping(mapping(document).get("log")).keys() & {"entries", "creator"})


def _pairs(pairs: list[_Pair]) -> Iterator[tuple[str, str]]:
    for pair in pairs:
        for value in [pair.value] if isinstance(pair.value, str) else pair.value:
            yield pair.name, value


def _body(content: _Content, headers: list[_Pair], place: str) -> bytes | None:
    """None where the file does not hold it."""
    if not content.text:
        if content.params and "urlencoded" in content.mime_type:
            return urlencode(list(_pairs(content.params)), safe="%+").encode()
        return None if content.params or content.size > 0 else b""
    is_encoded = any(pair.name.lower() == "content-encoding" for pair in headers)
    is_base64 = content.encoding.lower() == "base64"
    if content.text.startswith('["') and (is_base64 or content.is_binary or is_encoded):
        # Polly keeps the chunks of such a body as a list, in base64 or in hex.
        chunks = parse(content.text)
        with contextlib.suppress(TypeError, ValueError, AttributeError):
            if is_base64:
                return b"".join(from_base64(chunk, place) for chunk in chunks)
            if (data := bytes.fromhex("".join(chunks))).startswith(
                b"\x1f\x8b"
            ) or content.is_binary:
                return data
    return from_base64(content.text, place) if is_base64 else wire.as_bytes(content.text)


def _answer_body(entry: _Entry, place: str) -> bytes | None:
    answer, content = entry.response, entry.response.content
    headers = {name.lower(): value for name, value in _pairs(answer.headers)}
    # Browsers do not read a redirect's body, and nor do the clients that follow it.
    is_read = entry.request.method.upper() != "HEAD" and answer.status // 100 != 3
    if content.text is None and is_read and headers.get("content-length", "").strip("0 "):
        return None
    data = _body(content, answer.headers, place)
    charset = _LEGACY_CHARSET.search(headers.get("content-type", ""))
    # HAR holds text in UTF-8 whatever was sent. The size shows where a recorder kept the bytes.
    if data and charset and data == wire.as_bytes(content.text or "") and len(data) != content.size:
        # Browsers read Latin-1 as Windows-1252.
        for name in [charset[1]] + ["cp1252"] * (charset[1].lower() in ("iso-8859-1", "latin1")):
            with contextlib.suppress(LookupError, UnicodeError):
                return data.decode().encode(name)
    return data


def _messages(entry: _Entry, start: float, place: str) -> Iterator[SocketMessage]:
    for frame in (frame for frame in entry.frames if frame.opcode in (1, 2)):
        is_text = frame.opcode == 1
        yield SocketMessage(
            sender="agent" if frame.type == "send" else "server",
            type="text" if is_text else "binary",
            body=Body(wire.as_bytes(frame.data) if is_text else from_base64(frame.data, place)),
            at=round(max(frame.time, entry.started_date_time) - start, 6),
        )


def _exchange(shaper: wire.Wire, entry: _Entry, start: float, place: str) -> tuple[Http, bool]:
    """And whether both its bodies are there."""
    asked, answer = entry.request, entry.response
    sent = _body(asked.post_data, asked.headers, place)
    got = _answer_body(entry, place)
    request = shaper.request(asked.method, asked.url, _pairs(asked.headers), sent or b"")
    response, error = None, entry.error or answer.error
    if answer.status > 0:
        headers = _pairs(answer.headers)
        response = shaper.response(request, answer.status, answer.status_text, headers, got or b"")
    error = error or ("" if response else "no answer came")
    at = entry.started_date_time - start
    ended = at + max(entry.time, 0) / 1000
    exchange = wire.exchange(
        request, response, (at, ended - max(entry.timings.receive, 0) / 1000, ended),
        ending=_ENDINGS.get(error, "dropped"), error="" if error in _ENDINGS else error,
        messages=_messages(entry, start, place),
    )  # fmt: skip
    has_request = sent is not None and bool(sent or asked.body_size <= 0)
    return exchange, has_request and (got is not None or answer.status == 304)


def read(document: Any) -> Reading:
    log = shaped(_Log, document["log"], "log")
    limits.check_steps(len(log.entries))
    entries = [shaped(_Entry, entry, "log", "entries", n) for n, entry in enumerate(log.entries)]
    start = min((entry.started_date_time for entry in entries), default=None)
    reading, shaper, emptied = Reading("har", started=start), wire.Wire(), 0
    for number, entry in enumerate(entries):
        if wire.is_http(entry.request.url):
            exchange, is_whole = _exchange(shaper, entry, start or 0, f"a body of entry {number}")
            reading.exchanges.append(exchange)
            emptied += not is_whole
    if log.creator.get("name") in _FILTERS_HEADERS or not any(e.request.headers for e in entries):
        reading.lacks.add("headers")
    if emptied:
        reading.lacks_content(f"{count(emptied, 'exchange')} without a body: save it with content")
    if others := len(entries) - len(reading.exchanges):
        reading.notes.append(f"left out {count(others, 'request')} to URLs that are not HTTP")
    return reading
