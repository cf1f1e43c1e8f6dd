"""AWS's binary event stream, in which Bedrock streams its answers.

A frame is: total length, length of the headers, a CRC32 of those two, the headers, the payload,
and a CRC32 of everything before it. Numbers are big-endian.
"""

import struct
from dataclasses import dataclass
from zlib import crc32

type HeaderValue = str | bytes | int | bool

_LENGTHS = struct.Struct(">II")
_PRELUDE = struct.Struct(">III")
_CRC_SIZE = 4
_OVERHEAD = _PRELUDE.size + _CRC_SIZE

_TRUE, _FALSE, _BYTES, _STRING, _UUID = 0, 1, 6, 7, 9
_INTEGER_SIZES = {2: 1, 3: 2, 4: 4, 5: 8, 8: 8}
_MAX_NAME_SIZE = 255
_MAX_VALUE_SIZE = 32767


@dataclass(frozen=True, slots=True)
class Frame:
    raw_headers: bytes
    """Kept as they came, so that a frame with a new payload differs in nothing else."""
    payload: bytes

    @property
    def headers(self) -> dict[str, HeaderValue]:
        """The headers, up to the first malformed one. A timestamp is in milliseconds."""
        headers: dict[str, HeaderValue] = {}
        offset = 0
        while parsed := _read_header(self.raw_headers, offset):
            name, value, offset = parsed
            headers[name] = value
        return headers


def split(data: bytes) -> tuple[list[Frame], bytes]:
    """The valid frames with which `data` begins, and the bytes after them."""
    frames: list[Frame] = []
    view = memoryview(data)
    start = 0
    while len(data) - start >= _OVERHEAD:
        size, headers_size, prelude_crc = _PRELUDE.unpack_from(data, start)
        if crc32(view[start : start + _LENGTHS.size]) != prelude_crc:
            break
        if not headers_size + _OVERHEAD <= size <= len(data) - start:
            break
        headers_start = start + _PRELUDE.size
        payload_start = headers_start + headers_size
        crc_start = start + size - _CRC_SIZE
        if crc32(view[start:crc_start]) != int.from_bytes(view[crc_start : start + size]):
            break
        frames.append(Frame(data[headers_start:payload_start], data[payload_start:crc_start]))
        start += size
    return frames, data[start:]


def encode(frame: Frame) -> bytes:
    headers_size = len(frame.raw_headers)
    lengths = _LENGTHS.pack(headers_size + len(frame.payload) + _OVERHEAD, headers_size)
    return _with_crc(_with_crc(lengths) + frame.raw_headers + frame.payload)


def frame(headers: dict[str, str], payload: bytes) -> Frame:
    return Frame(b"".join(_string_header(*pair) for pair in headers.items()), payload)


def _with_crc(data: bytes) -> bytes:
    return data + crc32(data).to_bytes(_CRC_SIZE)


def _string_header(name: str, value: str) -> bytes:
    raw_name, raw_value = name.encode(), value.encode()
    if len(raw_name) > _MAX_NAME_SIZE or len(raw_value) > _MAX_VALUE_SIZE:
        raise ValueError(
            f"event stream header {name[:40]!r} is too long: a name holds {_MAX_NAME_SIZE} bytes "
            f"and a value {_MAX_VALUE_SIZE}. Put long content in the payload."
        )
    return bytes([len(raw_name), *raw_name, _STRING]) + len(raw_value).to_bytes(2) + raw_value


def _read_header(raw: bytes, offset: int) -> tuple[str, HeaderValue, int] | None:
    """A header's name and value and the offset after it, or None where no whole one starts."""
    if offset >= len(raw) or (type_at := offset + 1 + raw[offset]) >= len(raw):
        return None
    name = raw[offset + 1 : type_at].decode(errors="replace")
    value_type, start = raw[type_at], type_at + 1
    if value_type in (_TRUE, _FALSE):
        return name, value_type == _TRUE, start
    if value_type in (_BYTES, _STRING):
        size = int.from_bytes(raw[start : start + 2])
        start += 2
    elif value_type in _INTEGER_SIZES:
        size = _INTEGER_SIZES[value_type]
    elif value_type == _UUID:
        size = 16
    else:
        return None
    end = start + size
    if end > len(raw):
        return None
    value = raw[start:end]
    if value_type in _INTEGER_SIZES:
        return name, int.from_bytes(value, signed=True), end
    return name, value.decode(errors="replace") if value_type == _STRING else value, end
