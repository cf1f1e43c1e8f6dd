"""Protobuf with no schema, as JSON: `{"1": "A-7", "2": 1250}` by field number.

Invariant: `encode(decode(data)) == data`. What would not come back the same stays a text.
"""

import math
import re
import struct
from collections.abc import Iterator
from typing import Any

from replay_mocks.codecs.byte_text import to_bytes, to_text

BY_KEY = "by_key"
"""Holds a repeated field that has the form of a map, whose order a client does not choose."""
_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_FLOATS = {"float": (_FIXED32, struct.Struct("<f")), "double": (_FIXED64, struct.Struct("<d"))}
_INTEGERS = {"fixed32": (_FIXED32, struct.Struct("<I")), "fixed64": (_FIXED64, struct.Struct("<Q"))}
_FIXED = _FLOATS | _INTEGERS
_PRINTABLE = re.compile("(?!\n)[^\0-\x08\x0b\x0c\x0e-\x1f\u2880-\u28ff]*")
_KEY = re.compile(r"(?![0-9a-f]{8}-)[^\W\d].{0,63}")
_DEEPEST = 48


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            if (count and not byte) or value >> 64:
                break
            return value, at + count + 1
    raise ValueError("not a varint in its shortest form")


def _varint(value: int) -> bytes:
    value, groups = value % (1 << 64), bytearray()
    while value >= 0x80:
        groups.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes(groups) + bytes([value])


def _fields(data: bytes) -> Iterator[tuple[str, int, int | bytes]]:
    at = 0
    while at < len(data):
        tag, at = _read_varint(data, at)
        number, wire = tag >> 3, tag & 7
        if not 0 < number < 1 << 29 or wire not in (_VARINT, _FIXED64, _BYTES, _FIXED32):
            raise ValueError("not a field")
        if wire in (_VARINT, _BYTES):
            size, at = _read_varint(data, at)
        else:
            size = 8 if wire == _FIXED64 else 4
        if wire == _VARINT:
            yield str(number), wire, size - (1 << 64) * (size >> 63)
        elif at + size > len(data):
            raise ValueError("the field is cut off")
        else:
            yield str(number), wire, data[at : (at := at + size)]


def _fixed(data: bytes) -> dict[str, float]:
    as_float, as_integer = ("float", "fixed32") if len(data) == 4 else ("double", "fixed64")
    (number,) = _FLOATS[as_float][1].unpack(data)
    if math.isfinite(number) and 1e-30 < abs(number) < 1e30:
        return {as_float: number}
    return {as_integer: _INTEGERS[as_integer][1].unpack(data)[0]}


def _is_entry(item: Any) -> bool:
    is_pair = isinstance(item, dict) and list(item) == ["1", "2"]
    return is_pair and isinstance(item["1"], str) and bool(_KEY.fullmatch(item["1"]))


def _repeated(items: list[Any]) -> Any:
    if len(items) == 1:
        return items[0]
    entries = {item["1"]: item["2"] for item in items} if all(map(_is_entry, items)) else {}
    return {BY_KEY: entries} if len(entries) == len(items) else items


def _message(data: bytes, depth: int) -> dict[str, Any]:
    grouped: dict[str, list[Any]] = {}
    for number, wire, value in list(_fields(data)):
        if number in grouped and number != next(reversed(grouped)):
            raise ValueError("the order of its fields would be lost")
        if isinstance(value, bytes):
            item = _text_or_message(value, depth + 1) if wire == _BYTES else _fixed(value)
        grouped.setdefault(number, []).append(item if isinstance(value, bytes) else value)
    return {number: _repeated(items) for number, items in grouped.items()}


def _text_or_message(data: bytes, depth: int) -> Any:
    text = to_text(data)
    if depth > _DEEPEST or (depth and _PRINTABLE.fullmatch(text)):
        return text
    try:
        return _message(data, depth)
    except ValueError:
        return text


def decode(data: bytes) -> Any:
    """Returns a message's fields, or its bytes as a text if it is no protobuf."""
    return _text_or_message(data, 0)


def _field(number: int, value: Any) -> bytes:
    if isinstance(value, list):
        return b"".join(_field(number, item) for item in value)
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    if isinstance(value, dict) and BY_KEY in value:
        return _field(number, [{"1": key, "2": item} for key, item in value[BY_KEY].items()])
    if isinstance(value, dict) and (name := next(iter(value), "")) in _FIXED:
        wire, form = _FIXED[name]
        return _varint(number << 3 | wire) + form.pack(value[name])
    data = encode(value)
    return _varint(number << 3 | _BYTES) + _varint(len(data)) + data


def encode(message: Any) -> bytes:
    """Raises ValueError for JSON that `decode` cannot have made."""
    if isinstance(message, str):
        return to_bytes(message)
    try:
        return b"".join(_field(int(number), value) for number, value in message.items())
    except (AttributeError, TypeError, struct.error, OverflowError) as error:
        raise ValueError("not the fields of a protobuf message") from error


def first_field(data: bytes) -> bytes:
    """Returns the bytes of a message's field 1."""
    found = (value for number, _, value in _fields(data) if number == "1")
    return next((value for value in found if isinstance(value, bytes)), b"")


def labelled(message: Any) -> Iterator[tuple[str, str]]:
    """Yields the key and the texts of each entry of a map. Other fields have no name here."""
    if isinstance(message, dict):
        pairs = message[BY_KEY].items() if BY_KEY in message else ()
        for key, value in [(message["1"], message["2"])] if _is_entry(message) else pairs:
            inner = value.values() if isinstance(value, dict) else [value]
            yield from ((key, text) for text in inner if isinstance(text, str))
    if isinstance(message, dict | list):
        for member in message.values() if isinstance(message, dict) else message:
            yield from labelled(member)
