"""Reads mitmproxy's flow files, of any version, into plain values."""

import io
from collections.abc import Iterator
from dataclasses import dataclass

from mitmproxy import http
from mitmproxy.io import FlowReader


class FlowError(Exception):
    pass


@dataclass(frozen=True)
class Side:
    headers: list[tuple[str, bytes]]
    body: bytes | None
    """Still encoded. None if mitmproxy streamed it and kept no copy."""
    began: float
    ended: float


@dataclass(frozen=True)
class Frame:
    from_client: bool
    is_text: bool
    data: bytes
    time: float


@dataclass(frozen=True)
class Flow:
    method: str
    url: str
    request: Side
    status: int
    reason: str
    response: Side | None
    frames: list[Frame]
    error: str


def _side(message: http.Message) -> Side:
    headers = [(name.decode("latin-1"), value + b"") for name, value in message.headers.fields]
    body = None if message.raw_content is None else message.raw_content + b""
    began = float(message.timestamp_start)
    return Side(headers, body, began, float(message.timestamp_end or began))


def _plain(flow: http.HTTPFlow) -> Flow:
    request, response = flow.request, flow.response
    return Flow(
        request.method, request.pretty_url, _side(request),
        int(response.status_code) if response else 0, response.reason if response else "",
        _side(response) if response else None,
        [
            Frame(bool(m.from_client), m.is_text, m.content + b"", float(m.timestamp))
            for m in (flow.websocket.messages if flow.websocket else ())
        ],
        str(flow.error.msg) if flow.error else "",
    )  # fmt: skip


def read(data: bytes) -> Iterator[Flow | None]:
    """Yields each flow of a file, or None for a flow that is not HTTP."""
    number = 1
    try:
        for flow in FlowReader(io.BytesIO(data)).stream():
            yield _plain(flow) if isinstance(flow, http.HTTPFlow) else None
            number += 1
    except Exception as error:  # on a damaged file, its reader raises errors of every type
        is_newer = "please update" in str(error)
        problem = "is from a newer mitmproxy" if is_newer else "cannot be read"
        raise FlowError(f"flow {number} {problem}") from None
