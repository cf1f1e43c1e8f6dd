"""Finds masked values in one trace, and writes the trace again without them.

Entries are handled as plain JSON, so that kinds and fields of a later version survive.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from replay_runner.audit import custody
from replay_runner.audit.mask import Doubt, Mask
from replay_runner.base.errors import ReplayError
from replay_runner.sandbox.git import copies, program
from replay_runner.sandbox.workspace.seen import Seen
from replay_runner.trace import chain, snapshot
from replay_runner.trace.events import Erasure
from replay_runner.trace.git import Repository
from replay_runner.trace.pack import Lane, Pack
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction.entries import STRUCTURAL
from replay_runner.views import Document

_FORMATS_OWN = {*STRUCTURAL, "lacks", "source", "personal", "blobs"}
_USERS_TABLES = ("meta", "environment", "variables", "packages", "refs")
_REWRITTEN = (chain.CHAIN_FILE, chain.PACK_FILE, chain.SEAL_FILE)


def sealed_objects(repository: Repository) -> Iterator[bytes]:
    """Yields each sealed object, unpacked. Raises ReplayError without the key, or without git."""
    files = copies.unseal(repository)
    with tempfile.TemporaryDirectory() as name:
        folder, settings = Path(name), program.NO_USER_SETTINGS
        options = "--bare", "--template=", f"--object-format={repository.object_format}"
        program.run(["init", "-q", *options], folder, settings)
        for file in files:
            (folder / file.path).write_bytes(file.body.read())
        output = program.run(["cat-file", "--batch-all-objects", "--batch"], folder, settings)
    at = 0
    while at < len(output):
        start = output.index(b"\n", at) + 1
        end = start + int(output[at:start].split()[2])
        yield output[start:end]
        at = end + 1


def _fields(trace: Trace, link: chain.Link) -> Document:
    fields: Document = json.loads(trace.blobs.body(link.blob).read())
    return fields


def _masked(trace: Trace, value: Any, mask: Mask, on_blob: Callable[[str], object]) -> Any:
    if isinstance(value, str):
        if value in trace.blobs.pack.records or value in trace.blobs.erased:
            on_blob(value)
            return value
        return mask.text(value)
    if isinstance(value, list):
        return [_masked(trace, item, mask, on_blob) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: item if key in _FORMATS_OWN
        else mask.json(item) if key in _USERS_TABLES
        else _masked(trace, item, mask, on_blob)
        for key, item in value.items()
    }  # fmt: skip


def _changed_messages(
    trace: Trace, fields: Document, mask: Mask
) -> Iterator[tuple[Document, bytes]]:
    for sender in ("agent", "server"):
        sent = [message for message in fields.get("messages", ()) if message["sender"] == sender]
        bodies = [trace.blobs.body(message["body"]).read() for message in sent]
        for message, old, new in zip(sent, bodies, mask.messages(bodies), strict=True):
            if new != old:
                yield message, new


def _masked_files(trace: Trace, mask: Mask) -> Iterator[snapshot.Content]:
    for item, data in trace.files():
        path = os.fsdecode(mask.data(os.fsencode(item.path)))
        content = mask.data(data)
        is_redacted = item.redacted or content != data
        yield item._replace(path=path, redacted=is_redacted), content


def _masked_seen(data: bytes, mask: Mask) -> bytes:
    """Masks only the paths of a stored `Seen`, since a value may also spell a key or a number."""
    if mask.data(data) == data:
        return data
    seen = Seen.load(data)
    masked = seen.dump(cache(lambda path: os.fsdecode(mask.data(os.fsencode(path)))))
    return data if masked == seen.dump(str) else masked


class _SpecialBlobs:
    """The blobs that the `run` and `inputs` entries name, which are not searched as bodies are."""

    def __init__(self, trace: Trace) -> None:
        entries = [_fields(trace, link) for link in trace.links if link.kind in ("run", "inputs")]

        def named(*fields: str) -> set[str]:
            names = (entry.get(field, "") for entry in entries for field in fields)
            return set(map(trace.blobs.current, names)) - {""}

        self.manifests = named("snapshot")
        self.seen = named("seen")
        self.without_text = named("seed", "secret_salt", "readings")
        stored = (each for entry in entries for each in entry.get("repositories", ()))
        self.sealed = {
            name: Repository.model_validate(each, context=trace.blobs)
            for each in stored
            if (name := trace.blobs.current(each.get("sealed", "")))
        }


class Search:
    def __init__(self, mask: Mask) -> None:
        self.mask = mask
        self._snapshots: dict[bytes, tuple[bool, set[Doubt]]] = {}
        self._sealed: dict[bytes, bool] = {}

    def _in_snapshot(self, trace: Trace) -> bool:
        """Whether the snapshot holds a value. Cached, since most traces share a few snapshots."""
        if (key := trace.run.snapshot.digest) not in self._snapshots:
            earlier, self.mask.doubts = self.mask.doubts, set()
            pairs = zip(trace.files(), _masked_files(trace, self.mask), strict=True)
            self._snapshots[key] = any(old != new for old, new in pairs), self.mask.doubts
            self.mask.doubts = earlier
        is_found, doubts = self._snapshots[key]
        self.mask.doubts |= doubts
        return is_found

    def in_trace(self, trace: Trace) -> bool:
        for link in trace.links:
            fields = _fields(trace, link)
            if _masked(trace, fields, self.mask, lambda _: None) != fields:
                return True
            if any(_changed_messages(trace, fields, self.mask)):
                return True
        special = _SpecialBlobs(trace)
        others = {trace.blobs.current(link.blob) for link in trace.links}
        others |= special.manifests | special.seen | special.without_text | special.sealed.keys()
        pack = trace.blobs.pack
        bodies = (pack.read(record) for name, record in pack.records.items() if name not in others)
        if any(self.mask.data(body) != body for body in bodies) or self.in_files(trace):
            return True
        if any(
            _masked_seen(data, self.mask) != data for data in map(trace.blobs.read, special.seen)
        ):
            return True
        return any(map(self.in_sealed, special.sealed.values()))

    def in_sealed(self, repository: Repository) -> bool:
        """Whether the sealed git objects hold a value. Without their key, notes a doubt instead."""
        body = repository.sealed
        if body.digest not in self._sealed:
            try:
                objects = sealed_objects(repository)
                self._sealed[body.digest] = any(self.mask.data(each) != each for each in objects)
            except ReplayError:
                self.mask.doubts.add(Doubt.SEALED)
                return False
        return self._sealed[body.digest]

    def in_files(self, trace: Trace) -> bool:
        """Whether the files hold a value, or the paths that an earlier manifest has a copy of."""
        manifests = map(trace.blobs.body, _SpecialBlobs(trace).manifests)
        earlier = (body.read() for body in manifests if body != trace.run.snapshot)
        paths = (item.path for data in earlier for item in snapshot.parse_manifest(data))
        named = os.fsencode("\n".join(paths))
        return self._in_snapshot(trace) or self.mask.data(named) != named


class _Repacker:
    """Copies what the entries name into a new pack. No record there can borrow from an old one."""

    def __init__(self, trace: Trace, search: Search, folder: Path) -> None:
        self._trace, self._search, self._mask = trace, search, search.mask
        self._old = trace.blobs.pack
        self._objects = snapshot.Objects(folder)
        self._special = _SpecialBlobs(trace)
        self.pack = Pack(folder / chain.PACK_FILE, create=True)
        self.replaced: dict[str, str] = {}

    def _put(self, name: str, old: bytes, new: bytes) -> None:
        record = self._old.records[name]
        if new != old:
            self.replaced[name] = self.pack.add(new, record.lane)
        elif name not in self.pack.records:
            self.pack.add(old, record.lane, record.digest, record.salt)

    def _body(self, name: str) -> None:
        name = self._trace.blobs.current(name)
        if not name or name in self.replaced or name in self.pack.records:
            return
        old = self._trace.blobs.body(name).read()
        if name in self._special.sealed:
            # An object's id is a digest of its content, so a pack cannot be masked. It goes whole.
            if not self._search.in_sealed(self._special.sealed[name]):
                self._put(name, old, old)
        elif name in self._special.seen:
            self._put(name, old, _masked_seen(old, self._mask))
        elif name in self._special.manifests:
            self._put(name, old, self._new_manifest or old)
        else:
            self._put(
                name, old, old if name in self._special.without_text else self._mask.data(old)
            )

    @cached_property
    def _new_manifest(self) -> bytes:
        """Returns the manifest that replaces all the trace's manifests, or b"" if no file changes."""
        if self._search.in_files(self._trace):
            return self._objects.save(_masked_files(self._trace, self._mask))
        self._objects.share(self._trace.objects, self._trace.snapshot)
        return b""

    def entry(self, link: chain.Link) -> None:
        name = self._trace.blobs.current(link.blob)
        old = new = self._trace.blobs.body(name).read()
        if link.kind != "erasure":  # a reader takes tombstones as they were written
            fields = json.loads(old)
            for message, data in _changed_messages(self._trace, fields, self._mask):
                message["body"] = self.pack.add(data, Lane.RESPONSE) if data else ""
            if (masked := _masked(self._trace, fields, self._mask, self._body)) != json.loads(old):
                new = json.dumps(masked, separators=(",", ":")).encode()
        self._put(name, old, new)


def rewrite(
    trace: Trace, search: Search, folder: Path, *, actor: str, reason: str, now: float
) -> chain.Link | None:
    """Fills a new folder. Returns the tombstone's link, or None if nothing could be taken out."""
    folder.mkdir(mode=0o700)
    repacker = _Repacker(trace, search, folder)
    for link in trace.links:
        repacker.entry(link)
    pack = repacker.pack
    unnamed = {name: "" for name in trace.blobs.pack.records if name not in pack.records}
    if not (blobs := unnamed | repacker.replaced):
        return None
    tombstone = Erasure(blobs=blobs, reason=reason, actor=actor, created=now)
    blob = pack.add(json.dumps(tombstone.model_dump()).encode(), Lane.OTHER)
    last = trace.links[-1].followed_by(tombstone.kind, blob)
    pack.sync()
    for path in trace.folder.iterdir():
        if path.is_file() and path.name not in _REWRITTEN and path.suffix != ".new":
            custody.replace_file(folder / path.name, path.read_bytes())
            shutil.copystat(path, folder / path.name)
    lines = b"".join(link.line() for link in (*trace.links, last))
    custody.replace_file(folder / chain.CHAIN_FILE, lines)
    custody.replace_file(folder / chain.SEAL_FILE, last.seal() if trace.sealed else chain.UNSEALED)
    for path in (folder / snapshot.FOLDER).glob("*"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
    return last
