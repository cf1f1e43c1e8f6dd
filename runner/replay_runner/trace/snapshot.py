"""A workspace as it was before a run.

File contents are kept in a few compressed objects, named by their digest. Each trace holds a hard
link to the objects it uses, so traces share them, and a trace's folder is still whole by itself.
"""

import contextlib
import functools
import hashlib
import json
import os
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from json.encoder import encode_basestring_ascii as _quoted
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, NamedTuple

import zstandard
from pydantic import ConfigDict, TypeAdapter

from replay_mocks.codecs import compression
from replay_runner.base import limits

FOLDER = "files"
_LARGE_FILE = 256 * 1024
_BUCKETS = 16
_USUAL_MODE = 0o644
# A skippable zstd frame with a CRC of the frame before it, in which some bits carry no content.
_TRAILER = struct.Struct("<III")


class SnapshotError(Exception):
    pass


class Item(NamedTuple):
    """A path of a snapshot. It is no pydantic model, since a project can have a million of them."""

    path: str
    type: Literal["file", "folder", "link"]
    mode: int = _USUAL_MODE
    modified_ns: int = 0
    size: int = 0
    digest: str = ""
    object: str = ""
    offset: int = 0
    redacted: bool = False
    on_use: bool = False
    """Held because the run used it: it is outside the workspace, or git ignores it."""

    @property
    def is_outside(self) -> bool:
        return self.path.startswith("/")

    def as_json(self) -> dict[str, Any]:
        """Returns the fields that differ from their defaults."""
        return {
            name: value
            for name, value, default in zip(self._fields, self, _DEFAULTS, strict=True)
            if value != default
        }


type Content = tuple[Item, bytes]


_DEFAULTS = tuple(map(Item._field_defaults.get, Item._fields))
_NAMES = frozenset(Item._fields)
_ITEMS = TypeAdapter(list[Item], config=ConfigDict(defer_build=True))


def items_from_json(listed: Any) -> list[Item]:
    """Checks and returns the items, passing over the fields of later versions."""
    if not (isinstance(listed, list) and all(isinstance(each, dict) for each in listed)):
        raise ValueError("expected a list of objects")
    return _ITEMS.validate_python(
        [e if e.keys() <= _NAMES else {name: e[name] for name in e.keys() & _NAMES} for e in listed]
    )


@functools.lru_cache(2)  # a replay's trace has the manifest of its recording
def _parsed(manifest: bytes) -> tuple[Item, ...]:
    return tuple(items_from_json(json.loads(manifest)))


def parse_manifest(data: bytes) -> list[Item]:
    return list(_parsed(data)) if data else []


def _as_text(item: Item) -> str:
    """Returns `item.as_json()` as JSON. Most items are stored files, which are written much faster so."""
    path, kind, mode, modified_ns, size, digest, name, offset, is_redacted, is_on_use = item
    if is_redacted or is_on_use or not (modified_ns and size and digest and name and offset):
        return json.dumps(item.as_json())
    shown_mode = "" if mode == _USUAL_MODE else f'"mode": {mode}, '
    return (
        f'{{"path": {_quoted(path)}, "type": "{kind}", {shown_mode}"modified_ns": {modified_ns}, '
        f'"size": {size}, "digest": {_quoted(digest)}, "object": {_quoted(name)}, "offset": {offset}}}'
    )


def _in_order(items: Iterable[Item]) -> list[Item]:
    return sorted(items, key=attrgetter("path"))


def manifest_of(items: Iterable[Item]) -> bytes:
    return f"[{', '.join(map(_as_text, _in_order(items)))}]".encode()


def is_bundle(data: bytes) -> bool:
    """Whether a file is a trace that `replay export` wrote."""
    return data.startswith(b"PK\x03\x04") and data[30:57] == b'bundle.json{"replay_bundle"'


def code_digest(items: Iterable[Item]) -> str:
    """Hashes paths, permissions and contents, so that equal code has one digest wherever it is."""
    listed = sorted((item.path, item.type, item.mode, item.digest) for item in items)
    return f"sha256:{hashlib.sha256(json.dumps(listed).encode()).hexdigest()}"


class Objects:
    """One trace's objects, and the store's pool through which they are shared."""

    def __init__(self, trace_folder: Path) -> None:
        self._own = trace_folder / FOLDER
        self._pool = trace_folder.parent.parent / FOLDER
        self._saved: tuple[bytes, list[Item]] = b"", []

    def _path(self, name: str) -> Path:
        if not re.fullmatch("[0-9a-f]{64}", name):
            raise SnapshotError("the workspace snapshot names a file outside the trace")
        return self._own / name

    def _put(self, data: bytes) -> str:
        name = hashlib.sha256(data).hexdigest()
        own, pooled = self._own / name, self._pool / name
        self._own.mkdir(exist_ok=True)
        if own.exists():
            return name
        with contextlib.suppress(OSError, SnapshotError):
            _read_object(pooled)  # a damaged copy must not spread
            os.link(pooled, own)
            return name
        frame = zstandard.compress(data)
        own.write_bytes(frame + _trailer(frame))
        with contextlib.suppress(OSError):  # sharing only saves space
            self._pool.mkdir(mode=0o700, exist_ok=True)
            os.link(own, pooled)
        return name

    def save(self, contents: Iterable[Content]) -> bytes:
        """Returns the manifest."""
        items = _in_order(self.put(contents))
        self._saved = manifest_of(items), items
        return self._saved[0]

    def items_of(self, manifest: bytes) -> list[Item]:
        """Returns a manifest's items. The one that was saved last needs no parsing."""
        return list(self._saved[1]) if manifest == self._saved[0] else parse_manifest(manifest)

    def put(self, contents: Iterable[Content]) -> list[Item]:
        """Stores the contents, and returns their items with their places."""
        items: list[Item] = []
        small: list[Content] = []

        def bundle(members: list[Content]) -> None:
            name, offset = self._put(b"".join(data for _, data in members)), 0
            for (path, kind, mode, time, _, _, _, _, is_redacted, is_on_use), data in members:
                size, digest = len(data), hashlib.sha256(data).hexdigest()
                items.append(  # `_replace` takes three times as long
                    Item(path, kind, mode, time, size, digest, name, offset, is_redacted, is_on_use)
                )
                offset += size

        for item, data in contents:
            if not data:
                items.append(item._replace(size=0, digest="", object=""))
            elif len(data) >= _LARGE_FILE:
                bundle([(item, data)])
            else:
                small.append((item, data))
        # By a hash of the path, so that one changed file leaves the other objects shared.
        count = _BUCKETS if sum(len(data) for _, data in small) >= _LARGE_FILE else 1
        buckets = defaultdict(list)
        for item, data in sorted(small, key=lambda content: content[0].path):
            buckets[zlib.crc32(os.fsencode(item.path)) % count].append((item, data))
        for members in buckets.values():
            bundle(members)
        return items

    def share(self, source: "Objects", items: Iterable[Item]) -> None:
        for name in {item.object for item in items} - {""}:
            self._own.mkdir(exist_ok=True)
            try:
                os.link(source._path(name), self._path(name))
            except OSError:
                self._put(_read_object(source._path(name)))

    def contents(self, items: Iterable[Item]) -> Iterator[Content]:
        by_object = defaultdict(list)
        for item in items:
            by_object[item.object].append(item)
        left = _most_bytes()
        for name, members in by_object.items():
            data = _read_object(self._path(name)) if name else b""
            for item in members:
                content = data[item.offset : item.offset + item.size]
                if (left := left - len(content)) < 0:
                    raise SnapshotError("its files add up to more than a snapshot can hold")
                yield item, content

    def keep_only(self, items: Iterable[Item]) -> None:
        wanted = {item.object for item in items}
        for own in self._own.iterdir() if self._own.is_dir() else ():
            if own.name not in wanted:
                own.unlink()
                with contextlib.suppress(OSError):
                    if (self._pool / own.name).stat().st_nlink == 1:
                        (self._pool / own.name).unlink()


def _most_bytes() -> int:
    """Returns twice the snapshot limit, since placeholders can be longer than their secrets."""
    return 2 * limits.SNAPSHOT_BYTES


def _trailer(frame: bytes) -> bytes:
    return _TRAILER.pack(0x184D2A50, 4, zlib.crc32(frame))


def _read_object(path: Path) -> bytes:
    name = f"{FOLDER}/{path.name[:12]}…"
    try:
        stored = path.read_bytes()
        frame = stored[: -_TRAILER.size]
        if stored[-_TRAILER.size :] != _trailer(frame):
            raise SnapshotError(f"{name} fails its checksum")
        data = b"".join(compression.decode("zstd", [frame], most=_most_bytes()) or ())
    except OSError:
        raise SnapshotError(f"{name} is missing or unreadable") from None
    except compression.TooLarge:
        raise SnapshotError(f"{name} unpacks to more than a snapshot can hold") from None
    if hashlib.sha256(data).hexdigest() != path.name:
        raise SnapshotError(f"{name} does not match its digest")
    return data
