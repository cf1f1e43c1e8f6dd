"""Takes the framing off an answer. The bytes decide which it is, since content types lie."""

import base64
import re
from dataclasses import dataclass, field

from pydantic_core import from_json

from replay_mocks.codecs import eventstream, sse
from replay_runner.base.loose_json import Object, as_text, mapping, objects, parse, string

_JSON_LEAD = b"\xef\xbb\xbf \t\r\n"
_TIDY_EVENT = re.compile(rb"(?:event: ([\w.]+)\n)?data: (\{.*)\n\n|(?s:.+)")
"""An event as nearly every server writes it, or else all the rest of the stream."""
_DONE = b"data: [DONE]\n\n"


@dataclass(frozen=True)
class Unframed:
    document: Object | None = None
    """A plain answer."""
    events: list[Object] = field(default_factory=list)
    """A streamed one. An error among them is `{"error": ...}`, whatever the framing."""
    done: bool = False
    """A plain answer is whole, or a stream holds `[DONE]`."""


def unframe(data: bytes) -> Unframed:
    return unframe_tidy(data) or unframe_any(data)


def unframe_tidy(data: bytes) -> Unframed | None:
    """Reads server-sent events that are one line of JSON each, and no error. Else returns None."""
    if not data.startswith((b"data: ", b"event: ")) or b"\r" in data:
        return None
    events = []
    for name, text in _TIDY_EVENT.findall(data.removesuffix(_DONE)):
        try:
            payload = from_json(text)
        except ValueError:
            return None
        if not payload or name == b"error" or payload.get("type") == "error":
            return None
        events.append({"type": name.decode() if name else "message", **payload})
    return Unframed(events=events, done=data.endswith(_DONE))


def unframe_any(data: bytes) -> Unframed:
    frames, _ = eventstream.split(data)
    if frames:
        return Unframed(events=[_frame_event(frame) for frame in frames])
    if data.lstrip(_JSON_LEAD).startswith((b"{", b"[")):
        whole = parse(data)
        if whole is None and (lines := _json_lines(data)):
            return Unframed(events=lines)
        value = parse(data, partial=True) if whole is None else whole
        if isinstance(value, dict):
            return Unframed(document=value, done=whole is not None)
        return Unframed(events=objects(value))
    events = sse.parse(data, unterminated=True)
    payloads = [payload for event in events if (payload := _sse_event(event))]
    # Gemini reports a failure half-way as bare JSON after the last event.
    _, line_start, bare = data.rpartition(b"\n{")
    if line_start and (error := mapping(parse(b"{" + bare)).get("error")):
        payloads.append({"error": error})
    return Unframed(events=payloads, done=any(event.data.strip() == "[DONE]" for event in events))


def _json_lines(data: bytes) -> list[Object]:
    """Returns the whole lines, or none unless the first line is an object."""
    first, _, rest = data.strip().partition(b"\n")
    if not (rest and isinstance(opening := parse(first), dict)):
        return []
    return [opening, *objects(list(map(parse, rest.split(b"\n"))))]


def _sse_event(event: sse.Event) -> Object:
    payload = mapping(parse(event.data))
    if "error" in (event.event, payload.get("type")) and not payload.get("error"):
        return {"error": payload or event.data}
    return {"type": event.event, **payload} if payload else {}


def _frame_event(frame: eventstream.Frame) -> Object:
    headers = frame.headers
    payload = mapping(parse(frame.payload))
    if kind := string(headers.get(":exception-type") or headers.get(":error-code")):
        message = payload.get("message") or payload.get("Message") or headers.get(":error-message")
        return {"error": {"type": kind, "message": string(message) or as_text(payload or None)}}
    name = string(headers.get(":event-type"))
    if name != "chunk":
        return {**payload, "type": name}
    # InvokeModel wraps each of the model's own events in base64.
    try:
        return mapping(parse(base64.b64decode(string(payload.get("bytes")))))
    except ValueError:
        return {}
