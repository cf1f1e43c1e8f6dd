"""Reads and writes the pages of a SQLite database and of its write-ahead log.

A log that held a secret is stored as a full log: one with every page of the redacted database. It
has the same meaning however the database's own file was rewritten.
"""

import struct
from collections.abc import Iterator

LOG_SUFFIX, INDEX_SUFFIX = "-wal", "-shm"
_MAGIC, _LOG_MAGIC = b"SQLite format 3\0", (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83")
_JOURNAL_STARTS = bytes.fromhex("d9d505f920a163d7"), bytes(28)
"""A journal that is kept after its commit has its header zeroed."""
_LOG_VERSION, _SALT_OF_A_FULL_LOG = 3007000, b"all rows"
_LOG_HEADER, _LOG_PAGE_SIZE, _SALT = 32, slice(8, 12), slice(16, 24)
_FRAME, _WORD = struct.Struct(">II8s8x"), 0xFFFFFFFF


def is_database(data: bytes) -> bool:
    return data.startswith(_MAGIC)


def is_log(data: bytes) -> bool:
    return data.startswith(_LOG_MAGIC)


def is_full_log(data: bytes) -> bool:
    return is_log(data) and data[_SALT] == _SALT_OF_A_FULL_LOG


def has_pages(data: bytes) -> bool:
    """Whether the data may be a database, a log or a rollback journal."""
    return data.startswith((_MAGIC, *_LOG_MAGIC, *_JOURNAL_STARTS))


def _page_size(database: bytes) -> int:
    size = int.from_bytes(database[16:18])
    return 1 << 16 if size <= 1 else size


def is_intact(data: bytes) -> bool:
    """Whether this is a database of whole pages. SQLite reads shifted ones with no complaint."""
    return is_database(data) and len(data) % _page_size(data) == 0


def with_commits(database: bytes, log: bytes) -> bytes:
    """Returns the database as it is after the commits in its log."""
    page_size, uncommitted = int.from_bytes(log[_LOG_PAGE_SIZE]), dict[int, int]()
    data = bytearray(database)
    for at in range(_LOG_HEADER + _FRAME.size, len(log) - page_size + 1, _FRAME.size + page_size):
        number, pages_after_commit, salt = _FRAME.unpack_from(log, at - _FRAME.size)
        size = pages_after_commit * page_size
        # Another salt is from before the log began again.
        if salt != log[_SALT] or not number or size > len(database) + len(log):
            break
        uncommitted[number] = at
        if size:
            data.extend(bytes(max(size - len(data), 0)))
            for page, start in uncommitted.items():
                data[(page - 1) * page_size : page * page_size] = log[start : start + page_size]
            del data[size:]
            uncommitted.clear()
    return bytes(data)


def unpacked(data: bytes) -> bytes:
    """Returns the database in a full log, and any other data as it is."""
    return with_commits(b"", data) if is_full_log(data) else data


def full_log_of(database: bytes) -> bytes:
    size, first, second = _page_size(database), 0, 0

    def checksum(data: bytes) -> bytes:
        nonlocal first, second
        for one, other in struct.iter_unpack("<II", data):
            first = (first + one + second) & _WORD
            second = (second + other + first) & _WORD
        return struct.pack(">II", first, second)

    def parts() -> Iterator[bytes]:
        header = struct.pack(">4sIII8s", _LOG_MAGIC[0], _LOG_VERSION, size, 0, _SALT_OF_A_FULL_LOG)
        yield header + checksum(header)
        for number in range(1, (pages := len(database) // size) + 1):
            start = struct.pack(">II", number, pages if number == pages else 0)
            page = database[(number - 1) * size : number * size]
            yield start + _SALT_OF_A_FULL_LOG + checksum(start + page) + page

    return b"".join(parts())
