"""`replay keygen` and `replay sign`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from replay_runner.base.errors import InputError
from replay_runner.cli.common import OutputFile, open_store, print_text, say
from replay_runner.views.text import count, safe

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    from replay_runner.trace.store import Store

key_option = click.option(
    "--key",
    "key_file",
    type=click.Path(path_type=Path),
    envvar="REPLAY_SIGNING_KEY_FILE",
    show_envvar=True,
    metavar="FILE",
    help="The private key to sign with.",
)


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
@click.option(
    "--report",
    type=OutputFile(path_type=Path, readable=False),
    metavar="FILE",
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


COMMANDS = (keygen, sign)
