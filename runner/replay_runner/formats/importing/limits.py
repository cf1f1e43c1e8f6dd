"""How much a file may hold. docs/import.md states the figures."""

import io
import os

from replay_mocks.codecs import compression

MOST_BYTES = 1 << 30
MOST_STEPS = 100_000
MOST_DEPTH = 200
_PIECE = 1 << 20


class Unreadable(Exception):
    """A file that cannot be imported. The text goes on from its name, and ends with the remedy."""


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
    """Reads a file within the size limit. The file may be a pipe, whose size is not known."""
    if os.fstat(file.fileno()).st_size > MOST_BYTES:
        raise too_large()
    data = bytearray()
    while piece := file.read(_PIECE):
        data += piece
        if len(data) > MOST_BYTES:
            raise too_large()
    return bytes(data)


class Unpacker:
    """Decompresses the bodies of one file, which share one allowance."""

    def __init__(self) -> None:
        self._left = MOST_BYTES

    def unpack(self, encoding: str, data: bytes) -> bytes | None:
        """Returns `data` decoded, or None if it is not a whole stream in that encoding."""
        try:
            chunks = compression.decode(encoding, [data], whole=True, most=self._left)
        except compression.TooLarge:
            raise too_large() from None
        if chunks is None:
            return None
        self._left -= len(chunks[0])
        return chunks[0]
