"""Server-sent events, read as the WHATWG HTML standard says."""

import codecs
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


class Reader:
    """Takes a stream in pieces that are cut anywhere."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")(errors="replace")
        self._line: list[str] = []
        self._after_cr = False
        self._name = self._id = ""
        self._data: list[str] = []
        self.last_id = ""
        """Where the stream would resume. An event with no data sets it too."""
        self.retry: int | None = None
        """The milliseconds that the server wants a client to wait before it resumes."""

    def feed(self, data: bytes, *, is_last: bool = False) -> list[Event]:
        if not (text := self._decoder.decode(data, is_last)):
            return []
        *lines, rest = _LINE_END.split(text.removeprefix("\n") if self._after_cr else text)
        self._after_cr = text.endswith("\r")
        if lines:
            lines[0], self._line = "".join([*self._line, lines[0]]), []
        self._line.append(rest)
        return [event for line in lines if (event := self._take(line))]

    def _take(self, line: str) -> Event | None:
        if not line:
            name, data, self.last_id = self._name, self._data, self._id
            self._name, self._data = "", []
            return Event(name or "message", "\n".join(data), self._id) if data else None
        field, _, value = line.partition(":")
        value = value.removeprefix(" ")
        if field == "data":
            self._data.append(value)
        elif field == "event":
            self._name = value
        elif field == "id" and "\0" not in value:
            self._id = value
        elif field == "retry" and re.fullmatch(r"[0-9]{1,9}", value):
            self.retry = int(value)
        return None


def parse(data: bytes, *, unterminated: bool = False) -> list[Event]:
    reader = Reader()
    events = reader.feed(data, is_last=True)
    return events + reader.feed(b"\n\n") if unterminated else events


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
