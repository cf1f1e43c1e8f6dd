"""Reads mitmproxy's flow files, of every version that it can migrate, into plain values."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

from mitmproxy import http
from mitmproxy.io import FlowReader

_UNKNOWN_VERSION = re.compile(r"flow format version \(?(\d{1,9}(?:, \d{1,9})?)")


class FlowError(Exception):
    """A damaged file."""


class VersionError(Exception):
    """A file in a format that this mitmproxy does not know. Its message has the cause and the remedy."""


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
    socket_id: str
    """Old versions wrote a WebSocket as two flows, which share this. The second is the whole."""


def _side(message: http.Message) -> Side:
    headers = [(name.decode("latin-1"), value + b"") for name, value in message.headers.fields]
    body = None if message.raw_content is None else message.raw_content + b""
    began = float(message.timestamp_start)
    return Side(headers, body, began, float(message.timestamp_end or began))


def _payload(content: bytes | str) -> bytes:
    """Old versions kept a text message as text, and migration leaves it so."""
    return content.encode(errors="surrogateescape") if isinstance(content, str) else content + b""


def _plain(flow: http.HTTPFlow) -> Flow:
    request, response = flow.request, flow.response
    return Flow(
        request.method, request.pretty_url, _side(request),
        int(response.status_code) if response else 0, response.reason if response else "",
        _side(response) if response else None,
        [
            Frame(bool(m.from_client), m.is_text, _payload(m.content), float(m.timestamp))
            for m in (flow.websocket.messages if flow.websocket else ())
        ],
        str(flow.error.msg) if flow.error else "",
        str(flow.id) if flow.metadata.keys() & {"websocket", "duplicated"} else "",
    )  # fmt: skip


def read(data: bytes) -> Iterator[Flow | None]:
    """Yields each flow of a file, or None for a flow that is not HTTP."""
    number = 1
    try:
        for flow in FlowReader(io.BytesIO(data)).stream():
            yield _plain(flow) if isinstance(flow, http.HTTPFlow) else None
            number += 1
    except Exception as error:  # on a damaged file, its reader raises errors of every type
        if not (version := _UNKNOWN_VERSION.search(str(error))):
            raise FlowError(f"flow {number} cannot be read") from None
        if "please update" in str(error):
            raise VersionError(
                f"is in flow format {version[1]}, from a newer mitmproxy than the one that reads it "
                "here. Save it as HAR with that one, and import that: "
                "`mitmdump -nr FILE --set hardump=flows.har`."
            ) from None
        raise VersionError(
            f"is in flow format {version[1].replace(', ', '.')}, which mitmproxy no longer reads: "
            "it migrates files from 0.11 on. Capture the run again with a current mitmproxy."
        ) from None
