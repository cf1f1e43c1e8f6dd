"""A trace's blobs, in one append-only file.

Invariants:
- A blob's id is a salted digest of its content. The salt lives only here, so once a blob is erased
  its id says nothing about it.
- A record may take its start and its end from one earlier record. Reading follows those links and
  unpacks only the pieces that it needs, through at most MAX_DEPTH records.
"""

import enum
import hashlib
import os
import struct
import zlib
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

import zstandard

MAX_DEPTH = 2048
_CANDIDATES = 6
_LEAST_SHARED = 96
_DICTIONARY_SIZE = 16384
_SHORT = 4096
_MOST_KEPT = 4096
_LARGEST_BASE = 64 << 20
_BEST_RATIO = 1 << 15
"""Of zstd. Memory is set aside for the size that a frame claims."""
# salt, digest, lane, base, dictionary, prefix, suffix, size, stored size; then a CRC and the bytes
_HEAD = struct.Struct("<16s32sBIIQQQQ")
_CRC = struct.Struct("<I")
_OVERHEAD = _HEAD.size + _CRC.size
_BLOCK = 8192


class Lane(enum.IntEnum):
    """A kind of blob. Blobs of one lane tend to resemble each other."""

    OTHER = 0
    ENTRY = 1
    REQUEST = 2
    RESPONSE = 3


class PackError(Exception):
    pass


@dataclass(slots=True, eq=False)  # a frozen one takes four times as long to make
class Record:
    number: int
    salt: bytes
    digest: bytes
    lane: int
    base: int
    dictionary: int
    """Record numbers start at 1; 0 means none."""
    prefix: int
    suffix: int
    size: int
    stored_size: int
    offset: int
    depth: int

    @property
    def id(self) -> str:
        return hashlib.sha256(self.salt + self.digest).hexdigest()[:32]


def _shared_length(first: bytes, second: bytes, limit: int, *, from_end: bool) -> int:
    """Returns the length of a shared start or end. It bisects, as slices compare faster than a loop."""
    if limit <= _SHORT:  # the highest bit in which two numbers differ is found at once
        parts = (
            data[len(data) - limit :] if from_end else data[:limit] for data in (first, second)
        )
        one, other = (int.from_bytes(part, "little" if from_end else "big") for part in parts)
        return limit - ((one ^ other).bit_length() + 7) // 8
    low, high, view = 0, limit, memoryview(second)
    while low < high:
        middle = (low + high + 1) // 2
        if from_end:
            same = first.endswith(view[len(view) - middle : len(view) - low], 0, len(first) - low)
        else:
            same = first.startswith(view[low:middle], low)
        low, high = (middle, high) if same else (low, middle - 1)
    return low


class Pack:
    def __init__(self, path: Path, *, create: bool = False) -> None:
        self._file = open(path, "x+b" if create else "rb", buffering=0)  # noqa: SIM115
        self._numbered: list[Record] = []
        self.records: dict[str, Record] = {}
        self._by_digest: dict[bytes, Record] = {}
        self._recent: dict[int, deque[tuple[Record, bytes]]] = defaultdict(
            lambda: deque(maxlen=_CANDIDATES)
        )
        self._recent[Lane.ENTRY] = deque(maxlen=2)  # entries are short, and all much alike
        self._dictionaries: dict[int, int] = {}
        self._compressors: dict[int, zstandard.ZstdCompressor] = {}
        self._decompressors: dict[int, zstandard.ZstdDecompressor] = {}
        self._small_literal = lru_cache(2 * MAX_DEPTH)(self._unpack)
        self._last_read: tuple[Record, bytes] | None = None
        self._short: dict[int, bytes] = {}
        """The short blobs that were read last, by number. Thousands may each build on the one before."""
        self._end = 0
        self.torn = not create and self._scan()
        """Whether the file ends in something that is not a whole record."""

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    def _scan(self) -> bool:
        length = os.fstat(self._file.fileno()).st_size
        block, block_start = b"", 0
        while self._end + _OVERHEAD <= length:
            if self._end + _HEAD.size > block_start + len(block):
                block, block_start = os.pread(self._file.fileno(), _BLOCK, self._end), self._end
            fields = _HEAD.unpack_from(block, self._end - block_start)
            _, _, _, base, dictionary, prefix, suffix, size, stored_size = fields
            if (
                max(base, dictionary) > len(self._numbered)
                or self._end + _OVERHEAD + stored_size > length
                or prefix + suffix > min(size, self._numbered[base - 1].size if base else 0)
                or (dictionary and self._numbered[dictionary - 1].dictionary)
            ):
                break
            self._register(fields)
        return self._end != length

    def _register(self, fields: tuple[bytes, bytes, int, int, int, int, int, int, int]) -> Record:
        depth = self._numbered[fields[3] - 1].depth + 1 if fields[3] else 0
        record = Record(len(self._numbered) + 1, *fields, self._end, depth)
        self._numbered.append(record)
        self.records[record.id] = self._by_digest[record.digest] = record
        self._end += _OVERHEAD + record.stored_size
        return record

    def _dictionary(self, number: int) -> zstandard.ZstdCompressionDict | None:
        if not number:
            return None
        content = self._literal(self._numbered[number - 1])[:_DICTIONARY_SIZE]
        return zstandard.ZstdCompressionDict(content, dict_type=zstandard.DICT_TYPE_RAWCONTENT)

    def add(self, data: bytes, lane: int, digest: bytes = b"", salt: bytes = b"") -> str:
        digest = digest or hashlib.sha256(data).digest()
        if not salt and digest in self._by_digest:
            return self._by_digest[digest].id
        base, prefix, suffix = self._best_base(data, lane)
        dictionary = self._dictionaries.get(lane, 0)
        if dictionary not in self._compressors:
            self._compressors[dictionary] = zstandard.ZstdCompressor(
                dict_data=self._dictionary(dictionary)
            )
        stored = self._compressors[dictionary].compress(data[prefix : len(data) - suffix])
        fields = (salt or os.urandom(16), digest, int(lane), base, dictionary, prefix, suffix,
                  len(data), len(stored))  # fmt: skip
        head = _HEAD.pack(*fields)
        append_whole(
            self._file.fileno(), head + _CRC.pack(zlib.crc32(stored, zlib.crc32(head))) + stored
        )
        record = self._register(fields)
        if len(data) <= _LARGEST_BASE:
            self._recent[lane].append((record, data))
        if lane != Lane.OTHER and not dictionary and len(data) - prefix - suffix >= 256:
            self._dictionaries[lane] = record.number
        return record.id

    def _best_base(self, data: bytes, lane: int) -> tuple[int, int, int]:
        best, most = (0, 0, 0), _LEAST_SHARED
        for record, earlier in reversed(self._recent[lane]):
            limit, view = min(len(data), len(earlier)), memoryview(earlier)
            half = most // 2 + 1  # a better base shares at least this much at one of its ends
            may_be_better = data.startswith(view[:half]) or data.endswith(view[-half:])
            if limit > most and may_be_better and record.depth < MAX_DEPTH:
                prefix = _shared_length(data, earlier, limit, from_end=False)
                suffix = _shared_length(data, earlier, limit - prefix, from_end=True)
                if prefix + suffix > most:
                    best, most = (record.number, prefix, suffix), prefix + suffix
        return best

    def _unpack(self, record: Record) -> bytes:
        raw = os.pread(self._file.fileno(), _OVERHEAD + record.stored_size, record.offset)
        head, stored = raw[: _HEAD.size], raw[_OVERHEAD:]
        if raw[_HEAD.size : _OVERHEAD] != _CRC.pack(zlib.crc32(stored, zlib.crc32(head))):
            raise PackError(f"blob {record.number} fails its checksum")
        if record.dictionary not in self._decompressors:
            self._decompressors[record.dictionary] = zstandard.ZstdDecompressor(
                dict_data=self._dictionary(record.dictionary)
            )
        size = record.size - record.prefix - record.suffix
        try:
            if zstandard.frame_content_size(stored) != size or size > len(stored) * _BEST_RATIO:
                raise PackError(f"blob {record.number} has the wrong size")
            return self._decompressors[record.dictionary].decompress(stored)
        except zstandard.ZstdError as error:
            raise PackError(f"blob {record.number} cannot be unpacked ({error})") from None

    def _literal(self, record: Record) -> bytes:
        is_small = record.size - record.prefix - record.suffix <= _DICTIONARY_SIZE
        return self._small_literal(record) if is_small else self._unpack(record)

    def _pieces(self, wanted: Record) -> Iterator[bytes | memoryview]:
        todo: list[tuple[Record, int, int] | bytes] = [(wanted, 0, wanted.size)]
        while todo:
            item = todo.pop()
            if isinstance(item, bytes):
                yield item
                continue
            record, start, end = item
            if self._last_read and self._last_read[0] is record:
                yield memoryview(self._last_read[1])[start:end]
                continue
            if kept := self._short.get(record.number):
                yield kept[start:end]
                continue
            base, tail = self._numbered[record.base - 1], record.size - record.suffix
            if end > tail:
                shift = base.size - record.size
                todo.append((base, max(start, tail) + shift, end + shift))
            if start < tail and end > record.prefix:
                first = max(start - record.prefix, 0)
                todo.append(self._literal(record)[first : min(end, tail) - record.prefix])
            if start < record.prefix:
                todo.append((base, start, min(end, record.prefix)))

    def _assemble(self, record: Record) -> bytes:
        """Builds a blob in one go from a base that is at hand, as it is when a run is read in order."""
        if not record.base:
            return self._literal(record)
        base = self._short.get(record.base)
        if self._last_read and self._last_read[0].number == record.base:
            base = self._last_read[1]
        if base is None or record.size == record.prefix + record.suffix:
            return b"".join(self._pieces(record))
        ending = base[len(base) - record.suffix :]
        return b"".join((memoryview(base)[: record.prefix], self._unpack(record), ending))

    def read(self, record: Record) -> bytes:
        if kept := self._short.get(record.number):
            return kept
        data = self._assemble(record)
        if len(data) <= _SHORT:
            if len(self._short) >= _MOST_KEPT:
                self._short = dict(islice(self._short.items(), _MOST_KEPT // 2, None))
            self._short[record.number] = data
        elif record.lane == Lane.REQUEST:
            self._last_read = record, data
        return data

    def check(self) -> None:
        self._short.clear()
        for record in self._numbered:
            if record.depth > MAX_DEPTH:
                raise PackError(f"blob {record.number} builds on too many others")
            self._literal(record)
            if hashlib.sha256(self.read(record)).digest() != record.digest:
                raise PackError(f"blob {record.number} does not match its digest")

    def rest(self) -> None:
        """Frees the compressors, for a process that keeps thousands of packs open."""
        self._compressors.clear()
        self._decompressors.clear()
        self._short.clear()

    def sync(self) -> None:
        os.fsync(self._file.fileno())


def write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


def append_whole(descriptor: int, data: bytes) -> None:
    """Appends all the data or none, so that writing can go on once a full disk has room again."""
    end = os.lseek(descriptor, 0, os.SEEK_END)
    try:
        write_all(descriptor, data)
    except OSError:
        os.ftruncate(descriptor, end)
        raise
