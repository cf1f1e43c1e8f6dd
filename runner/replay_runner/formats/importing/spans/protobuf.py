"""OTLP in protobuf: a request's body, or the file of the collector's file exporter."""

from collections.abc import Iterator

from replay_runner.base.loose_json import Object
from replay_runner.formats.importing import limits

_FIRST_FIELD = b"\n"
_LENGTH_SIZE = 4


def _is_framed(data: bytes) -> bool:
    """The collector puts each message's length before it."""
    return data[:1] == b"\0" and data[_LENGTH_SIZE : _LENGTH_SIZE + 1] == _FIRST_FIELD


def recognises(data: bytes) -> bool:
    """A text may start with a line feed too, but has no byte 0x12, which is the spans' field."""
    return (data.startswith(_FIRST_FIELD) or _is_framed(data)) and b"\x12" in data


def _messages(data: bytes) -> Iterator[bytes]:
    if not _is_framed(data):
        yield data
        return
    end = 0
    while end < len(data):
        start = end + _LENGTH_SIZE
        if (end := start + int.from_bytes(data[end:start])) > len(data):
            raise limits.corrupt("its last message of OTLP is cut off")
        yield data[start:end]


def _document(message: bytes) -> Object:
    """Reads spans, or else log records. The bytes do not say which they are, but a span has ids."""
    from google.protobuf.json_format import MessageToDict
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    try:
        traces = TracesData.FromString(message)
        scopes = (scope for group in traces.resource_spans for scope in group.scope_spans)
        if all(len(span.span_id) == 8 for scope in scopes for span in scope.spans):
            return {"resourceSpans": [], **MessageToDict(traces)}
    except DecodeError:
        pass
    try:
        return {"resourceLogs": [], **MessageToDict(LogsData.FromString(message))}
    except DecodeError:
        raise limits.corrupt("it starts as OTLP in protobuf, and is damaged or cut off") from None


def documents(data: bytes) -> list[Object]:
    """Returns the messages as OTLP's JSON has them."""
    return list(map(_document, _messages(data)))
