"""Content-Encoding, undone and applied chunk by chunk."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import brotli
import zstandard

_WINDOW_BITS = {"gzip": 31, "x-gzip": 31, "deflate": 15}


def _layers(encoding: str) -> list[str]:
    names = (name.strip() for name in encoding.lower().split(","))
    return [name for name in names if name not in ("", "identity")]


def _members(start: Callable[[], Any], chunks: Sequence[bytes]) -> list[bytes]:
    """gzip and zstd allow several whole streams, one after another."""
    decoder, decoded = start(), []
    for chunk in chunks:
        parts = []
        while chunk:
            if decoder.eof:
                decoder = start()
            parts.append(decoder.decompress(chunk))
            chunk = decoder.unused_data if decoder.eof else b""
        decoded.append(b"".join(parts))
    return decoded


def _undo(name: str, chunks: Sequence[bytes]) -> list[bytes]:
    if name == "br":
        decoder = brotli.Decompressor()
        return [decoder.process(chunk) for chunk in chunks]
    if name == "zstd":
        return _members(zstandard.ZstdDecompressor().decompressobj, chunks)
    bits = _WINDOW_BITS[name]
    if name == "deflate" and chunks and chunks[0] and chunks[0][0] & 0x0F != 8:
        bits = -15  # some servers leave out the zlib wrapper
    return _members(lambda: zlib.decompressobj(bits), chunks)


def decode(encoding: str, chunks: Sequence[bytes]) -> list[bytes] | None:
    """One decoded chunk for each given, or None if they are not in a known encoding."""
    try:
        for name in reversed(_layers(encoding)):
            chunks = _undo(name, chunks)
    except (KeyError, zlib.error, brotli.error, zstandard.ZstdError):
        return None
    return list(chunks)


def _apply(name: str, chunks: Sequence[bytes], finish: bool) -> list[bytes]:
    coder: Any
    if name == "br":
        coder = brotli.Compressor(quality=1)
        encoded = [coder.process(chunk) + coder.flush() for chunk in chunks]
        close = coder.finish
    else:
        if name == "zstd":
            coder, mode = (
                zstandard.ZstdCompressor().compressobj(),
                zstandard.COMPRESSOBJ_FLUSH_BLOCK,
            )
        else:
            coder, mode = zlib.compressobj(1, wbits=_WINDOW_BITS[name]), zlib.Z_SYNC_FLUSH
        encoded = [coder.compress(chunk) + coder.flush(mode) for chunk in chunks]
        close = coder.flush
    if finish and encoded:
        encoded[-1] += close()
    return encoded


def encode(encoding: str, chunks: Sequence[bytes], *, finish: bool = True) -> list[bytes]:
    """Each encoded chunk can be decoded as soon as it arrives."""
    for name in _layers(encoding):
        chunks = _apply(name, chunks, finish)
    return list(chunks)
