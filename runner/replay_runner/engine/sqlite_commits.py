"""Reads the commits of a SQLite database, with no lock that could hold up the agent."""

import os
import stat
import zlib

from replay_runner.trace.sqlite_pages import is_database, with_commits

_HEADER, _WRITE_VERSION, _WITH_A_LOG, _CHANGE_COUNTER = 100, 18, b"\2", slice(24, 28)
_LOG_INDEX, _LAST_FRAME = 48, slice(16, 20)
_LARGEST_READ, _LARGEST_DATABASE = 1 << 20, 64 << 20


def commit_mark(path: os.PathLike[str] | str) -> bytes | None:
    """Returns bytes that each commit changes, or None if the file is no database."""
    header = start_of(path, _HEADER)
    if not is_database(header):
        return None
    if not header.startswith(_WITH_A_LOG, _WRITE_VERSION):
        return header[_CHANGE_COUNTER]
    index = start_of(f"{path}-shm", _LOG_INDEX)
    if any(index[_LAST_FRAME]):
        return index[_LAST_FRAME.start :]
    # The last connection to close moves the log into the file, and leaves the counter as it is.
    whole = start_of(path, _LARGEST_READ)
    return zlib.crc32(whole).to_bytes(4) if len(whole) < _LARGEST_READ else b"large"


def committed(path: str) -> bytes | None:
    """Returns a database with the commits in its write-ahead log, or None if it is too large."""
    files = path, f"{path}-wal"
    if any(_size(file) >= _LARGEST_DATABASE for file in files):
        return None
    # The log comes first: a checkpoint in between then only repeats what it holds.
    log, data = (start_of(file, _LARGEST_DATABASE) for file in reversed(files))
    return with_commits(data, log) if log else data


def _size(path: str) -> int:
    try:
        return os.lstat(path).st_size
    except OSError:
        return 0


def start_of(path: os.PathLike[str] | str, size: int) -> bytes:
    """Reads only an ordinary file, since to open a pipe would wake its writer."""
    try:
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode):
            return b""
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        with open(descriptor, "rb", buffering=0) as file:
            return file.read(min(size, status.st_size)) or b""
    except OSError:
        return b""
