"""Writes a bundle."""

import json
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

from replay_runner.importing.bundle import FORMAT, LABEL_FILE, Label
from replay_runner.trace import chain, snapshot
from replay_runner.trace.events import Erasure
from replay_runner.trace.pack import Lane, Pack
from replay_runner.trace.reader import Trace

SEED_NOTE = (
    "the entropy seed is left out, so the agent's random values will be new ones. Its uuids still "
    "bind; to pin the rest, export with --with-seed"
)


def _repack(trace: Trace, path: Path, *, with_seed: bool) -> list[chain.Link]:
    """The seed goes as any erased blob does: the chain gains a tombstone, and still verifies."""
    old, new, links = trace.blobs.pack, Pack(path, create=True), list(trace.links)
    seed = trace.run.seed
    withheld = {
        blob_id: ""
        for blob_id, record in old.records.items()
        if not with_seed and seed.size and record.digest == seed.digest
    }
    for blob_id, record in old.records.items():
        if blob_id not in withheld and blob_id not in trace.blobs.erased:
            new.add(old.read(record), record.lane, record.digest, record.salt)
    if withheld:
        reason = "the entropy seed was left out of a bundle"
        tombstone = Erasure(blobs=withheld, reason=reason, created=time.time())
        blob = new.add(json.dumps(tombstone.model_dump()).encode(), Lane.OTHER)
        links.append(links[-1].followed_by(tombstone.kind, blob))
    return links


def write(trace: Trace, path: Path, *, with_seed: bool) -> Iterator[str]:
    label = Label(replay_bundle=FORMAT, min_reader=FORMAT)
    with (
        tempfile.TemporaryDirectory(dir=path.parent) as scratch,
        zipfile.ZipFile(path, "w", strict_timestamps=False) as archive,
    ):
        links = _repack(trace, Path(scratch, chain.PACK_FILE), with_seed=with_seed)
        archive.writestr(LABEL_FILE, label.model_dump_json() + "\n")
        archive.write(trace.folder / chain.HEADER_FILE, chain.HEADER_FILE)
        lines = b"".join(link.line() for link in links)
        archive.writestr(chain.CHAIN_FILE, lines, zipfile.ZIP_DEFLATED)
        archive.writestr(chain.SEAL_FILE, links[-1].seal() if trace.sealed else chain.UNSEALED)
        archive.write(Path(scratch, chain.PACK_FILE), chain.PACK_FILE)
        for name in sorted({item.object for item in trace.snapshot} - {""}):
            archive.write(trace.folder / snapshot.FOLDER / name, f"{snapshot.FOLDER}/{name}")
        signatures = trace.folder / chain.SIGNATURES_FILE
        if signatures.exists() and links == trace.links:
            archive.write(signatures, signatures.name)
        elif signatures.exists():
            yield "its signatures are left out, since they cover the seed. --with-seed keeps them"
    if trace.run.seed.size and with_seed:
        yield "it holds the entropy seed, from which the keys that the agent made can be made again"
    elif trace.run.seed.size:
        yield SEED_NOTE
