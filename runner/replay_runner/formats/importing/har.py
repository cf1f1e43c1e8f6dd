"""HAR 1.2, as browsers, proxies and Polly.JS write it."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from pydantic import AliasChoices, Field

from replay_mocks.exchange import Body, Ending, Headers, SocketMessage, header, without_headers
from replay_runner.base.loose_json import as_text, mapping, parse
from replay_runner.formats.importing import limits, normalize
from replay_runner.formats.importing.documents import (
    IsoTime,
    Milliseconds,
    Shape,
    from_base64,
    shaped,
)
from replay_runner.formats.importing.normalize import Reading
from replay_runner.trace.events import Http
from replay_runner.views.text import count

_FILTERS_HEADERS = ("WebInspector", "Polly.JS")
"""Chrome leaves cookies and authorization out, and Polly lists only what the caller set."""
_LEGACY_CHARSET = re.compile(
    r"""(?i)charset=["']?((?:iso|windows|latin|utf-16|shift|euc|gb|big5|koi8)[\w-]*)"""
)
_REDIRECTS = (301, 302, 303, 304, 307, 308)
_ENDINGS: dict[str, Ending] = {"": "complete", "cancelled": "cancelled", "open": "open"}


class _Pair(Shape):
    name: str
    value: str | list[str] = ""


class _Content(Shape):
    text: str | None = None
    encoding: str = Field(default="", validation_alias=AliasChoices("encoding", "_encoding"))
    size: float = -1
    mime_type: str = ""
    params: list[_Pair] = []
    is_binary: Any = Field(default=False, validation_alias="_isBinary")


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
    redirect_url: str = Field(default="", validation_alias="redirectURL")
    body_size: float = -1
    error: Any = Field(default="", validation_alias="_error")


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
    error: Any = Field("", validation_alias="_error")
    is_inbound: Any = Field(False, validation_alias="_inbound")
    frames: list[_Frame] = Field([], validation_alias="_webSocketMessages")


class _Log(Shape):
    version: str = ""
    entries: list[Any]
    creator: dict[str, Any] = {}


def recognises(document: Any) -> bool:
    return bool(mapping(mapping(document).get("log")).keys() & {"entries", "creator"})


def _pairs(pairs: list[_Pair]) -> Iterator[tuple[str, str]]:
    for pair in pairs:
        for value in [pair.value] if isinstance(pair.value, str) else pair.value:
            yield pair.name, value


def _headers(listed: list[_Pair], content: _Content, location: str = "") -> Headers:
    """Returns the headers, with the two that have HAR fields: a recorder may fill only those."""
    headers = tuple(_pairs(listed))
    media_type = content.mime_type if "/" in content.mime_type else ""  # not Chrome's x-unknown
    implied = (("content-type", media_type), ("location", location))
    return (
        *headers,
        *((name, value) for name, value in implied if value and not header(headers, name)),
    )


def _pollys_chunks(content: _Content, headers: Headers, place: str) -> bytes | None:
    """Joins the base64 or hex chunks in which Polly keeps a binary or encoded body, or returns None."""
    if not (content.text or "").startswith('["'):
        return None
    with contextlib.suppress(TypeError, ValueError, AttributeError):
        chunks = parse(content.text or "")
        if content.encoding.lower() == "base64":
            return b"".join(from_base64(chunk, place) for chunk in chunks)
        data = bytes.fromhex("".join(chunks))
        if content.is_binary or (
            header(headers, "content-encoding") and data.startswith(normalize.GZIP)
        ):
            return data
    return None


def _body(content: _Content, headers: Headers, place: str) -> bytes | None:
    """Returns a body's bytes, or None where the file does not hold the body."""
    if not content.text:
        if content.params and "urlencoded" in content.mime_type:
            return urlencode(list(_pairs(content.params))).encode()
        return None if content.params or content.size > 0 else b""
    if (joined := _pollys_chunks(content, headers, place)) is not None:
        return joined
    match content.encoding.lower():
        case "base64":
            return from_base64(content.text, place)
        case "" | "utf-8" | "utf8":
            return normalize.as_bytes(content.text)
        case other:
            raise limits.corrupt(f"{place} has the encoding {other[:20]!r}, and not base64")


def _answer_body(entry: _Entry, headers: Headers, place: str) -> bytes | None:
    answer, content = entry.response, entry.response.content
    data = _body(content, headers, place)
    # Browsers do not read a redirect's body, and nor do the clients that follow it.
    if entry.request.method.upper() == "HEAD" or answer.status in _REDIRECTS:
        return data or b""
    had_body = header(headers, "content-length").strip("0 ") or content.size < 0 < answer.body_size
    if content.text is None and had_body:
        return None
    charset = _LEGACY_CHARSET.search(header(headers, "content-type"))
    # HAR holds text in UTF-8 whatever was sent. The size shows where a recorder kept the bytes.
    if (
        data
        and charset
        and data == normalize.as_bytes(content.text or "")
        and len(data) != content.size
    ):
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
            body=Body(
                normalize.as_bytes(frame.data) if is_text else from_base64(frame.data, place)
            ),
            at=round(max(frame.time, entry.started_date_time) - start, 6),
        )


def _exchange(
    shaper: normalize.Normalizer, entry: _Entry, start: float, place: str
) -> tuple[Http, bool]:
    """Returns an entry's exchange, and whether both its bodies are there."""
    asked, answer = entry.request, entry.response
    headers = _headers(asked.headers, asked.post_data)
    sent = _body(asked.post_data, headers, place)
    request = shaper.request(asked.method, asked.url, headers, sent or b"")
    location = answer.redirect_url if answer.status in _REDIRECTS else ""
    headers = _headers(answer.headers, answer.content, location)
    got = _answer_body(entry, headers, place)
    if "gzip" in header(headers, "content-type"):  # HAR has undone the encoding; this is the file
        headers = without_headers(headers, "content-encoding")
    response, error = None, as_text(entry.error or answer.error or "")
    if answer.status > 0:
        response = shaper.response(request, answer.status, answer.status_text, headers, got or b"")
    error = error or ("" if response else "no answer came")
    at = entry.started_date_time - start
    ended = at + max(entry.time, 0) / 1000
    exchange = normalize.exchange(
        request, response, (at, ended - max(entry.timings.receive, 0) / 1000, ended),
        ending=_ENDINGS.get(error, "dropped"), error="" if error in _ENDINGS else error,
        messages=_messages(entry, start, place),
    )  # fmt: skip
    has_request = sent is not None and bool(sent or asked.body_size <= 0)
    inbound = {"inbound": entry.is_inbound is True}
    return exchange.model_copy(update=inbound), has_request and got is not None


def read(document: Any) -> Reading:
    log = shaped(_Log, document["log"], "log")
    if log.version.partition(".")[0] not in ("", "0", "1"):
        raise limits.Unreadable(f"is HAR {log.version[:20]!r}. Save it as HAR 1.2.")
    limits.check_steps(len(log.entries))
    entries = [shaped(_Entry, entry, "log", "entries", n) for n, entry in enumerate(log.entries)]
    start = min((entry.started_date_time for entry in entries), default=None)
    reading, shaper, emptied = Reading("har", started=start), normalize.Normalizer(), 0
    for number, entry in enumerate(entries):
        if normalize.is_http(entry.request.url):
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
