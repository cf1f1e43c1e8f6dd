"""Any bytes as a text, and back. Redaction, binding and erasure then reach what a blob holds.

UTF-8 stays as it is. Each other byte becomes the Braille pattern of its number, which is no part of
a word and needs no escape in JSON.
"""

import re

_PATTERNS = 0x2800
_TO_TEXT = {0xDC00 + byte: _PATTERNS + byte for byte in range(0x80, 0x100)} | {
    code: "".join(chr(_PATTERNS + byte) for byte in chr(code).encode())
    for code in range(_PATTERNS + 0x80, _PATTERNS + 0x100)
}
_TO_BYTES = {_PATTERNS + byte: 0xDC00 + byte for byte in range(0x80, 0x100)}
_SPECIAL = re.compile("[\u2880-\u28ff\udc80-\udcff]")


def to_text(data: bytes) -> str:
    text = data.decode("utf-8", "surrogateescape")
    return text if text.isascii() or not _SPECIAL.search(text) else text.translate(_TO_TEXT)


def to_bytes(text: str) -> bytes:
    plain = text if text.isascii() else text.translate(_TO_BYTES)
    return plain.encode("utf-8", "surrogateescape")
