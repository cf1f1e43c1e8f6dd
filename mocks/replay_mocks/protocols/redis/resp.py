"""Redis's RESP2 and RESP3 as JSON. Strings, numbers, lists and nulls are plain; the rest is tagged."""

from typing import Any

from replay_mocks.codecs.byte_text import to_bytes, to_text
from replay_mocks.protocols.conversation import Incoming, Unreadable, Waiting

_LINES = {b"+": "status", b"-": "error", b",": "double", b"(": "big_number"}
_STRINGS = {b"=": "verbatim", b"!": "long_error"}
_GROUPS = {b"%": "map", b"~": "set", b">": "push"}
_SIGNS = {name: sign for sign, name in (_LINES | _STRINGS | _GROUPS).items()}
_NO_LIST = {"null": "list"}
_LONGEST_LINE = 1 << 20
_DEEPEST = 64


def read(incoming: Incoming, depth: int = 0) -> Waiting[Any]:
    line = yield from incoming.through(b"\r\n", _LONGEST_LINE)
    sign, rest = line[:1], line[1:-2]
    if sign in _LINES:
        return {_LINES[sign]: to_text(rest)}
    if sign in (b"_", b"#"):
        return None if sign == b"_" else rest == b"t"
    if depth > _DEEPEST or not rest.removeprefix(b"-").isdigit() or len(rest) > 20:
        raise Unreadable("a message is not in RESP")
    number = int(rest)
    if sign == b":":
        return number
    if number == -1 and sign in (b"$", b"*"):
        return None if sign == b"$" else _NO_LIST
    if sign == b"$" or sign in _STRINGS:
        text = to_text((yield from incoming.take(number + 2))[:-2])
        return text if sign == b"$" else {_STRINGS[sign]: text}
    if sign != b"*" and sign not in _GROUPS:
        raise Unreadable(f"a message has the RESP type {to_text(sign)!r}")
    items = []
    for _ in range(number * 2 if sign == b"%" else number):
        items.append((yield from read(incoming, depth + 1)))
    return items if sign == b"*" else {_GROUPS[sign]: items}


def write(value: Any, version: int) -> bytes:
    """Raises ValueError for JSON that `read` cannot have made."""
    if value is None:
        return b"_\r\n" if version == 3 else b"$-1\r\n"
    if isinstance(value, bool):
        return b"#t\r\n" if value else b"#f\r\n"
    if isinstance(value, int):
        return b":%d\r\n" % value
    if value == _NO_LIST:
        return b"*-1\r\n"
    sign = b"$" if isinstance(value, str) else b"*"
    if isinstance(value, dict) and len(value) == 1 and (name := next(iter(value))) in _SIGNS:
        sign, value = _SIGNS[name], value[name]
    if isinstance(value, str):
        data = to_bytes(value)
        return sign + (b"" if sign in _LINES else b"%d\r\n" % len(data)) + data + b"\r\n"
    if not isinstance(value, list):
        raise ValueError("not a value of Redis's")
    head = b"%b%d\r\n" % (sign, len(value) // 2 if sign == b"%" else len(value))
    return head + b"".join(write(item, version) for item in value)


def items_of(value: Any) -> list[Any]:
    """Returns the members of a list, a map, a set or a push, and nothing for other values."""
    inner = next(iter(value.values()), None) if isinstance(value, dict) else value
    return inner if isinstance(inner, list) else []
