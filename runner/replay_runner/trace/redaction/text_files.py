"""Reads a file that some Windows tool saved as UTF-16 in the same way as any other."""

import codecs
import contextlib
from collections.abc import Callable


def _encoding(data: bytes) -> str:
    return {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(data[:2], "")


def as_utf8(data: bytes) -> bytes:
    with contextlib.suppress(UnicodeError):
        return data.decode(encoding).encode() if (encoding := _encoding(data)) else data
    return data


def edit_as_utf8(data: bytes, edit: Callable[[bytes], bytes]) -> bytes:
    """Applies an edit to a file as UTF-8. The result has the file's own encoding."""
    text = as_utf8(data)
    if (edited := edit(text)) == text:
        return data
    return edited if text is data else edited.decode(errors="replace").encode(_encoding(data))
