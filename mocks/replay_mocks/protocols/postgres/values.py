"""PostgreSQL's values as JSON, so that reports can show them and made-up ones can bind.

Invariant: `encode` gives back the bytes that `decode` was given. A value that would not come back
the same is kept as `{"raw": text}`.
"""

import json
import math
import struct
import uuid
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from replay_mocks.codecs.byte_text import to_bytes, to_text

_BYTEA = 17
_EPOCH = datetime(2000, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_NEGATIVE = 0x4000
_ERRORS = (ValueError, TypeError, ArithmeticError, AttributeError, LookupError, struct.error)
_ARRAYS = {
    1000: 16, 1001: 17, 1003: 19, 1005: 21, 1007: 23, 1009: 25, 1015: 1043, 1016: 20, 1021: 700,
    1022: 701, 1028: 26, 1115: 1114, 1182: 1082, 1185: 1184, 1231: 1700, 2951: 2950, 3807: 3802,
}  # fmt: skip


class _Codec(NamedTuple):
    decode: Callable[[bytes], Any]
    encode: Callable[[Any], bytes]


def _packed(form: str, cast: Callable[[Any], Any]) -> _Codec:
    def decode(data: bytes) -> Any:
        if not math.isfinite(number := struct.unpack(form, data)[0]):
            raise ValueError("JSON has no such number")
        return number

    return _Codec(decode, lambda value: struct.pack(form, cast(value)))


def _timestamp(start: datetime) -> _Codec:
    return _Codec(
        lambda data: (start + _MICROSECOND * struct.unpack("!q", data)[0]).isoformat(
            timespec="microseconds"
        ),
        lambda text: struct.pack("!q", (datetime.fromisoformat(text) - start) // _MICROSECOND),
    )


def _read_numeric(data: bytes) -> str:
    count, weight, sign, scale = struct.unpack_from("!hhHH", data)
    digits = "".join(f"{group:04}" for group in struct.unpack(f"!{count}H", data[8:]))
    number = Decimal(f"{'-' * (sign == _NEGATIVE)}{digits or 0}e{4 * (weight + 1 - count)}")
    return f"{number:.{scale}f}"


def _write_numeric(value: Any) -> bytes:
    whole, _, fraction = f"{Decimal(str(value)).copy_abs():f}".partition(".")
    digits = "0" * (-len(whole) % 4) + whole + fraction + "0" * (-len(fraction) % 4)
    groups = [int(digits[at : at + 4]) for at in range(0, len(digits), 4)]
    used = [at for at, group in enumerate(groups) if group]
    kept = groups[used[0] : used[-1] + 1] if used else []
    weight = (len(whole) + 3) // 4 - 1 - used[0] if used else 0
    sign = _NEGATIVE if str(value).startswith("-") else 0
    return struct.pack(f"!hhHH{len(kept)}H", len(kept), weight, sign, len(fraction), *kept)


def read_values(data: bytes, at: int, count: int) -> tuple[list[bytes | None], int]:
    """Reads values that each follow their length. Returns them, and the offset after them."""
    values: list[bytes | None] = []
    for _ in range(count):
        (size,) = struct.unpack_from("!i", data, at)
        at += 4 + max(size, 0)
        values.append(None if size < 0 else data[at - size : at])
    if at > len(data):
        raise ValueError("a value is cut off")
    return values, at


def with_length(data: bytes | None) -> bytes:
    return b"\xff\xff\xff\xff" if data is None else len(data).to_bytes(4) + data


def _array(element: int) -> _Codec:
    def read(data: bytes) -> list[Any]:
        depth = int.from_bytes(data[:4])
        sizes = struct.unpack_from(f"!{2 * min(depth, 6)}i", data, 12)[::2]
        raw, _ = read_values(data, 12 + 8 * depth, math.prod(sizes) if depth else 0)
        items = [decode(item, element, is_binary=True) for item in raw]
        for size in reversed(sizes[1:]):
            items = [items[at : at + size] for at in range(0, len(items), size)]
        return items

    def write(items: list[Any]) -> bytes:
        sizes = [len(items)] if items else []
        while items and isinstance(items[0], list):
            sizes.append(len(items[0]))
            items = [item for inner in items for item in inner]
        head = struct.pack("!iiI", len(sizes), None in items, element)
        bounds = b"".join(struct.pack("!ii", size, 1) for size in sizes)
        encoded = (with_length(encode(item, element, is_binary=True)) for item in items)
        return head + bounds + b"".join(encoded)

    return _Codec(read, write)


def _as_text(value: Any) -> bytes:
    if isinstance(value, bool):
        return b"t" if value else b"f"
    return to_bytes(value if isinstance(value, str) else json.dumps(value))


_BINARY = {
    16: _packed("!?", bool),
    20: _packed("!q", int),
    21: _packed("!h", int),
    23: _packed("!i", int),
    26: _packed("!I", int),
    700: _packed("!f", float),
    701: _packed("!d", float),
    1082: _Codec(
        lambda data: str(_EPOCH.date() + timedelta(struct.unpack("!i", data)[0])),
        lambda text: struct.pack("!i", (date.fromisoformat(text) - _EPOCH.date()).days),
    ),
    1114: _timestamp(_EPOCH),
    1184: _timestamp(_EPOCH.replace(tzinfo=UTC)),
    1700: _Codec(_read_numeric, _write_numeric),
    2950: _Codec(lambda data: str(uuid.UUID(bytes=data)), lambda text: uuid.UUID(text).bytes),
    3802: _Codec(lambda data: to_text(data[1:]), lambda value: b"\x01" + _as_text(value)),
} | {oid: _array(element) for oid, element in _ARRAYS.items()}
_TEXT = {
    _BYTEA: _Codec(
        lambda data: to_text(bytes.fromhex(data[2:].decode())),
        lambda value: b"\\x" + _as_text(value).hex().encode(),
    )
}


def decode(data: bytes | None, oid: int, *, is_binary: bool, is_sent: bool = False) -> Any:
    """`is_sent`: it is the client's, and is only compared, so a number may lose its padding."""
    if data is None:
        return None
    if not (codec := (_BINARY if is_binary else _TEXT).get(oid)):
        return to_text(data)
    try:
        value = codec.decode(data)
        is_padded = is_sent and oid == 1700 and data[4:6] in (b"\0\0", b"\x40\0")
        if is_padded or codec.encode(value) == data:
            return value
    except _ERRORS:
        pass
    return {"raw": to_text(data)}


def encode(value: Any, oid: int, *, is_binary: bool) -> bytes | None:
    """Raises ValueError for a value that the type cannot hold."""
    if value is None:
        return None
    if not (codec := (_BINARY if is_binary else _TEXT).get(oid)):
        return _as_text(value)
    try:
        is_raw = isinstance(value, dict) and list(value) == ["raw"]
        return to_bytes(value["raw"]) if is_raw else codec.encode(value)
    except _ERRORS as error:
        raise ValueError(f"{value!r} does not fit its column's type") from error
