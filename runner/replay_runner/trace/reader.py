"""Reads a trace, checking its chain on the way."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from replay_mocks.exchange import Body
from replay_runner.base.errors import DamagedTrace, InputError
from replay_runner.trace import chain
from replay_runner.trace.events import (
    ENTRY_MODELS,
    FORMAT,
    Entry,
    Erasure,
    Event,
    Exit,
    Fact,
    Header,
    Inputs,
    Run,
    Stream,
    Used,
)
from replay_runner.trace.pack import Pack, PackError, Record
from replay_runner.trace.snapshot import Content, Item, Objects, SnapshotError, parse_manifest


@dataclass(slots=True)
class _Stored:
    """Loads a body. A closure would be five objects for the collector, and a run has many bodies."""

    pack: Pack
    record: Record
    trace_id: str

    def __call__(self) -> bytes:
        try:
            return self.pack.read(self.record)
        except Exception:
            with as_damage(self.trace_id):  # entering it for every read would be slow
                raise


class Blobs:
    """A pack, seen through its erasures."""

    def __init__(self, pack: Pack, trace_id: str = "") -> None:
        self.pack = pack
        self.erased: dict[str, str] = {}
        self._trace_id = trace_id

    def current(self, blob_id: str) -> str:
        for _ in self.erased:
            if blob_id not in self.erased:
                break
            blob_id = self.erased[blob_id]
        return blob_id

    def body(self, blob_id: str) -> Body:
        blob_id = self.current(blob_id)
        if not blob_id:
            return Body()
        if blob_id not in self.pack.records:
            raise PackError(f"blob {blob_id[:12]} is missing from {chain.PACK_FILE}")
        record = self.pack.records[blob_id]
        return Body.lazy(_Stored(self.pack, record, self._trace_id), record.size, record.digest)

    def read(self, blob_id: str) -> bytes:
        record = self.pack.records.get(self.current(blob_id))
        return self.pack.read(record) if record else self.body(blob_id).read()

    def entry(self, link: chain.Link, data: bytes = b"") -> Entry:
        data = data or self.body(link.blob).read()
        try:
            fields = from_json(data)
        except ValueError:  # the quick parser refuses names that are not UTF-8
            fields = json.loads(data)
        return ENTRY_MODELS[link.kind].model_validate(fields, context=self)


@contextmanager
def as_damage(trace_id: str) -> Iterator[None]:
    try:
        yield
    except (chain.ChainError, PackError, SnapshotError) as error:
        raise DamagedTrace(trace_id, str(error)) from None
    except (FileNotFoundError, IsADirectoryError) as error:
        raise DamagedTrace(trace_id, f"{Path(error.filename).name} is missing") from None
    except (ValueError, KeyError, RecursionError):
        raise DamagedTrace(trace_id, "its header or one of its entries cannot be read") from None


class Trace:
    """A stored run, opened for reading."""

    def __init__(self, folder: Path) -> None:
        self.id = folder.name
        self.folder = folder
        self.objects = Objects(folder)
        self._parsed: dict[int, Entry] = {}
        self._by_type: dict[type, list[Any]] = {}
        with as_damage(self.id):
            header = (folder / chain.HEADER_FILE).read_bytes()
            self._check_header(parsed := Header.model_validate_json(header))
            self.format = parsed.format
            # In the reverse of the order of writing, so that a trace can be read while it grows.
            seal = (folder / chain.SEAL_FILE).read_bytes()
            self._links = chain.parse(header, (folder / chain.CHAIN_FILE).read_bytes(), seal)
            self._blobs = Blobs(Pack(folder / chain.PACK_FILE), self.id)
            self.sealed = seal != chain.UNSEALED
            self.erasures = [
                Erasure.model_validate(json.loads(self._blobs.body(link.blob).read()))
                for link in self._links
                if link.kind == "erasure"
            ]
            for erasure in self.erasures:
                self._blobs.erased |= erasure.blobs
            first = self._blobs.entry(self._links[0]) if self._links else None
            later = [self._blobs.entry(link) for link in self._links if link.kind == "inputs"]
        if first is None and not self.sealed:
            raise InputError(
                f"trace {self.id} is incomplete: its run has not begun, or was killed before it did. "
                f"Wait for it, or delete {folder} and record again."
            )
        if not isinstance(first, Run):
            raise DamagedTrace(self.id, "it ends before its run began")
        self.run = first
        for inputs in (entry for entry in later if isinstance(entry, Inputs)):
            self._check_reader(inputs.min_reader)
            used = {name: getattr(inputs, name) for name in Used.model_fields}
            variables = first.environment | inputs.variables
            self.run = first.model_copy(update=used | {"environment": variables})

    def _check_reader(self, needed: int) -> None:
        if needed > FORMAT:
            raise InputError(
                f"trace {self.id} was written by a newer Replay Runner: it needs format "
                f"{needed}, and this version reads up to {FORMAT}. Upgrade replay-runner."
            )

    def _check_header(self, header: Header) -> None:
        if header.min_reader > header.format:
            raise DamagedTrace(self.id, "its header contradicts itself")
        self._check_reader(header.min_reader)
        if header.id != self.id:
            raise DamagedTrace(self.id, f"its header says {header.id}, so its folder was renamed")

    def entry(self, link: chain.Link, data: bytes = b"") -> Entry:
        """Returns a link's entry, reading no other. `data` is its blob, if the caller has read that."""
        if link.clock not in self._parsed:
            with as_damage(self.id):
                self._parsed[link.clock] = self._blobs.entry(link, data)
        return self._parsed[link.clock]

    @cached_property
    def _entries(self) -> list[Entry]:
        with as_damage(self.id):
            # A kind that this version does not know is safe to pass over, or min_reader would say.
            known = (link for link in self._links[1:] if link.kind in ENTRY_MODELS)
            return [self._parsed.get(link.clock) or self._blobs.entry(link) for link in known]

    @cached_property
    def events(self) -> list[Event]:
        """The events, in the order in which they began."""
        steps = (entry for entry in self._entries if not isinstance(entry, Run | Inputs | Fact))
        return sorted(steps, key=lambda event: event.step)

    def of_type[T](self, kind: type[T]) -> list[T]:
        if kind not in self._by_type:
            self._by_type[kind] = [event for event in self.events if isinstance(event, kind)]
        return list(self._by_type[kind])

    def facts(self, *names: str) -> list[Fact]:
        return [fact for fact in self._facts if not names or fact.name in names]

    @cached_property
    def _facts(self) -> list[Fact]:
        entries = (self.entry(link) for link in self._links if link.kind == "fact")
        return [entry for entry in entries if isinstance(entry, Fact)]

    def streams(self, kind: str) -> list[Stream]:
        return [event for event in self.of_type(Stream) if event.kind == kind]

    def stream_bytes(self, kind: str) -> bytes:
        return b"".join(event.body.read() for event in self.streams(kind))

    @cached_property
    def exit(self) -> Exit | None:
        with as_damage(self.id):
            entries = (self._blobs.entry(link) for link in self._links if link.kind == "exit")
            return next((entry for entry in entries if isinstance(entry, Exit)), None)

    @property
    def complete(self) -> bool:
        if "exit" in self.run.lacks:
            return self.sealed and not self.facts("gap")
        has_ended = self.exit is not None and self.exit.stopped_by != "interrupt"
        return self.sealed and has_ended and not self.facts("gap")

    @property
    def listed_tags(self) -> tuple[str, ...]:
        """The run's tags, with `failed` where an outside source saw the run fail."""
        has_failed = self.run.source and self.facts("failure")
        return (*self.run.tags, "failed") if has_failed else self.run.tags

    @property
    def step_count(self) -> int:
        return sum(link.kind not in ("run", "inputs", "fact", "erasure") for link in self._links)

    @property
    def links(self) -> list[chain.Link]:
        return self._links

    @property
    def blobs(self) -> Blobs:
        return self._blobs

    @property
    def head(self) -> str:
        return self._links[-1].hash

    @cached_property
    def snapshot(self) -> list[Item]:
        with as_damage(self.id):
            return parse_manifest(self.run.snapshot.read())

    def files(self) -> Iterator[Content]:
        with as_damage(self.id):
            yield from self.objects.contents(self.snapshot)

    def verify(self) -> None:
        """Checks every stored byte. Opening a trace checks only its chain."""
        pack = self._blobs.pack
        with as_damage(self.id):
            pack.check()
            if self.sealed and pack.torn:
                raise PackError(f"{chain.PACK_FILE} ends in bytes that are no blob")
            if self.sealed and self._blobs.erased.keys() & pack.records.keys():
                raise PackError("a blob that was erased is still there")
        for _ in (*self.events, *(item for item, _ in self.files())):
            pass
