"""Signatures over a trace's chain.

Invariants:
- A signature names one link, and so every entry and blob up to it.
- Only tombstones may follow the signed link. A tombstone can put anything in a blob's place, so each
  needs a signature of its own. That one vouches for the tombstone alone: erasing from a forged
  trace does not make it a signed one.
"""

import json
import time
from collections.abc import Collection
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from replay_runner.audit import custody
from replay_runner.audit.keys import SignatureError, Signed, fingerprint, seal, unseal
from replay_runner.base.errors import InputError
from replay_runner.trace.chain import SIGNATURES_FILE, Link
from replay_runner.trace.reader import Trace
from replay_runner.views.documents import utc

TRACE, ERASURE = "replay-runner/trace/1", "replay-runner/erasure/1"


def _stored(folder: Path) -> bytes:
    try:
        return (folder / SIGNATURES_FILE).read_bytes()
    except FileNotFoundError:
        return b""


def is_signed(folder: Path) -> bool:
    return bool(_stored(folder))


def add(folder: Path, kind: str, link: Link, key: Ed25519PrivateKey) -> None:
    statement = {"type": kind, "id": folder.name, "entries": link.clock, "head": link.hash,
                 "signed": utc(time.time())}  # fmt: skip
    lines = [*_stored(folder).splitlines(), json.dumps(seal(statement, key)).encode(), b""]
    custody.replace_file(folder / SIGNATURES_FILE, b"\n".join(lines))


def _fitting(trace: Trace) -> list[Signed]:
    found = [unseal(line) for line in _stored(trace.folder).splitlines()]
    heads = [(trace.id, link.clock, link.hash) for link in trace.links]
    for signed in found:
        named = tuple(map(signed.statement.get, ("id", "entries", "head")))
        if named not in heads or not isinstance(named[1], int):
            raise SignatureError(
                "its chain is not the one that was signed: it was rewritten or cut"
            )
    if found and not trace.sealed:
        raise SignatureError("it was signed, and later marked as open")
    return found


def signers(trace: Trace, trusted: Collection[bytes] = ()) -> list[str]:
    """The keys that vouch for all of a verified trace. With `trusted`, only those count."""
    found = _fitting(trace)
    if not (found or trusted):
        return []
    counted = [signed for signed in found if not trusted or signed.key in trusted]
    whole = [signed for signed in counted if signed.statement.get("type") == TRACE]
    if not whole:
        others = ", ".join(sorted({fingerprint(s.key) for s in found if s not in counted}))
        raise SignatureError(
            f"it is signed only by another key ({others})" if others else "it is not signed"
        )
    last = max(signed.statement["entries"] for signed in whole)
    erasures = {s.statement["entries"] for s in counted if s.statement.get("type") == ERASURE}
    for link in trace.links[last:]:
        if link.kind != "erasure":
            raise SignatureError(f"entry {link.clock} was added after it was signed")
        if link.clock not in erasures:
            by = " by a key that was given" if trusted else ""
            raise SignatureError(f"the erasure at entry {link.clock} is not signed{by}")
    # A key that signed only an earlier state does not vouch for entries that others added.
    steps = max(link.clock for link in trace.links if link.kind != "erasure")
    return sorted({fingerprint(s.key) for s in whole if s.statement["entries"] >= steps})


def sign(trace: Trace, key: Ed25519PrivateKey) -> bool:
    """Returns False if this key had signed it already."""
    if not trace.sealed:
        raise InputError(f"trace {trace.id} is open or was never closed, so it cannot be signed.")
    trace.verify()
    try:
        earlier = signers(trace)
    except SignatureError as error:
        raise InputError(
            f"trace {trace.id} fails its earlier signature: {error}. Restore it from a copy."
        ) from None
    if is_new := fingerprint(key.public_key().public_bytes_raw()) not in earlier:
        add(trace.folder, TRACE, trace.links[-1], key)
    return is_new
