"""Server-sent events, read as the WHATWG HTML standard says."""

import json
import re
from dataclasses import dataclass

# str.splitlines would also split at U+2028 and form feeds, which are ordinary text here.
_LINE_END = re.compile(r"\r\n|\r|\n")
# Any two line ends in a row hold one of these pairs, and a lone CRLF holds none.
_BLANK_LINE = re.compile(rb"\n\n|\n\r|\r\r")
_CLOSING_TYPES = ("message_stop", "response.completed", "response.failed", "response.incomplete")
# The closing event of the Responses API repeats the whole answer, so it can be large.
_TAIL_SIZES = (1 << 12, 1 << 16, 1 << 20, 1 << 25)


@dataclass(frozen=True, slots=True)
class Event:
    event: str = "message"
    data: str = ""
    id: str = ""
    """The last id that the stream has set, in this event or an earlier one."""


def parse(data: bytes, *, unterminated: bool = False) -> list[Event]:
    """The events of a stream.

    The standard drops a last event that no blank line follows. `unterminated` keeps it, since
    some providers end so; its data may then stop half-way.
    """
    lines = _LINE_END.split(data.decode("utf-8-sig", errors="replace"))
    if unterminated:
        lines.append("")
    else:
        lines.pop()

    events: list[Event] = []
    name = last_id = ""
    data_lines: list[str] = []
    for line in lines:
        if not line:
            if data_lines:
                events.append(Event(name or "message", "\n".join(data_lines), last_id))
            name, data_lines = "", []
            continue
        field, _, value = line.partition(":")
        value = value.removeprefix(" ")
        if field == "data":
            data_lines.append(value)
        elif field == "event":
            name = value
        elif field == "id" and "\0" not in value:
            last_id = value
    return events


def is_finished(data: bytes) -> bool:
    """Whether the last event is, whole, one with which a model API closes its stream."""
    last = _last_event(data)
    if last is None:
        return False
    if last.data.strip() == "[DONE]":
        return True
    try:
        payload = json.loads(last.data)
    except (ValueError, RecursionError):
        return False
    return isinstance(payload, dict) and payload.get("type", last.event) in _CLOSING_TYPES


def _last_event(data: bytes) -> Event | None:
    for size in _TAIL_SIZES:
        if size >= len(data):
            events = parse(data, unterminated=True)
            return events[-1] if events else None
        boundary = _BLANK_LINE.search(data, len(data) - size)
        if boundary and (events := parse(data[boundary.end() :], unterminated=True)):
            return events[-1]
    return None
