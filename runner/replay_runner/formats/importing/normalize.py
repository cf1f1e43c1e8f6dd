"""Puts another recorder's requests and answers into the form that ours gives them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from replay_mocks.codecs import eventstream
from replay_mocks.exchange import (
    Body,
    Ending,
    Headers,
    Request,
    Response,
    SocketMessage,
    header,
    without_headers,
)
from replay_runner.formats.importing import limits
from replay_runner.trace.events import Http

type RawHeaders = Iterable[tuple[str, str | bytes]]

_SCHEMES = {"http": "http", "ws": "http", "https": "https", "wss": "https"}
_PORTS = {"http": 80, "https": 443}
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# What recorders put in the place of a value that they filtered out.
_SCRUBBED = re.compile(r"(?i)[\[<*_]*(?:redacted|filtered|scrubbed)[\]>*_]*|(?-i:[A-Z-]+-XXX|XXX+)")
GZIP = b"\x1f\x8b"


@dataclass
class Reading:
    """What a format's reader gives back."""

    source: str
    exchanges: list[Http] = field(default_factory=list)
    """Not yet redacted or numbered. Their times count from `started`."""
    started: float | None = None
    """Unix time, where the file tells it."""
    lacks: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    meta: dict[str, str] = field(default_factory=dict)

    def lacks_content(self, note: str) -> None:
        self.lacks.add("content")
        self.notes.append(note)


def is_http(url: str) -> bool:
    return url.partition(":")[0].strip().lower() in _SCHEMES


def _located(url: str) -> tuple[str, str]:
    """Returns the URL as the proxy would see it, and the address to dial."""
    try:
        parts = urlsplit(url.strip())
        scheme = _SCHEMES[parts.scheme]
        host, port = parts.hostname or "", parts.port or _PORTS[scheme]
    except (KeyError, ValueError):
        host = ""
    if not host:  # the URL is not shown: it may hold a key
        raise limits.corrupt("a request's URL has no http or https host")
    host = f"[{host}]" if ":" in host else host
    authority = host if port == _PORTS[scheme] else f"{host}:{port}"
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return (
        f"{scheme}://{authority}{target}",
        f"{'127.0.0.1' if host == 'localhost' else host}:{port}",
    )


def _headers(raw: RawHeaders) -> Headers:
    """Returns plain headers. Browsers join repeats with newlines, and list HTTP/2's pseudo-headers."""
    return tuple(
        (name, line.strip().decode("latin-1"))
        for name, value in raw
        if _TOKEN.fullmatch(name)
        for line in (value if isinstance(value, bytes) else as_bytes(value)).splitlines() or [b""]
        if not _SCRUBBED.fullmatch(line.decode("latin-1"))
    )


def as_bytes(text: str) -> bytes:
    return text.encode("utf-8", "replace")


def _media_type(data: bytes) -> str:
    if data.lstrip()[:1] in (b"{", b"["):
        return "application/json"
    if data.lstrip().startswith((b"data:", b"event:")):
        return "text/event-stream"
    return "application/vnd.amazon.eventstream" if eventstream.split(data)[0] else ""


class Normalizer:
    def __init__(self) -> None:
        self._unpacker = limits.Unpacker()

    def _decoded(self, headers: Headers, data: bytes) -> tuple[Headers, bytes]:
        """Decodes a body. Some recorders undo an encoding and keep its header; others do the reverse."""
        declared = ",".join(v for name, v in headers if name.lower() == "content-encoding").lower()
        encodings = [name.strip() for name in declared.split(",") if name.strip()]
        is_text = re.search("json|^text/|^$", header(headers, "content-type"))
        if not encodings and data.startswith(GZIP) and is_text:
            encodings = ["gzip"]
        for encoding in reversed(encodings if data else ()):
            unpacked = self._unpacker.unpack(encoding, data)
            if unpacked is None and data.startswith(GZIP):
                return without_headers(headers, "transfer-encoding"), data  # as broken as it came
            data = data if unpacked is None else unpacked
        return without_headers(headers, "content-encoding", "transfer-encoding"), data

    def request(self, method: str, url: str, raw: RawHeaders, data: bytes) -> Request:
        if not re.fullmatch(r"[A-Za-z_-]+", method.strip()):
            raise limits.corrupt(f"{method[:20]!r} is not an HTTP method")
        headers, data = self._decoded(_headers(raw), data)
        return Request(
            method=method.strip().upper(), url=_located(url)[0], headers=headers, body=Body(data)
        )

    def response(
        self, request: Request, status: int, reason: str, raw: RawHeaders, data: bytes
    ) -> Response:
        if not 100 <= status <= 999:
            raise limits.corrupt(f"an answer has the status {status}")
        reason = re.sub(r"[^ -~]", "", reason)
        if request.method == "HEAD" or status in (101, 204, 304):  # a browser adds its cached copy
            return Response(status=status, reason=reason, headers=_headers(raw))
        headers, data = self._decoded(_headers(raw), data)
        if not header(headers, "content-type") and (media_type := _media_type(data)):
            headers += (("content-type", media_type),)
        headers = (*without_headers(headers, "content-length"), ("content-length", str(len(data))))
        return Response(status=status, reason=reason, headers=headers, body=Body(data))


def exchange(
    request: Request,
    response: Response | None,
    times: tuple[float, float, float],
    *,
    ending: Ending = "complete",
    error: str = "",
    messages: Iterable[SocketMessage] = (),
) -> Http:
    """Builds an exchange. `times` are when it was asked, when its answer began and when it ended."""
    at = round(times[0], 6)
    answered = max(at, round(times[1], 6))
    ended = max(answered, round(times[2], 6))
    if response:
        whole = ((response.body.size, round((ended - answered) * 1e6)),) * bool(response.body.size)
        response = response.model_copy(update={"at": answered, "chunks": whole})
    return Http(
        request=request, response=response, messages=tuple(messages), ending=ending, error=error,
        address=_located(request.url)[1], at=at, ended_at=ended,
    )  # fmt: skip
