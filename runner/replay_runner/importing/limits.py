"""How much a file may hold. docs/import.md states the figures."""

import io
import os
import zlib
from collections.abc import Iterator

import brotli
import zstandard

MOST_BYTES = 1 << 30
MOST_STEPS = 100_000
MOST_DEPTH = 200
_PIECE = 1 << 20
_WINDOW_BITS = {"gzip": 31, "x-gzip": 31, "deflate": 47}


class Unreadable(Exception):
    """Its text goes on from the file's name, and ends with the remedy."""


def corrupt(problem: str) -> Unreadable:
    return Unreadable(f"is corrupt: {problem}. Save or copy it again from its source.")


def past_limit(what: str) -> Unreadable:
    return Unreadable(f"{what}, which is past the limit. Export a smaller part of the run.")


def too_deep() -> Unreadable:
    return past_limit(f"nests values more than {MOST_DEPTH} deep")


def too_large() -> Unreadable:
    return past_limit(f"holds more than {MOST_BYTES >> 20} MB once unpacked")


def check_steps(count: int) -> None:
    if count > MOST_STEPS:
        raise past_limit(f"holds more than {MOST_STEPS:,} steps")


def read_whole(file: io.BufferedReader) -> bytes:
    """It may be a pipe, whose size is not known."""
    if os.fstat(file.fileno()).st_size > MOST_BYTES:
        raise too_large()
    data = bytearray()
    while piece := file.read(_PIECE):
        data += piece
        if len(data) > MOST_BYTES:
            raise too_large()
    return bytes(data)


def _unzipped(data: bytes, bits: int) -> Iterator[bytes]:
    source = io.BytesIO(data)
    decoder = zlib.decompressobj(bits)
    # In small reads, because what a member leaves unused is copied.
    while pending := decoder.unused_data or decoder.unconsumed_tail or source.read(4096):
        if decoder.eof:
            decoder = zlib.decompressobj(bits)
        yield decoder.decompress(pending, _PIECE)
    yield decoder.flush()
    if not decoder.eof:
        raise EOFError


def _unbrotlied(data: bytes) -> Iterator[bytes]:
    decoder = brotli.Decompressor()
    while not decoder.is_finished():
        piece, data = decoder.process(data, output_buffer_limit=_PIECE), b""
        if not (piece or decoder.is_finished()):
            raise EOFError
        yield piece


def unzstd(data: bytes) -> Iterator[bytes]:
    reader = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
    while piece := reader.read(_PIECE):
        yield piece


class Unpacker:
    """Everything that one file unpacks to shares one allowance."""

    def __init__(self) -> None:
        self._left = MOST_BYTES

    def unpack(self, encoding: str, data: bytes) -> bytes | None:
        """None if `data` is not a whole stream in that encoding."""
        if encoding in _WINDOW_BITS:
            pieces = _unzipped(data, _WINDOW_BITS[encoding])
        elif encoding in ("br", "zstd"):
            pieces = _unbrotlied(data) if encoding == "br" else unzstd(data)
        else:
            return None
        unpacked = []
        try:
            for piece in pieces:
                self._left -= len(piece)
                if self._left < 0:
                    raise too_large()
                unpacked.append(piece)
        except (EOFError, zlib.error, brotli.error, zstandard.ZstdError):
            return None
        return b"".join(unpacked)
