"""`replay verify`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from replay_runner.base.errors import DamagedTrace, InputError
from replay_runner.cli.common import json_option, open_store, print_json, print_text
from replay_runner.trace.unbegun import is_unbegun
from replay_runner.views.text import count, safe

if TYPE_CHECKING:
    from replay_runner.trace.store import Store

type _Result = tuple[dict[str, Any], str]
"""As JSON, and as a line of text."""


def _trace(store: "Store", name: str, trusted: list[bytes]) -> _Result:
    from replay_runner.audit import signatures
    from replay_runner.audit.keys import SignatureError

    trace = store.open(name)
    trace.verify()
    try:
        signers = signatures.signers(trace, trusted)
    except SignatureError as error:
        problem = f"trace {name} fails: {error}"
        return {"id": name, "intact": False, "problem": problem}, problem
    state = "intact" if trace.complete else "intact, but incomplete"
    line = f"{name}: {state}; {count(trace.step_count, 'step')}, head {trace.head}"
    if signers:
        line += f"; signed by {', '.join(signers)}" + (
            "" if trusted else " (give --key to trust it)"
        )
    fields = {"id": name, "intact": True, "complete": trace.complete, "head": trace.head}
    return fields | {"signed_by": signers, "trusted": bool(trusted)}, line


def _traces(store: "Store", trace_id: str | None, trusted: list[bytes]) -> list[_Result]:
    results = []
    for name in store.ids() if trace_id is None else [store.resolve(trace_id)]:
        try:
            results.append(_trace(store, name, trusted))
        except InputError as error:
            if trace_id is not None and not isinstance(error, DamagedTrace):
                raise
            # Or else `replay gc` has just removed it, or its recorder is only starting.
            if store.folder(name).exists() and not is_unbegun(store.folder(name)):
                results.append(({"id": name, "intact": False, "problem": str(error)}, str(error)))
    if trusted and not results:
        raise InputError(f"no traces in {store.root}, so nothing is proved. Check REPLAY_STORE.")
    return results


def _report(store: "Store", path: Path, trusted: list[bytes]) -> _Result:
    from replay_runner.audit import reports
    from replay_runner.audit.keys import SignatureError

    if not trusted:
        raise InputError("anyone can sign a report. Give the signer's public key with --key.")
    try:
        checked = reports.check(path.read_bytes(), store, trusted)
    except SignatureError as error:
        problem = f"report {path} fails: {error}"
        return {"intact": False, "problem": problem}, problem
    said = checked.statement
    line = (
        f"{path}: intact; signed by {checked.signer}. Replay {said['replay']['id']} of "
        f"{said['trace']['id']}: {said['verdict']}, with code {said['code']['digest']}"
    )
    if checked.absent:
        line += f". Not in this store, and so not checked: {', '.join(checked.absent)}"
    bound = {
        name: said[name] for name in ("verdict", "trace", "replay", "code", "image", "sandbox")
    }
    return {"intact": True, "signed_by": [checked.signer], "absent": checked.absent, **bound}, line


@click.command()
@click.argument("trace_id", metavar="[ID]", required=False)
@click.option(
    "--key",
    "key_files",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Demand a signature by this public key. May be repeated.",
)
@click.option(
    "--report",
    type=click.Path(path_type=Path, exists=True, dir_okay=False),
    metavar="FILE",
    help="Check this signed report, and its traces where the store has them.",
)
@json_option
def verify(
    trace_id: str | None, key_files: tuple[Path, ...], report: Path | None, as_json: bool
) -> None:
    """Check a trace, or all, against its hash chain and signatures. Exits 1 if one fails."""
    from replay_runner.audit.keys import load_public

    if report and trace_id:
        raise InputError("a report names its own traces. Give either ID or --report.")
    store, trusted = open_store(), [load_public(path) for path in key_files]
    results = [_report(store, report, trusted)] if report else _traces(store, trace_id, trusted)
    documents = [document for document, _ in results]
    if as_json:
        print_json({"report": documents[0]} if report else {"traces": documents})
    else:
        print_text(safe("\n".join(line for _, line in results) or f"no traces in {store.root}"))
    sys.exit(0 if all(document["intact"] for document in documents) else 1)


COMMANDS = (verify,)
