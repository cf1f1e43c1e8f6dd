"""Parses only the new part of a request that begins with the same bytes as an earlier one."""

import json
import re
import secrets
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json

from replay_runner.base.loose_json import Object, mapping
from replay_runner.calls.providers.shape import Message

_MARK = secrets.token_hex(16)
"""It stands in for the known items. Where the parser finds it proves that they were the history."""
_QUOTED_MARK = f'"{_MARK}"'.encode()
_SEPARATOR = re.compile(r"[ \t\r\n]*,?[ \t\r\n]*")
_value_at = json.JSONDecoder(parse_int=len).raw_decode
"""Only where a value ends is used, so a number of any length must pass."""


@dataclass(slots=True, eq=False)
class History:
    """A request's list of messages, and where its items lie in the request's bytes."""

    data: bytes
    body: Object
    items: list[Any]
    offsets: list[int]
    """Where the list's content starts, and then where each item ends, as far as that was needed."""
    messages: list[Message | None] = field(default_factory=list)
    """The first items, decoded."""

    def shared_with(self, data: bytes) -> int:
        """Returns how many items another request has alike, with all that stands before them."""
        own, offsets = memoryview(self.data), self.offsets
        if not data.startswith(own[: offsets[-1]]):
            differing = bisect_left(offsets, True, key=lambda end: not data.startswith(own[:end]))
            return max(0, differing - 1)
        # In Latin-1 a character's place is its byte's.
        start, end, text = offsets[-1], 0, str(own[offsets[-1] :], "latin-1")
        while len(offsets) <= len(self.items):
            gap = _SEPARATOR.match(text, end)
            assert gap
            _, end = _value_at(text, gap.end())
            if not data.startswith(own[offsets[-1] : start + end], offsets[-1]):
                break
            offsets.append(start + end)
        return len(offsets) - 1

    def continued(self, data: bytes, name: str, shared: int) -> "History | None":
        """Parses a request that shares so many items, or returns None if it is no plain JSON."""
        offsets = self.offsets[: shared + 1]
        body = _parse_marked(data[: offsets[0]] + _QUOTED_MARK + data[offsets[-1] :], name)
        if body is None:
            return None
        body[name][:1] = self.items[:shared]
        return History(data, body, body[name], offsets, self.messages[:shared])


def parse_history(data: bytes, name: str) -> History | None:
    """Parses a whole request, or returns None unless it is plain JSON with items under `name`."""
    if not (opening := re.search(rb'"%b"\s*:\s*\[' % name.encode(), data)):
        return None
    start = opening.end()
    body = _parse_marked(b"%b%b,%b" % (data[:start], _QUOTED_MARK, data[start:]), name)
    if body is None:
        return None
    del body[name][0]
    return History(data, body, body[name], [start])


def _parse_marked(data: bytes, name: str) -> Object | None:
    try:
        body = mapping(from_json(data))
    except ValueError:
        return None
    items = body.get(name)
    return body if isinstance(items, list) and items[:1] == [_MARK] else None
