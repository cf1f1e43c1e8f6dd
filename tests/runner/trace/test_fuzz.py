"""Damage that keeps the checksums right, so that it reaches the code behind them."""

import contextlib
import hashlib
import random
import zlib

import pytest
import zstandard

from replay_runner.base import limits
from replay_runner.base.errors import InputError
from replay_runner.trace import chain, pack
from replay_runner.trace.snapshot import Item, Objects, SnapshotError, parse_manifest
from replay_runner.trace.store import Store
from tests.support.fuzz import SCALE, mangled
from tests.support.stored import write_trace

NUMBERS = 0, 1, 2, 3, 100, 2**31, 2**32 - 1


def record(fields, stored):
    head = pack._HEAD.pack(*fields, len(stored))
    return head + pack._CRC.pack(zlib.crc32(stored, zlib.crc32(head))) + stored


def test_a_pack_gives_the_right_bytes_or_none(tmp_path):
    chance, contents = (
        random.Random(1),
        [b"start " * 50 + b"%d" % n * 99 + b" end" * 50 for n in range(5)],
    )
    sound = pack.Pack(tmp_path / "sound", create=True)
    ids = [sound.add(data, pack.Lane.REQUEST) for data in contents]
    raw, refused = (tmp_path / "sound").read_bytes(), 0
    for _ in range(500 * SCALE):
        victim = sound.records[chance.choice(ids)]
        start = victim.offset + pack._HEAD.size + pack._CRC.size
        fields, stored = (
            list(pack._HEAD.unpack_from(raw, victim.offset))[:-1],
            raw[start:][: victim.stored_size],
        )
        if chance.random() < 0.7:
            fields[chance.randrange(3, 8)] = chance.choice(NUMBERS)
        else:
            stored = mangled(stored, chance)
        rest = raw[start + victim.stored_size :]
        (tmp_path / "pack").write_bytes(raw[: victim.offset] + record(fields, stored) + rest)
        try:
            (opened := pack.Pack(tmp_path / "pack")).check()
        except pack.PackError:
            refused += 1
        else:
            read = [opened.read(each) for each in opened.records.values()]
            assert read == (contents[: len(read)] if opened.torn else contents)
    assert refused > 100


def test_a_blob_that_claims_a_terabyte(tmp_path):
    frame = b"\x28\xb5\x2f\xfd\xc0\x00" + (1 << 40).to_bytes(8, "little") + b"\x01\x00\x00"
    assert zstandard.frame_content_size(frame) == 1 << 40
    (tmp_path / "pack").write_bytes(record((bytes(16), bytes(32), 0, 0, 0, 0, 0, 1 << 40), frame))
    with pytest.raises(pack.PackError, match="wrong size"):
        pack.Pack(tmp_path / "pack").check()


def test_a_changed_chain_is_refused(tmp_path):
    folder, chance = write_trace(Store(tmp_path)).folder, random.Random(2)
    sound = [(folder / name).read_bytes() for name in ("header.json", "events.jsonl", "seal.json")]
    for _ in range(500 * SCALE):
        parts, which = list(sound), chance.randrange(3)
        parts[which] = mangled(parts[which], chance)
        if parts != sound:
            with pytest.raises(chain.ChainError):
                chain.parse(*parts)


def test_a_damaged_entry_in_a_sound_chain(tmp_path):
    store, chance, opened = Store(tmp_path), random.Random(3), 0
    sound = store.open(write_trace(store).id)
    for number in range(150 * SCALE):
        writer, victim = (
            write_trace(store, f"t{number}", events=[], close=False),
            chance.choice(sound.links),
        )
        for blob in sound.blobs.pack.records.values():
            writer._blobs.pack.add(sound.blobs.pack.read(blob), blob.lane, salt=blob.salt)
        data = mangled(sound.blobs.body(victim.blob).read(), chance)
        kind = chance.choice([victim.kind] * 3 + ["erasure", "fact"])
        link = writer._links[-1].followed_by(kind, writer._blobs.pack.add(data, 0))
        writer._chain.write(link.line())
        with contextlib.suppress(InputError):
            store.open(writer.id).verify()
            opened += 1
    assert 0 < opened < 100 * SCALE


def test_a_snapshot_cannot_unpack_past_the_limit_or_name_an_outside_file(tmp_path, monkeypatch):
    (folder := tmp_path / "traces/run").mkdir(parents=True)
    objects = Objects(folder)
    [item] = parse_manifest(objects.save([(Item(path="a", type="file"), bytes(5000))]))
    assert item.object == hashlib.sha256(bytes(5000)).hexdigest()
    monkeypatch.setattr(limits, "SNAPSHOT_BYTES", 4000)
    with pytest.raises(SnapshotError, match="add up"):
        list(objects.contents([item, item]))
    monkeypatch.setattr(limits, "SNAPSHOT_BYTES", 1000)
    with pytest.raises(SnapshotError, match="unpacks to more"):
        list(objects.contents([item]))
    with pytest.raises(SnapshotError, match="outside"):
        objects.share(objects, [item._replace(object="../../../secret")])
