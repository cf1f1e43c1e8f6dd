"""Rewrites what is compressed, wherever in a body it lies: in an upload's part, a tar or a PDF."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import zstandard
from zstandard import ZstdDecompressor

from replay_mocks.codecs import rewrite
from replay_runner.base import limits
from replay_runner.trace.redaction import linear

type _Rewritten = tuple[int, bytes]
"""Where an archive ends, and what takes its place."""


class _Codec(NamedTuple):
    opening: bytes
    decoder: Callable[[], Any]
    pack: Callable[[bytes], bytes]
    slice_size: int = 64
    """Not every decoder takes a bound on its output, so each is fed a little at a time."""


_CODECS = (
    _Codec(rb"\x1f\x8b\x08", partial(zlib.decompressobj, 31), partial(gzip.compress, mtime=0), 4096),
    _Codec(rb"\x28\xb5\x2f\xfd", lambda: ZstdDecompressor().decompressobj(), zstandard.compress, 512),
    _Codec(rb"BZh[1-9]1AY&SY", bz2.BZ2Decompressor, bz2.compress),
    _Codec(rb"\xfd7zXZ\x00", lzma.LZMADecompressor, lzma.compress, 2048),
    # zlib's opening is too short to trust but at the start of a line, where a PDF has it.
    _Codec(rb"x(?<![^\n]x)[\x01\x5e\x9c\xda]", zlib.decompressobj, zlib.compress, 4096),
)  # fmt: skip
_SURELY_AN_ARCHIVE = re.compile(
    b"|".join([*(codec.opening for codec in _CODECS[:-1]), rb"PK\x03\x04|7z\xbc\xaf|Rar!\x1a"])
)
_ANY_OPENING = _SURELY_AN_ARCHIVE.pattern + rb"|(?:\A|\n)x[\x01\x5e\x9c\xda]"  # or zlib's
_ZIP_END = re.compile(rb"PK\x05\x06.{16}(..)", re.DOTALL)
_DAMAGE = (zlib.error, zstandard.ZstdError, lzma.LZMAError, zipfile.BadZipFile, OSError, EOFError,
           ValueError, RuntimeError, OverflowError, struct.error)  # fmt: skip
_DEEPEST = 8
_IN_A_PACKAGE = re.compile(
    r"[^/]+\.dist-info/WHEEL|[^/]+/(?:PKG-INFO|Cargo\.toml\.orig)|package/package\.json"
    r"|META-INF/MANIFEST\.MF|info/index\.json|pkg-[^/]+\.tar\.zst|metadata\.gz"
)
_GIT_PACK = b"PACK\0\0\0\2"


def _zips(data: bytes) -> Iterator[tuple[int, int]]:
    """Yields each zip archive's start and end. A zip is read from its end, which says where it starts."""
    for ending in _ZIP_END.finditer(data):
        end = ending.end() + int.from_bytes(ending[1], "little")
        with contextlib.suppress(*_DAMAGE):
            members = zipfile.ZipFile(io.BytesIO(data[:end])).infolist()
            start = min(member.header_offset for member in members)
            if start >= 0 and data.startswith(b"PK\x03\x04", start):
                yield start, end


class Archives:
    """Rewrites the archives of one body. All that is unpacked from it shares one allowance."""

    def __init__(self, clean: Callable[[bytes], bytes], shows: Callable[[bytes], bool]) -> None:
        """`shows` finds a value in an archive's own bytes, such as a comment. Repacking drops those."""
        self._clean, self._shows = clean, shows
        self.member_name = ""
        """That of the zip's member which `clean` is being given, or else empty."""
        self._left = limits.BODY_BYTES
        self.met_unreadable = False

    @property
    def is_past_limit(self) -> bool:
        return self._left < 0

    def _spend(self, size: int) -> bool:
        self._left -= size
        self.met_unreadable |= self._left < 0
        return self._left >= 0

    def _stream(self, codec: _Codec, data: bytes, start: int) -> _Rewritten | None:
        decoder, parts, position = codec.decoder(), [], start
        with contextlib.suppress(*_DAMAGE):
            while not decoder.eof and (piece := data[position : position + codec.slice_size]):
                parts.append(decoder.decompress(piece))
                position += len(piece)
                if not self._spend(len(parts[-1])):
                    return None
        new = self._clean(content := b"".join(parts))
        if not decoder.eof:  # cut off, or bytes that only look like an opening
            self.met_unreadable |= new != content
            return None
        old = data[start : position - len(decoder.unused_data)]
        is_changed = new != content or self._shows(old)
        return start + len(old), codec.pack(new) if is_changed else old

    def _clean_member(self, name: bytes, content: bytes) -> bytes:
        self.member_name = name.decode()
        cleaned = self._clean(content)
        self.member_name = ""
        return cleaned

    def _rezipped(self, archive: zipfile.ZipFile, data: bytes) -> bytes:
        members = archive.infolist()
        if not self._spend(sum(member.file_size for member in members)):
            return data
        old = [(member.filename.encode(), archive.read(member)) for member in members]
        new = [(self._clean(name), self._clean_member(name, content)) for name, content in old]
        if new == old and not self._shows(data):
            return data
        with zipfile.ZipFile(file := io.BytesIO(), "w") as rewritten:
            for member, (name, content) in zip(members, new, strict=True):
                entry = zipfile.ZipInfo(name.decode(errors="replace"), member.date_time)
                entry.external_attr = member.external_attr
                rewritten.writestr(entry, content, member.compress_type)
        return file.getvalue()

    def _zip(self, data: bytes, end: int, start: int) -> _Rewritten | None:
        try:
            archive = zipfile.ZipFile(io.BytesIO(data[start:end]))
            return end, self._rezipped(archive, data[start:end])
        except _DAMAGE:
            self.met_unreadable = True
            return None

    def replacements(self, data: bytes) -> dict[bytes, bytes]:
        """Returns each outermost archive with what takes its place, which may be itself."""
        openings: dict[int, Callable[[int], _Rewritten | None]] = {
            found.start(): partial(self._stream, codec, data)
            for codec in _CODECS
            for found in re.finditer(codec.opening, data)
        }
        openings |= {start: partial(self._zip, data, end) for start, end in _zips(data)}
        archives, position = {}, 0
        for start in sorted(openings):
            if start >= position and (rewritten := openings[start](start)):
                position, new = rewritten
                archives[data[start:position]] = new
        if _SURELY_AN_ARCHIVE.match(data) and not any(map(data.startswith, archives)):
            self.met_unreadable = True
        return archives


class TooLarge(Exception):
    """What a body unpacks to is past the limit for a body."""


type Change = Callable[[str, bytes], bytes]
"""Gets a member's name, which may be empty, and its content."""


def _retarred(data: bytes, change: Change) -> bytes | None:
    """Returns None unless the data is a tar that can be read."""
    if not data.startswith(b"ustar", 257):
        return None
    with contextlib.suppress(tarfile.TarError), tarfile.open(fileobj=io.BytesIO(data)) as archive:
        old = [
            (m, data[m.offset_data : m.offset_data + m.size] if m.isreg() else b"") for m in archive
        ]
        new = [(member, change(member.name, content)) for member, content in old]
        if new == old:
            return data
        with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as rewritten:
            for member, content in new:
                member.size = len(content)
                rewritten.addfile(member, io.BytesIO(content))
        return file.getvalue()
    return None


def may_be_in(data: bytes) -> bool:
    """Whether the data has the opening of an archive anywhere. `edits` finds nothing in other data."""
    is_tar = data.startswith(b"ustar", 257)
    return is_tar or (not data.isascii() and bool(linear.cached(_ANY_OPENING).search(data)))


def edits(data: bytes, change: Change) -> dict[bytes, bytes]:
    """Returns each outermost archive that `change` alters, with its new form. Raises TooLarge."""
    if not may_be_in(data):
        return {}
    depth = 0

    def changed_in(content: bytes) -> dict[bytes, bytes]:
        if (tar := _retarred(content, in_member)) is not None:
            found = {content: tar}
        # Git checks each object against its id, so an edited pack would be of no use.
        elif linear.cached(_ANY_OPENING).search(content) and _GIT_PACK not in content:
            found = archives.replacements(content)
        else:
            found = {}
        return {old: new for old, new in found.items() if old != new}

    def in_member(name: str, content: bytes) -> bytes:
        nonlocal depth
        depth, archives.member_name = depth + 1, ""
        inner = changed_in(content) if depth <= _DEEPEST else {}
        depth -= 1
        return change(name, rewrite.replace(content, inner))

    archives: Archives = Archives(
        lambda data: in_member(archives.member_name, data), lambda _: False
    )
    found = changed_in(data)
    if archives.is_past_limit:
        raise TooLarge
    return found


def members(data: bytes) -> list[tuple[str, bytes]]:
    """Returns the members at any depth, each with its name. There are none past the limit."""
    found = []

    def note(name: str, content: bytes) -> bytes:
        found.append((name.removeprefix("./"), content))
        return content

    with contextlib.suppress(TooLarge):
        edits(data, note)
        return found
    return []


def is_package(names: Iterable[str]) -> bool:
    """Whether these are the members of a wheel, a source release, a jar or the like."""
    return any(map(_IN_A_PACKAGE.fullmatch, names))
