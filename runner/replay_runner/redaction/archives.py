"""Looks into compressed files and zip archives, and packs them again once a member has changed."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

_MOST_UNPACKED = 64 << 20
_MOST_MEMBERS = 10_000
_ZIP = b"PK\x03\x04"
_CODECS: dict[bytes, tuple[Callable[..., Any], Callable[[bytes], bytes]]] = {
    b"\x1f\x8b\x08": (gzip.open, partial(gzip.compress, mtime=0)),
    b"BZh": (bz2.open, bz2.compress),
    b"\xfd7z": (lzma.open, lzma.compress),
}
_UNREADABLE = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
)


def members(data: bytes) -> list[tuple[str, bytes]]:
    """Returns each with its name, and none for other data or for an archive past the limits."""
    try:
        if codec := _CODECS.get(data[:3]):
            with codec[0](io.BytesIO(data)) as file:
                content = file.read(_MOST_UNPACKED + 1)
            return [("", content)] if len(content) <= _MOST_UNPACKED else []
        if data.startswith(_ZIP):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                listed = archive.infolist()
                is_small = sum(member.file_size for member in listed) <= _MOST_UNPACKED
                if is_small and len(listed) <= _MOST_MEMBERS:
                    return [(member.filename, archive.read(member)) for member in listed]
    except _UNREADABLE:
        pass
    return []


def edit(data: bytes, change: Callable[[bytes], bytes]) -> bytes:
    """Returns nothing unless the data is an archive and a member changes. None is opened twice."""
    old = [content for _, content in members(data)]
    new = [content if _is_archive(content) else change(content) for content in old]
    if new == old:
        return b""
    if codec := _CODECS.get(data[:3]):
        return codec[1](new[0])
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(packed, "w") as target:
        for member, content in zip(source.infolist(), new, strict=True):
            target.writestr(member, content)
    return packed.getvalue()


def _is_archive(data: bytes) -> bool:
    return data[:3] in _CODECS or data.startswith(_ZIP)
