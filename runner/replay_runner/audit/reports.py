"""A replay's report, signed together with all that its verdict depends on."""

import json
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from replay_runner.audit import signatures
from replay_runner.audit.keys import SignatureError, Statement, fingerprint, seal, unseal
from replay_runner.base.errors import DamagedTrace, InputError
from replay_runner.trace import arrival
from replay_runner.trace.reader import Trace
from replay_runner.trace.snapshot import code_digest
from replay_runner.trace.store import Store
from replay_runner.verdict.compare import compare
from replay_runner.views.documents import utc
from replay_runner.views.text import strict_json

REPORT = "replay-runner/report/1"


@dataclass(frozen=True)
class Checked:
    statement: Statement
    signer: str
    absent: list[str]
    """The traces that it names and this store lacks."""


def _named(trace: Trace) -> Statement:
    return {"id": trace.id, "entries": len(trace.links), "head": trace.head}


def recording_of(replayed: Trace, store: Store) -> Trace:
    """Refuses a trace that no report may vouch for."""
    if replayed.run.role != "replay":
        raise InputError(
            f"{replayed.id} is not a replay. Run `replay-run ID`, and sign the replay that it names."
        )
    if arrival.of(replayed.folder):
        raise InputError(
            f"replay {replayed.id} was imported, so nothing shows how it was confined. "
            "Replay its recording here, and sign that."
        )
    if not replayed.complete:
        raise InputError(f"replay {replayed.id} did not run to its end. Replay the trace again.")
    if replayed.run.parent not in store.ids():  # `open` would take it for another id's prefix
        raise InputError(
            f"replay {replayed.id} is of {replayed.run.parent}, which is no longer in the store. "
            "Restore that trace from a copy."
        )
    return store.open(replayed.run.parent)


def signed_report(recorded: Trace, replayed: Trace, key: Ed25519PrivateKey) -> dict[str, Any]:
    """Returns a signed report. The verdict is worked out here from the traces, not taken on trust."""
    run, report = replayed.run, compare(recorded, replayed)
    statement = {
        "type": REPORT,
        "signed": utc(time.time()),
        "verdict": report.verdict,
        "trace": _named(recorded),
        "replay": _named(replayed),
        "code": {
            "which": run.code,
            "digest": code_digest(item for item in replayed.snapshot if not item.is_outside),
            "git_commit": run.git_commit,
            "command": run.command,
            "packages": run.packages,
        },
        "image": {"name": run.image, "digest": run.image_digest},
        "sandbox": {
            "backend": run.backend,
            "network": "model calls" if run.variation and run.variation.live else "none",
            "limits": run.limits.model_dump(),
            "read_only": run.runtime,
            "warm": run.forked,
            "pinned_entropy": bool(run.entropy_scheme),
        },
        "variation": run.variation and run.variation.model_dump(),
        "match": run.rules.model_dump(exclude_defaults=True),
        "runner_version": run.runner_version,
        "report": report.model_dump(),
    }
    # Signed as a reader will find it: with lists for tuples, and text for NaN.
    return seal(json.loads(strict_json(statement)), key)


def check(text: bytes, store: Store, trusted: Collection[bytes]) -> Checked:
    signed = unseal(text)
    if signed.key not in trusted:
        raise SignatureError(f"it is signed only by another key ({fingerprint(signed.key)})")
    if signed.statement.get("type") != REPORT:
        raise SignatureError("it is signed, but is not a report that this version knows")
    absent, stored = [], store.ids()
    for named in (signed.statement["trace"], signed.statement["replay"]):
        if named["id"] not in stored:
            absent.append(named["id"])
            continue
        try:
            trace = store.open(named["id"])
            trace.verify()
            if (named["entries"], named["head"]) not in ((n.clock, n.hash) for n in trace.links):
                raise SignatureError("it is not the trace that the report was made from")
            signatures.signers(trace, trusted)
        except (DamagedTrace, SignatureError) as error:
            problem = error.problem if isinstance(error, DamagedTrace) else error
            raise SignatureError(f"its trace {named['id']} fails: {problem}") from None
    return Checked(signed.statement, fingerprint(signed.key), absent)
