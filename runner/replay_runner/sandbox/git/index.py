"""Reads and edits the entries of git's index, in versions 2 to 4.

Git takes a file for unchanged if its status is that in the index. A private copy has another
inode, and a redacted one has other content, so a replay's index is given the copies' statuses.
"""

import hashlib
import os
import struct
from dataclasses import dataclass

_HEADER = struct.Struct(">4sII")
_NUMBER = struct.Struct(">I")
# Where each number lies in an entry. The object's id follows them.
_MODIFIED, _INODE, _MODE, _SIZE, _ID = 8, 20, 24, 36, 40
_EXTENDED, _STAGE, _NAME_LENGTH = 0x4000, 0x3000, 0x0FFF
_SPLIT = b"link"


@dataclass(frozen=True, slots=True)
class Entry:
    offset: int
    path: str
    mode: int
    id: str
    flags: int
    modified: int
    """In whole seconds."""

    @property
    def is_merged(self) -> bool:
        return not self.flags & _STAGE


class Index:
    def __init__(self, data: bytes, object_format: str) -> None:
        """Raises ValueError for one that is damaged, or split into two files."""
        self._data, self._format = bytearray(data), object_format
        self._id_size = hashlib.new(object_format).digest_size
        try:
            self.entries = self._read(data)
        except (struct.error, IndexError):
            raise ValueError("the index is cut short") from None

    def _read(self, data: bytes) -> list[Entry]:
        marker, version, count = _HEADER.unpack_from(data)
        if marker != b"DIRC" or version not in (2, 3, 4):
            raise ValueError("it is no index")
        entries, at, path = [], _HEADER.size, b""
        for _ in range(count):
            start, at = at, at + _ID + self._id_size
            object_id, flags = data[start + _ID : at].hex(), int.from_bytes(data[at : at + 2])
            at += 2
            if flags & _EXTENDED:
                flags, at = flags | int.from_bytes(data[at : at + 2]) << 16, at + 2
            kept = b""
            if version == 4:  # a path is the one before it, less so many bytes, and an ending
                dropped = data[at] & 0x7F
                while data[at] & 0x80 and dropped <= len(path):
                    at += 1
                    dropped = (dropped + 1) << 7 | data[at] & 0x7F
                kept, at = path[: len(path) - dropped], at + 1
            end = data.index(b"\0", at)
            path = kept + data[at:end]
            at = end + 1 if version == 4 else start + (end - start + 8 & ~7)
            mode, modified = (_NUMBER.unpack_from(data, start + n)[0] for n in (_MODE, _MODIFIED))
            entries.append(
                Entry(start, os.fsdecode(path), mode, object_id, flags & ~_NAME_LENGTH, modified)
            )
        while at < len(data) - self._id_size:
            if data[at : at + 4] == _SPLIT:
                raise ValueError("the index is split")
            at += 8 + _NUMBER.unpack_from(data, at + 4)[0]
        return entries

    @property
    def meaning(self) -> list[tuple[str, int, str, int]]:
        """The entries without their files' statuses."""
        return [(entry.path, entry.mode, entry.id, entry.flags) for entry in self.entries]

    def _set(self, entry: Entry, place: int, value: int) -> None:
        _NUMBER.pack_into(self._data, entry.offset + place, value & 0xFFFFFFFF)

    def set_inode(self, entry: Entry, inode: int) -> None:
        self._set(entry, _INODE, inode)

    def set_size(self, entry: Entry, size: int) -> None:
        self._set(entry, _SIZE, size)

    def set_modified(self, entry: Entry, nanoseconds: int) -> None:
        """Sets an entry's modification time. With 0, git reads the file to see whether it changed."""
        self._set(entry, _MODIFIED, nanoseconds // 10**9)
        self._set(entry, _MODIFIED + 4, nanoseconds % 10**9)

    def to_bytes(self) -> bytes:
        body = bytes(self._data[: -self._id_size])
        return body + hashlib.new(self._format, body).digest()
