"""Says which objects a folder holds, and where its alternates are, without starting git."""

import contextlib
import mmap
import os
import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from replay_runner.sandbox.git.locate import small_text
from replay_runner.sandbox.git.refs import OBJECT_ID

# A pack's index: this marker, 256 running counts by first byte, and then the sorted ids.
_MARKER = b"\xfftOc\0\0\0\2"
_IDS_START = len(_MARKER) + 256 * 4
_SHORTEST_ABBREVIATION = 7


def with_alternates(folder: Path) -> list[Path]:
    folders = [Path(os.path.realpath(folder))]
    for each in folders:
        for line in small_text(each / "info/alternates").splitlines():
            if line and not line.startswith("#") and "\0" not in line:
                other = Path(os.path.realpath(each / line))
                if other not in folders and os.path.isdir(other):
                    folders.append(other)
    return folders


def _indexes(folders: Iterable[Path]) -> Iterator[tuple[mmap.mmap, int]]:
    """Yields each pack's index, and its number of objects."""
    for path in (path for folder in folders for path in folder.glob("pack/*.idx")):
        with (
            contextlib.suppress(OSError, ValueError, struct.error),
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as index,
        ):
            if index[: len(_MARKER)] == _MARKER:
                yield index, struct.unpack_from(">I", index, _IDS_START - 4)[0]


def _is_listed(index: mmap.mmap, count: int, wanted: bytes) -> bool:
    def id_at(position: int) -> bytes:
        start = _IDS_START + position * len(wanted)
        return index[start : start + len(wanted)]

    position = bisect_left(range(count), wanted, key=id_at)
    return position < count and id_at(position) == wanted


def held(folders: Sequence[Path], ids: Iterable[str]) -> set[str]:
    """Returns the ids whose objects are in one of the folders."""
    wanted = set(filter(OBJECT_ID.fullmatch, ids))
    found: set[str] = set()
    for index, count in _indexes(folders):
        found |= {each for each in wanted - found if _is_listed(index, count, bytes.fromhex(each))}
    for folder in folders:
        found |= {
            each for each in wanted - found if os.path.isfile(f"{folder}/{each[:2]}/{each[2:]}")
        }
    return found


def abbreviation(folders: Sequence[Path]) -> int:
    """The digits that git gives a short id unless it is told: it goes by the packed objects."""
    packed = sum(count for _, count in _indexes(folders))
    return max(_SHORTEST_ABBREVIATION, (packed.bit_length() + 1) // 2)
