"""Writes a trace. A blob reaches the file before the chain names it, so a crash tears nothing."""

import fcntl
import io
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from replay_mocks.exchange import Body
from replay_runner.trace import chain
from replay_runner.trace.events import ENTRY_MODELS, Entry, Erasure, Header, Http, Run, Used
from replay_runner.trace.pack import Lane, Pack, append_whole
from replay_runner.trace.reader import Blobs
from replay_runner.trace.snapshot import Content, Item, Objects

type Cleaner = Callable[[bytes], bytes]
type FileCleaner = Callable[[str, bytes], bytes]


class TraceWriter:
    def __init__(self, folder: Path) -> None:
        self.id = folder.name
        self.folder = folder
        self.objects = Objects(folder)
        header = Header(id=self.id).model_dump_json().encode() + b"\n"
        # `unbegun` knows a killed writer's folder by the order in which these files are made.
        self._blobs = Blobs(Pack(folder / chain.PACK_FILE, create=True))
        self._chain = io.FileIO(
            os.open(folder / chain.CHAIN_FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "a"
        )
        # Tells `erase` and `gc` a trace that is being written from one whose writer was killed.
        fcntl.flock(self._chain, fcntl.LOCK_EX)
        (folder / chain.SEAL_FILE).write_bytes(chain.UNSEALED)
        (folder / chain.HEADER_FILE).write_bytes(header)
        self._links = [chain.anchor(header)]
        self._manifests: list[str] = []
        """The last names all the files of those before it."""
        self._private: set[str] = set()

    def __del__(self) -> None:
        if hasattr(self, "_chain"):
            self._chain.close()

    def _save_entry(self, entry: Entry | Erasure) -> str:
        lanes: dict[int, Lane] = {}
        if isinstance(entry, Http):
            lanes[id(entry.request.body)] = Lane.REQUEST
            lanes |= {id(message.body): Lane.RESPONSE for message in entry.messages}
            if entry.response:
                lanes[id(entry.response.body)] = Lane.RESPONSE

        def stored(body: Body) -> str:
            lane = lanes.get(id(body), Lane.OTHER)
            return self._blobs.pack.add(body.read(), lane, body.digest) if body.size else ""

        # The json module keeps names that are not UTF-8, which pydantic's own encoder refuses.
        fields = {"kind": entry.kind} | entry.model_dump(exclude_defaults=True)
        text = json.dumps(fields, default=stored, separators=(",", ":")).encode()
        if isinstance(entry, Used):
            self._manifests.append(stored(entry.snapshot))
            self._private.add(stored(entry.readings))
            self._private |= {stored(each.sealed) for each in entry.repositories}
        if isinstance(entry, Run):
            self._private |= {stored(entry.seed), stored(entry.secret_salt)}
        return self._blobs.pack.add(text, Lane.ENTRY if isinstance(entry, Http) else Lane.OTHER)

    def append(self, entry: Entry | Erasure) -> None:
        link = self._links[-1].followed_by(entry.kind, self._save_entry(entry))
        append_whole(self._chain.fileno(), link.line())
        self._links.append(link)

    def scrub(
        self,
        clean: Cleaner,
        clean_file: FileCleaner,
        clean_entry: Callable[[Entry], Entry],
        reason: str,
    ) -> None:
        """Erases every blob that the functions change, and puts what they return in its place."""
        replaced = dict(self._cleaned_bodies(clean)) | self._cleaned_snapshot(clean, clean_file)
        self._blobs.erased |= replaced
        for link in self._links[1:]:
            if link.kind in ENTRY_MODELS:
                entry = self._blobs.entry(link)
                if (cleaned := clean_entry(entry)) != entry:
                    replaced[self._blobs.current(link.blob)] = self._save_entry(cleaned)
        if not replaced:
            return
        self.append(Erasure(blobs=replaced, reason=reason, created=time.time()))
        self._blobs.erased |= replaced
        self._rewrite_pack()
        self._manifests = list(map(self._blobs.current, self._manifests))
        self.objects.keep_only(self.snapshot())

    def manifest(self) -> Body:
        """Returns the list of the files that the trace holds so far."""
        return Body(self._blobs.body(self._manifests[-1] if self._manifests else "").read())

    def snapshot(self) -> list[Item]:
        return self.objects.items_of(self.manifest().read())

    def _cleaned_bodies(self, clean: Cleaner) -> Iterator[tuple[str, str]]:
        pack = self._blobs.pack
        spared = {self._blobs.current(link.blob) for link in self._links} | self._private
        for blob_id, record in list(pack.records.items()):
            if blob_id not in spared and blob_id not in self._manifests:
                data = pack.read(record)
                if (cleaned := clean(data)) != data:
                    yield blob_id, pack.add(cleaned, record.lane)

    def _cleaned_snapshot(self, clean: Cleaner, clean_file: FileCleaner) -> dict[str, str]:
        def cleaned(item: Item, data: bytes) -> Content:
            path = os.fsdecode(clean(os.fsencode(item.path)))
            content = clean_file(item.path, data)
            is_redacted = item.redacted or content != data
            return item._replace(path=path, redacted=is_redacted), content

        items = self.snapshot()
        if all(cleaned(*content) == content for content in self.objects.contents(items)):
            return {}
        manifest = self.objects.save(cleaned(*content) for content in self.objects.contents(items))
        return dict.fromkeys(
            filter(None, self._manifests), self._blobs.pack.add(manifest, Lane.OTHER)
        )

    def _rewrite_pack(self) -> None:
        """Packs all blobs afresh without the erased, from which later records may borrow bytes."""
        old, partial = self._blobs.pack, self.folder / f"{chain.PACK_FILE}.new"
        new = Pack(partial, create=True)
        for blob_id, record in old.records.items():
            if blob_id not in self._blobs.erased:
                new.add(old.read(record), record.lane, record.digest, record.salt)
        new.sync()
        partial.replace(self.folder / chain.PACK_FILE)
        self._blobs.pack = new

    def rest(self) -> None:
        self._blobs.pack.rest()

    def close(self) -> None:
        self._blobs.pack.sync()
        os.fsync(self._chain.fileno())
        partial = self.folder / f"{chain.SEAL_FILE}.new"
        partial.write_bytes(self._links[-1].seal())
        partial.replace(self.folder / chain.SEAL_FILE)
        self._chain.close()
