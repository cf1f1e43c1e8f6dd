"""Content-Encoding, undone and applied chunk by chunk."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import brotli
import zstandard

_WINDOW_BITS = {"gzip": 31, "x-gzip": 31, "deflate": 15}
MOST_BYTES = 1 << 30
_SLICE = 1024
"""zstd's decoder takes no bound on its output, and makes 32 MB at most of this much input."""
_PIECE = 1 << 20


class TooLarge(Exception):
    pass


class _Allowance:
    """The bytes that one body may still unpack to, shared by its layers."""

    def __init__(self, most: int) -> None:
        self._left = most

    def take(self, data: bytes) -> bytes:
        self._left -= len(data)
        if self._left < 0:
            raise TooLarge
        return data


def _layers(encoding: str) -> list[str]:
    names = (name.strip() for name in encoding.lower().split(","))
    return [name for name in names if name not in ("", "identity")]


def _members(
    start: Callable[[], Any], chunks: Sequence[bytes], allowance: _Allowance
) -> tuple[list[bytes], bool]:
    """Decodes gzip or zstd, which allow several whole streams in a row, and zeros after them."""
    decoder, decoded = start(), []
    for chunk in chunks:
        parts = []
        for offset in range(0, len(chunk), _SLICE):
            data = chunk[offset : offset + _SLICE]
            while data := data.lstrip(b"\0") if decoder.eof else data:
                if decoder.eof:
                    decoder = start()
                parts.append(allowance.take(decoder.decompress(data)))
                data = decoder.unused_data if decoder.eof else b""
        decoded.append(b"".join(parts))
    return decoded, decoder.eof


def _undo(name: str, chunks: Sequence[bytes], allowance: _Allowance) -> tuple[list[bytes], bool]:
    """The decoded chunks, and whether the stream reached its end."""
    if name == "br":
        decoder = brotli.Decompressor()
        return [_unbrotli(decoder, chunk, allowance) for chunk in chunks], decoder.is_finished()
    if name == "zstd":
        return _members(zstandard.ZstdDecompressor().decompressobj, chunks, allowance)
    bits = _WINDOW_BITS[name]
    if name == "deflate" and next((chunk[0] for chunk in chunks if chunk), 8) & 0x0F != 8:
        bits = -15  # some servers leave out the zlib wrapper
    return _members(lambda: zlib.decompressobj(bits), chunks, allowance)


def _unbrotli(decoder: Any, chunk: bytes, allowance: _Allowance) -> bytes:
    """Decodes a brotli chunk. The decoder keeps output back until it is asked again."""
    parts = [allowance.take(decoder.process(chunk, output_buffer_limit=_PIECE))] if chunk else []
    while not decoder.is_finished() and (more := decoder.process(b"", output_buffer_limit=_PIECE)):
        parts.append(allowance.take(more))
    return b"".join(parts)


def decode(
    encoding: str, chunks: Sequence[bytes], *, whole: bool = False, most: int = MOST_BYTES
) -> list[bytes] | None:
    """Returns each chunk decoded, or None if the chunks are not in a known encoding.

    With `whole`, a stream that is cut off is None too, so that it cannot pass for the intact one.
    Raises TooLarge once they have unpacked to more than `most` bytes.
    """
    allowance = _Allowance(most)
    try:
        for name in reversed(_layers(encoding)):
            chunks, has_ended = _undo(name, chunks, allowance)
            if whole and not has_ended:
                return None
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
            # Decoders that work in one step need the size to be stated.
            size = sum(map(len, chunks)) if finish else -1
            coder = zstandard.ZstdCompressor().compressobj(size)
            mode = zstandard.COMPRESSOBJ_FLUSH_BLOCK
        else:
            coder, mode = zlib.compressobj(1, wbits=_WINDOW_BITS[name]), zlib.Z_SYNC_FLUSH
        encoded = [coder.compress(chunk) + coder.flush(mode) for chunk in chunks]
        close = coder.flush
    if finish and encoded:
        encoded[-1] += close()
    return encoded


def encode(encoding: str, chunks: Sequence[bytes], *, finish: bool = True) -> list[bytes]:
    """Encodes the chunks so that each can be decoded as soon as it arrives."""
    for name in _layers(encoding):
        chunks = _apply(name, chunks, finish)
    return list(chunks)
