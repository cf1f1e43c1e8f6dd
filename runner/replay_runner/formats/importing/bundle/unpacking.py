"""Reads a bundle, which a stranger may have made.

Invariants:
- No name in the archive becomes a path: only the fixed names of a trace's files are looked up.
- Sizes are checked before anything is unpacked, and the whole trace before the store sees it.
"""

import contextlib
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import zstandard
from pydantic import ValidationError

from replay_runner.base.errors import DamagedTrace, InputError
from replay_runner.base.limits import SNAPSHOT_BYTES as MOST_IN_WORKSPACE
from replay_runner.formats.importing import limits
from replay_runner.formats.importing.bundle import FORMAT, LABEL_FILE, OBJECT, TRACE_FILES, Label
from replay_runner.trace import arrival, chain, seed_and_salt, snapshot
from replay_runner.trace.events import Header
from replay_runner.trace.pack import MAX_DEPTH, Pack
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store

MOST_STORED = 4 << 30
MOST_IN_BLOBS = 32 << 30
"""A growing conversation is stored as differences, and is far larger when each call is read."""
_SMALL_FILE = 1 << 20
_NAMES = (LABEL_FILE, *TRACE_FILES, chain.SIGNATURES_FILE, seed_and_salt.SEED_FILE)
_LINE = 256
_RECORDS_PER_STEP = 10


@contextlib.contextmanager
def _as_corrupt() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, OverflowError, RuntimeError):
        raise limits.corrupt("its zip archive is damaged, cut off or encrypted") from None


def recognises(start: bytes) -> bool:
    return start.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Returns a bundle's checked members by name, also if it was unpacked and zipped again."""
    labels = [name for name in archive.namelist() if name.rpartition("/")[2] == LABEL_FILE]
    if len(labels) != 1:
        raise limits.Unreadable(
            "is a zip archive, and not one bundle. Unpack it, and import a file from it."
        )
    prefix = labels[0].removesuffix(LABEL_FILE)
    found = {
        name: member
        for member in archive.infolist()
        if member.filename.startswith(prefix)
        and ((name := member.filename[len(prefix) :]) in _NAMES or OBJECT.fullmatch(name))
    }  # fmt: skip
    for name, member in found.items():
        is_plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        is_small = name in _NAMES and name not in (chain.CHAIN_FILE, chain.PACK_FILE)
        if (
            not is_plain
            or member.header_offset < 0
            or (is_small and member.file_size > _SMALL_FILE)
        ):
            raise limits.corrupt(f"its {name} is not as a bundle has it")
    return found


def _check_label(text: bytes) -> None:
    try:
        label = Label.model_validate_json(text)
    except ValidationError:
        raise limits.corrupt(f"its {LABEL_FILE} cannot be read") from None
    if label.min_reader > FORMAT:
        raise limits.Unreadable(
            f"was written by a newer Replay Runner: it needs bundle format {label.min_reader}, "
            f"and this version reads up to {FORMAT}. Upgrade replay-runner."
        )


def _extract(file: IO[bytes], folder: Path) -> None:
    with _as_corrupt(), zipfile.ZipFile(file) as archive:
        members = _members(archive)
        _check_label(archive.read(members.pop(LABEL_FILE)))
        if missing := [name for name in TRACE_FILES if name not in members]:
            raise limits.corrupt(f"it has no {missing[0]}")
        if sum(member.file_size for member in members.values()) > MOST_STORED:
            raise limits.past_limit(f"holds more than {MOST_STORED >> 20} MB")
        limits.check_steps(max(len(members), members[chain.CHAIN_FILE].file_size // _LINE))
        (folder / snapshot.FOLDER).mkdir()
        for name, member in members.items():
            with archive.open(member) as source, open(folder / name, "xb") as target:
                shutil.copyfileobj(source, target)  # it stops at the size that was checked


def _check_sizes(folder: Path) -> None:
    records = Pack(folder / chain.PACK_FILE).records.values()
    limits.check_steps(len(records) // _RECORDS_PER_STEP)
    if any(record.depth > MAX_DEPTH for record in records):
        raise limits.corrupt("its blobs build on each other more deeply than a trace's do")
    if any(record.size > limits.MOST_BYTES for record in records):
        raise limits.too_large()
    if sum(record.size for record in records) > MOST_IN_BLOBS:
        raise limits.past_limit(f"holds more than {MOST_IN_BLOBS >> 20} MB of bodies")
    left = MOST_IN_WORKSPACE
    for path in (folder / snapshot.FOLDER).iterdir():
        with contextlib.suppress(zstandard.ZstdError):  # verifying names it
            reader = zstandard.ZstdDecompressor().stream_reader(
                path.read_bytes(), read_across_frames=True
            )
            while piece := reader.read(_SMALL_FILE):
                if (left := left - len(piece)) < 0:
                    raise _workspace_too_large()


def _workspace_too_large() -> limits.Unreadable:
    return limits.past_limit(f"holds a workspace of more than {MOST_IN_WORKSPACE >> 20} MB")


def _header(folder: Path) -> Header:
    try:
        return Header.model_validate_json((folder / chain.HEADER_FILE).read_bytes())
    except ValidationError:
        raise limits.corrupt(f"its {chain.HEADER_FILE} cannot be read") from None


def _verified(folder: Path) -> Trace:
    try:
        trace = Trace(folder)
        limits.check_steps(trace.step_count)
        if any(item.size < 0 or item.offset < 0 for item in trace.snapshot):
            raise limits.corrupt("its list of files cannot be read")
        if sum(item.size for item in trace.snapshot) > MOST_IN_WORKSPACE:
            raise _workspace_too_large()
        trace.verify()
    except DamagedTrace as error:
        raise limits.corrupt(error.problem) from None
    trace.objects.keep_only(trace.snapshot)
    return trace


def _rename(trace: Trace, trace_id: str) -> None:
    """Gives a trace another id. The chain starts from the header, so every hash changes."""
    header = _header(trace.folder).model_copy(update={"id": trace_id})
    text = header.model_dump_json().encode() + b"\n"
    links = [chain.anchor(text)]
    for link in trace.links:
        links.append(links[-1].followed_by(link.kind, link.blob))
    (trace.folder / chain.HEADER_FILE).write_bytes(text)
    (trace.folder / chain.CHAIN_FILE).write_bytes(b"".join(link.line() for link in links[1:]))
    if trace.sealed:
        (trace.folder / chain.SEAL_FILE).write_bytes(links[-1].seal())


def _seal_seed(path: Path) -> None:
    if path.exists():
        if len(seed := path.read_bytes()) != seed_and_salt.SIZE:
            raise limits.corrupt("its seed is not as a bundle has it")
        path.write_bytes(seed_and_salt.sealed(seed, "seed").read())


def _present(store: Store, folder: Path, trace_id: str) -> Trace | None:
    """Returns the store's trace of this id if it is the same run. Either may have had more erased."""
    if not (Store.is_valid_id(trace_id) and store.folder(trace_id).is_dir()):
        return None
    with contextlib.suppress(InputError):
        ours = Trace(store.folder(trace_id))
        header, seal = (
            (folder / name).read_bytes() for name in (chain.HEADER_FILE, chain.SEAL_FILE)
        )
        theirs = chain.parse(header, (folder / chain.CHAIN_FILE).read_bytes(), seal)
        blobs = (
            [link.blob for link in each if link.kind != "erasure"] for each in (ours.links, theirs)
        )
        if next(blobs) == next(blobs):
            return ours
    return None


def unpack(file: IO[bytes], store: Store, trace_id: str | None) -> tuple[Trace, list[str]]:
    """Adds a bundle's trace to the store, and returns the trace with notes for the user."""
    notes = []
    store.prepare()
    with tempfile.TemporaryDirectory(prefix=".import-", dir=store.root) as scratch:
        folder = Path(scratch, "traces", ".unnamed")  # as deep as in a store, with no pool
        folder.mkdir(mode=0o700, parents=True)
        _extract(file, folder)
        _check_sizes(folder)
        own_id = _header(folder).id
        if not Store.is_valid_id(own_id):
            raise limits.corrupt("its trace's id is not one")
        folder = folder.rename(folder.with_name(own_id))
        trace = _verified(folder)
        if trace_id is not None and trace_id != own_id:
            _rename(trace, trace_id)
            with contextlib.suppress(FileNotFoundError):
                (folder / chain.SIGNATURES_FILE).unlink()
                notes.append(f"its signatures are dropped, since they are for the id {own_id}")
        if present := _present(store, folder, own_id if trace_id is None else trace_id):
            return present, ["the store had this trace already, and is unchanged"]
        _seal_seed(folder / seed_and_salt.SEED_FILE)
        arrival.note(folder, in_bundle=True)
        for path in filter(Path.is_file, folder.rglob("*")):
            with path.open("rb") as written:
                os.fsync(written.fileno())
        return Trace(store.adopt(folder, own_id if trace_id is None else trace_id)), notes
