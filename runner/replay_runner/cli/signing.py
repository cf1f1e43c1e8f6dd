"""`replay keygen`, `sign` and `verify`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from replay_runner.base.errors import DamagedTrace, InputError
from replay_runner.cli.common import (
    OutputFile,
    file_option,
    json_option,
    open_store,
    print_json,
    print_text,
    say,
)
from replay_runner.trace.unbegun import is_unbegun
from replay_runner.views.text import count, safe

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    from replay_runner.trace.store import Store


key_option = file_option(
    "--key",
    "key_file",
    envvar="REPLAY_SIGNING_KEY_FILE",
    show_envvar=True,
    help="The private key to sign with.",
)
type _Result = tuple[dict[str, Any], str]
"""As JSON, and as a line of text."""


def _warn_if_agents_see(path: Path) -> None:
    from replay_runner.base.locations import find_root

    if path.resolve().is_relative_to(root := find_root().resolve()):
        say(f"a recorded agent can read all of {root}. Keep {path} outside it.")


@click.command()
@click.argument("path", metavar="FILE", type=OutputFile(path_type=Path))
def keygen(path: Path) -> None:
    """Make an Ed25519 key in FILE, and its public key in FILE.pub."""
    from replay_runner.audit import keys

    made = keys.generate(path)
    print_text(safe(f"wrote {path} and {keys.public_path(path)}; the key's fingerprint is {made}"))
    _warn_if_agents_see(path)


def _sign_traces(store: "Store", names: tuple[str, ...], key: "Ed25519PrivateKey") -> bool:
    from replay_runner.audit import custody, signatures

    ids = [store.resolve(name) for name in names]
    ids = ids or [name for name in store.ids() if not custody.is_being_written(store.folder(name))]
    if not ids:
        raise InputError(f"no finished traces in {store.root}. Record one, or set REPLAY_STORE.")
    outcomes = []
    for name in ids:
        try:
            outcomes.append(signatures.sign(store.open(name), key))
        except InputError as error:
            if len(names) == 1:
                raise
            say(str(error))
    print_text(f"signed {count(sum(outcomes), 'trace')}; {outcomes.count(False)} signed before")
    return len(outcomes) == len(ids)


def _sign_report(store: "Store", name: str, key: "Ed25519PrivateKey", output: Path) -> None:
    import json

    from replay_runner.audit import reports, signatures
    from replay_runner.formats.exporting.output import staged

    replayed = store.open(name, replays=True)
    recorded = reports.recording_of(replayed, store)
    with staged(output, store.root) as path:
        for trace in (recorded, replayed):
            signatures.sign(trace, key)
        document = reports.signed_report(recorded, replayed, key)
        path.write_text(json.dumps(document, indent=2) + "\n")
    verdict = document["statement"]["verdict"]
    print_text(safe(f"wrote {output}: replay {replayed.id} of {recorded.id}, {verdict}"))


@click.command()
@click.argument("names", metavar="[ID]...", nargs=-1)
@key_option
@file_option(
    "--report",
    type=OutputFile(path_type=Path, readable=False),
    help="Also write the signed report of the replay ID. Here, `last` is the newest replay.",
)
def sign(names: tuple[str, ...], key_file: Path | None, report: Path | None) -> None:
    """Sign some traces, or all, or a replay's report. Exits 1 if one of several is refused."""
    from replay_runner.audit import custody, keys

    if not key_file:
        raise InputError(
            "no key to sign with. Make one with `replay keygen FILE`, and give --key FILE."
        )
    if report and len(names) != 1:
        raise InputError("a report is of one replay. Give its id, or `last`.")
    key, store = keys.load_private(key_file), open_store()
    _warn_if_agents_see(key_file)
    with custody.exclusive(store):
        if report:
            _sign_report(store, names[0], key, report)
        elif not _sign_traces(store, names, key):
            sys.exit(1)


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
@file_option(
    "--key",
    "key_files",
    multiple=True,
    help="Demand a signature by this public key. May be repeated.",
)
@file_option(
    "--report",
    type=click.Path(path_type=Path, exists=True, dir_okay=False),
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


COMMANDS = (keygen, sign, verify)
