"""Writes a bundle."""

import json
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

from replay_runner.base.errors import InputError
from replay_runner.formats.importing.bundle import FORMAT, LABEL_FILE, Label
from replay_runner.trace import chain, sealing, seed_and_salt, snapshot
from replay_runner.trace.events import Erasure
from replay_runner.trace.pack import Lane, Pack
from replay_runner.trace.reader import Trace

SEED_NOTE = (
    "the entropy seed is left out, so the agent's random values will be new ones. Its uuids still "
    "bind; to pin the rest, export with --with-seed"
)
_GIT_NOTE = (
    "the sealed copies of git objects are left out, so a replay needs a clone that has the "
    "recorded commit; to include them, export with --with-git-objects"
)


def _repack(
    trace: Trace, path: Path, stand_ins: dict[bytes, bytes], reason: str
) -> list[chain.Link]:
    """Copies the blobs to a new pack. Those in `stand_ins`, by digest, are replaced as in an erasure."""
    old, new, links = trace.blobs.pack, Pack(path, create=True), list(trace.links)
    withheld = {}
    for blob_id, record in old.records.items():
        if record.digest in stand_ins:
            data = stand_ins[record.digest]
            withheld[blob_id] = new.add(data, Lane.OTHER) if data else ""
        elif blob_id not in trace.blobs.erased:
            new.add(old.read(record), record.lane, record.digest, record.salt)
    if withheld:
        tombstone = Erasure(blobs=withheld, reason=reason, created=time.time())
        blob = new.add(json.dumps(tombstone.model_dump()).encode(), Lane.OTHER)
        links.append(links[-1].followed_by(tombstone.kind, blob))
    return links


def write(
    trace: Trace, path: Path, *, with_seed: bool, with_git_objects: bool = False
) -> Iterator[str]:
    run, withheld = trace.run, {}
    stand_ins: dict[bytes, bytes] = {}
    sealed = [each.sealed.digest for each in run.repositories if each.sealed.size]
    if sealed and not with_git_objects:
        withheld["the sealed git pack"] = "--with-git-objects"
        stand_ins |= dict.fromkeys(sealed, b"")
    seed = seed_and_salt.seed_of(trace)
    if with_seed and seed.why_not:
        raise InputError(
            f"the seed of trace {trace.id} is sealed, and {seed.why_not}. "
            f"Set {sealing.VARIABLE} to the key that it was recorded with, or leave out --with-seed."
        )
    if run.seed.size and not with_seed:
        withheld["the entropy seed"] = "--with-seed"
        stand_ins[run.seed.digest] = b""
    if run.secret_salt.size and not sealing.is_sealed(salt := run.secret_salt.read()):
        withheld["the unsealed salt"] = ""
        stand_ins[run.secret_salt.digest] = seed_and_salt.sealed(salt, "salt").read()
    label = Label(replay_bundle=FORMAT, min_reader=FORMAT)
    with (
        tempfile.TemporaryDirectory(dir=path.parent) as scratch,
        zipfile.ZipFile(path, "w", strict_timestamps=False) as archive,
    ):
        what = " and ".join(withheld)
        reason = f"{what} {'were' if len(withheld) > 1 else 'was'} left out of a bundle"
        links = _repack(trace, Path(scratch, chain.PACK_FILE), stand_ins, reason)
        archive.writestr(LABEL_FILE, label.model_dump_json() + "\n")
        archive.write(trace.folder / chain.HEADER_FILE, chain.HEADER_FILE)
        lines = b"".join(link.line() for link in links)
        archive.writestr(chain.CHAIN_FILE, lines, zipfile.ZIP_DEFLATED)
        archive.writestr(chain.SEAL_FILE, links[-1].seal() if trace.sealed else chain.UNSEALED)
        archive.write(Path(scratch, chain.PACK_FILE), chain.PACK_FILE)
        for name in sorted({item.object for item in trace.snapshot} - {""}):
            archive.write(trace.folder / snapshot.FOLDER / name, f"{snapshot.FOLDER}/{name}")
        if with_seed and seed.value:
            archive.writestr(seed_and_salt.SEED_FILE, seed.value)
        signatures = trace.folder / chain.SIGNATURES_FILE
        if signatures.exists() and links == trace.links:
            archive.write(signatures, signatures.name)
        elif signatures.exists():
            remedy = f". {' with '.join(withheld.values())} keeps them"
            is_possible = all(withheld.values())
            yield f"its signatures are left out, since they cover {what}{remedy * is_possible}"
    if sealed and with_git_objects:
        yield "it holds git objects that are not redacted. They open with this machine's key"
    elif sealed:
        yield _GIT_NOTE
    if seed.value and with_seed:
        yield "it holds the entropy seed, from which the keys that the agent made can be made again"
    elif run.seed.size:
        yield SEED_NOTE
