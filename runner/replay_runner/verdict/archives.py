"""Unpacks an archive for comparison, and keeps everything about its members but their times.

Invariant: a file that is damaged, or has bytes that belong to no member, is not unpacked.
"""

import bz2
import io
import lzma
import struct
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from replay_mocks.codecs import compression
from replay_runner.verdict import workbooks

_DAMAGE = (zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, OSError, EOFError,
           ValueError, RuntimeError, OverflowError, struct.error)  # fmt: skip
_COST_OF_A_MEMBER = 512
_ZIP_TIME_FIELDS = (0x000A, 0x5455)
_ZIP64_SIZES = 0x0001
_ZIP_HEAD, _ZIP_END, _LONGEST_DESCRIPTOR, _HAS_DESCRIPTOR = 30, 22, 24, 8
_GZIP_EXTRA, _GZIP_NAME, _GZIP_COMMENT = 4, 8, 16
_PAX_TIMES = ("mtime", "atime", "ctime", "LIBARCHIVE.creationtime")


class Described(NamedTuple):
    """An archive or one of its members."""

    attributes: str
    content: object
    """Bytes, or the members by name."""


class TooLarge(Exception):
    pass


class Unpacker:
    """Unpacks one file and the archives in it, which share one allowance."""

    def __init__(self, allowance: int) -> None:
        self.left = allowance

    def _spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise TooLarge

    def unpack(self, data: bytes) -> Described | None:
        """Returns None for anything but a whole archive. Raises TooLarge past the allowance."""
        try:
            if data.startswith(b"PK\x03\x04"):
                return self._zip(data)
            if data.startswith(b"ustar", 257):
                return self._tar(data)
            if data.startswith(b"\x1f\x8b\x08"):
                return self._gzip(data)
            if data.startswith(b"BZh"):
                return self._stream("bzip2", bz2.BZ2Decompressor(), data)
            if data.startswith(b"\xfd7zXZ\0"):
                return self._stream("xz", lzma.LZMADecompressor(memlimit=1 << 28), data)
        except _DAMAGE:
            pass
        return None

    def _stream(
        self, kind: str, decoder: bz2.BZ2Decompressor | lzma.LZMADecompressor, data: bytes
    ) -> Described | None:
        content = decoder.decompress(data, max(self.left, 0) + 1)
        self._spend(len(content))
        return Described(kind, content) if decoder.eof and not decoder.unused_data else None

    def _gzip(self, data: bytes) -> Described | None:
        try:
            decoded = compression.decode("gzip", [data], whole=True, most=self.left)
        except compression.TooLarge:
            self.left = -1
            raise TooLarge from None
        if decoded is None:
            return None
        self._spend(len(decoded[0]))
        end = 10 + (2 + int.from_bytes(data[10:12], "little") if data[3] & _GZIP_EXTRA else 0)
        for text in (_GZIP_NAME, _GZIP_COMMENT):
            end = data.index(0, end) + 1 if data[3] & text else end
        names = data[10:end].removesuffix(b"\0").decode("latin-1")
        return Described(f"gzip {names}".strip(), decoded[0])

    def _tar(self, data: bytes) -> Described | None:
        members = []
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            for member in archive:
                self._spend(_COST_OF_A_MEMBER + max(member.size, 0))
                file = None if member.islnk() or member.issym() else archive.extractfile(member)
                content = file.read() if file else b""
                members.append((member.name, Described(_tar_attributes(member), content)))
            # tarfile takes a damaged header for the end.
            is_whole = not data[archive.offset :].strip(b"\0")
        return Described("tar", _by_name(members)) if is_whole else None

    def _zip(self, data: bytes) -> Described | None:
        archive, members = zipfile.ZipFile(io.BytesIO(data)), []
        if not _has_only_members(archive, data):
            return None
        self._spend(sum(_COST_OF_A_MEMBER + member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            # zipfile puts no bound on what the other methods unpack to.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                return None
            with archive.open(member) as file:
                members.append((member, file.read(member.file_size + 1)))
        sheets = workbooks.by_cell({member.filename: content for member, content in members})
        described = (
            (m.filename, Described(_zip_attributes(m), sheets.pop(m.filename, content)))
            for m, content in reversed(members)  # of two with one name, the last one counts
        )
        comment = archive.comment.decode("latin-1")
        return Described(f"zip {comment}".strip(), _by_name(reversed(list(described))))


def _by_name(members: Iterable[tuple[str, Described]]) -> dict[str, Described]:
    named, seen = {}, Counter[str]()
    for name, member in members:
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name}\0{seen[name]}"] = member
    return named


def _tar_attributes(member: tarfile.TarInfo) -> str:
    words = [
        f"type {member.type.decode('latin-1')}", f"mode {member.mode:o}",
        f"owner {member.uname}:{member.gname} ({member.uid}:{member.gid})",
        *([f"link to {member.linkname}"] if member.linkname else []),
        *([f"device {member.devmajor}:{member.devminor}"] if member.isdev() else []),
        *(f"{k}={v}" for k, v in member.pax_headers.items() if k not in _PAX_TIMES),
    ]  # fmt: skip
    return ", ".join(words)


def _extra_fields(extra: bytes) -> Iterator[str]:
    position = 0
    while position < len(extra):
        kind, size = struct.unpack_from("<HH", extra, position)
        if kind not in (*_ZIP_TIME_FIELDS, _ZIP64_SIZES):
            yield f"field {extra[position : position + 4 + size].hex()}"
        position += 4 + size


def _zip_attributes(member: zipfile.ZipInfo) -> str:
    words = [
        f"mode {member.external_attr >> 16:o}", f"flags {member.external_attr & 0xFFFF:x}",
        "deflated" if member.compress_type else "stored", *_extra_fields(member.extra),
        *([f"comment {member.comment.decode('latin-1')}"] if member.comment else []),
    ]  # fmt: skip
    return ", ".join(words)


def _has_only_members(archive: zipfile.ZipFile, data: bytes) -> bool:
    """Whether no other bytes lie before, between or after a zip's members, and none overlap."""
    position = slack = 0
    for member in sorted(archive.infolist(), key=lambda member: member.header_offset):
        if not 0 <= member.header_offset - position <= slack:
            return False
        names = sum(struct.unpack_from("<HH", data, member.header_offset + _ZIP_HEAD - 4))
        position = member.header_offset + _ZIP_HEAD + names + member.compress_size
        slack = _LONGEST_DESCRIPTOR if member.flag_bits & _HAS_DESCRIPTOR else 0
    ends_there = data.startswith(b"PK\x05\x06", len(data) - _ZIP_END - len(archive.comment))
    return ends_there and 0 <= archive.start_dir - position <= slack
