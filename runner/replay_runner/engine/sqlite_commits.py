"""Tells whether a SQLite database has had a commit, with no lock that could hold up the agent."""

import os
import stat
import zlib

from replay_runner.verdict.sqlite_files import is_database

_HEADER, _WRITE_VERSION, _WITH_A_LOG, _CHANGE_COUNTER = 100, 18, b"\2", slice(24, 28)
_LOG_INDEX, _LAST_FRAME = 48, slice(16, 20)
_LARGEST_READ = 1 << 20


def commit_mark(path: os.PathLike[str] | str) -> bytes | None:
    """Returns bytes that each commit changes, or None if the file is no database."""
    header = _start_of(path, _HEADER)
    if not is_database(header):
        return None
    if not header.startswith(_WITH_A_LOG, _WRITE_VERSION):
        return header[_CHANGE_COUNTER]
    index = _start_of(f"{path}-shm", _LOG_INDEX)
    if any(index[_LAST_FRAME]):
        return index[_LAST_FRAME.start :]
    # The last connection to close moves the log into the file, and leaves the counter as it is.
    whole = _start_of(path, _LARGEST_READ)
    return zlib.crc32(whole).to_bytes(4) if len(whole) < _LARGEST_READ else b"large"


def _start_of(path: os.PathLike[str] | str, size: int) -> bytes:
    """Reads only an ordinary file, since to open a pipe would wake its writer."""
    try:
        if not stat.S_ISREG(os.lstat(path).st_mode):
            return b""
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        with open(descriptor, "rb", buffering=0) as file:
            return file.read(size) or b""
    except OSError:
        return b""
