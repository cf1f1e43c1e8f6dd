"""Reads and writes the pages of a SQLite database and of its write-ahead log.

A log that held a secret is stored as a full log: one with every page of the redacted database. It
has the same meaning however the database's own file was rewritten.
"""

import struct

from replay_mocks.placeholders import PREFIX

LOG_SUFFIX, INDEX_SUFFIX = "-wal", "-shm"
_MAGIC, _LOG_MAGIC = b"SQLite format 3\0", (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83")
_JOURNAL_STARTS = bytes.fromhex("d9d505f920a163d7"), bytes(28)
"""A journal that is kept after its commit has its header zeroed."""
_ENCODING, _UNUSED, _REWRITTEN = slice(56, 60), 72, b"rewritten"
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


def page_size(database: bytes) -> int:
    size = int.from_bytes(database[16:18])
    return 1 << 16 if size <= 1 else size


def is_intact(data: bytes) -> bool:
    """Whether this is a database of whole pages. SQLite reads shifted ones with no complaint."""
    return is_database(data) and len(data) % page_size(data) == 0


def encoding(database: bytes) -> str:
    return {2: "UTF-16le", 3: "UTF-16be"}.get(int.from_bytes(database[_ENCODING]), "UTF-8")


def is_in_utf16(data: bytes) -> bool:
    return is_database(data) and encoding(data) != "UTF-8"


def marked(database: bytes, *, is_rewritten: bool) -> bytes:
    """Notes, in bytes of the header that SQLite does not use, whether the pages have been moved."""
    mark = _REWRITTEN if is_rewritten else bytes(len(_REWRITTEN))
    return database[:_UNUSED] + mark + database[_UNUSED + len(mark) :]


def fits(database: bytes, log: bytes) -> bool:
    """Whether a log's pages still belong in this database, and redaction has not shifted them."""
    is_as_written = not database.startswith(_REWRITTEN, _UNUSED) and PREFIX not in log
    return is_as_written or not log or is_full_log(log)


def with_commits(database: bytes, log: bytes) -> bytes:
    """Returns the database as it is after the commits in its log."""
    of_a_page, uncommitted = int.from_bytes(log[_LOG_PAGE_SIZE]), dict[int, int]()
    data = bytearray(database)
    for at in _pages_of(log):
        number, pages_after_commit, salt = _FRAME.unpack_from(log, at - _FRAME.size)
        size = pages_after_commit * of_a_page
        # Another salt is from before the log began again.
        if salt != log[_SALT] or not number or size > len(database) + len(log):
            break
        uncommitted[number] = at
        if size:
            data.extend(bytes(max(size - len(data), 0)))
            for page, start in uncommitted.items():
                data[(page - 1) * of_a_page : page * of_a_page] = log[start : start + of_a_page]
            del data[size:]
            uncommitted.clear()
    return bytes(data)


def unpacked(data: bytes) -> bytes:
    """Returns the database in a full log, and any other data as it is."""
    return with_commits(b"", data) if is_full_log(data) else data


def full_log_of(database: bytes) -> bytes:
    size = page_size(database)
    log = [struct.pack(">4sIII8s8x", _LOG_MAGIC[0], _LOG_VERSION, size, 0, _SALT_OF_A_FULL_LOG)]
    for number in range(1, (pages := len(database) // size) + 1):
        log.append(_FRAME.pack(number, pages if number == pages else 0, _SALT_OF_A_FULL_LOG))
        log.append(database[(number - 1) * size : number * size])
    return with_checksums(b"".join(log))


def with_checksums(log: bytes) -> bytes:
    """Returns an edited log with checksums that fit it. SQLite ignores all after a wrong one."""
    data, first, second = bytearray(log), 0, 0
    words = "<II" if log.startswith(_LOG_MAGIC[0]) else ">II"

    def put(at: int, covered: bytes) -> None:
        nonlocal first, second
        for one, other in struct.iter_unpack(words, covered):
            first = (first + one + second) & _WORD
            second = (second + other + first) & _WORD
        struct.pack_into(">II", data, at - 8, first, second)

    if len(log) < _LOG_HEADER or (size := int.from_bytes(log[_LOG_PAGE_SIZE])) % 8:
        return log
    put(_LOG_HEADER, log[: _LOG_HEADER - 8])
    for at in _pages_of(log):
        put(at, log[at - _FRAME.size : at - 16] + log[at : at + size])
    return bytes(data)


def _pages_of(log: bytes) -> range:
    """Returns where each page begins. Its frame's header comes right before it."""
    size = int.from_bytes(log[_LOG_PAGE_SIZE])
    return range(_LOG_HEADER + _FRAME.size, len(log) - size + 1, _FRAME.size + size)
