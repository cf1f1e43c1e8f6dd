"""`replay erase`, `replay gc` and `replay hold`"""

import sys
import time
from pathlib import Path

import click

from replay_runner.base.errors import InputError
from replay_runner.base.locations import SAVED_FOLDER, find_root
from replay_runner.cli.common import (
    find_project,
    json_option,
    open_store,
    print_json,
    print_text,
    say,
)
from replay_runner.cli.signing import key_option
from replay_runner.views.text import count, safe

_reason_option = click.option("--reason", default="", metavar="TEXT", help="Why, for the log.")
_actor_option = click.option("--actor", metavar="NAME", help="Who. The default is your login name.")
_dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would go; change nothing.")


def _demand(reason: str) -> None:
    if not reason.strip():
        raise InputError('the log needs a reason. Give one, as in --reason "request 2291".')


def _listed(reasons: dict[str, str]) -> list[dict[str, str]]:
    return [{"id": name, "reason": reason} for name, reason in reasons.items()]


@click.command()
@click.argument("values", metavar="VALUE...", nargs=-1)
@_reason_option
@_actor_option
@key_option
@_dry_run_option
@json_option
def erase(
    values: tuple[str, ...],
    reason: str,
    actor: str | None,
    key_file: Path | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Take a person's name, address or number out of the whole store, for good.

    `-` reads values from stdin, one a line. Exits 1 if a trace may still hold one.
    """
    from replay_runner.audit import erase as erasing
    from replay_runner.audit import journal, keys
    from replay_runner.formats.saved import names
    from replay_runner.workflows.baselines import saving

    if not dry_run:
        _demand(reason)
    given = [value.strip() for value in values if value != "-"]
    if "-" in values:
        try:
            text = sys.stdin.buffer.read().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(
                "the values on standard input are not UTF-8. Save them as UTF-8."
            ) from None
        given += filter(None, map(str.strip, text.splitlines()))
    key = keys.load_private(key_file) if key_file else None
    request = erasing.Request(given, actor or journal.user(), reason, key, dry_run)
    root, store = find_root(), open_store()
    unreadable = names.load_all(root, store)
    done = erasing.erase(store, request)
    saved = saving.save_again(root, store, done.erased, dry_run=dry_run)
    done.files += saved
    if unreadable:
        done.left[f"{SAVED_FOLDER}/"] = f"a file cannot be searched: {unreadable[0]}"
    if saved:
        say(f"git's history of {SAVED_FOLDER}/ and other clones still hold what was committed")
    if as_json:
        print_json({"dry_run": dry_run, **vars(done), "left": _listed(done.left)})
    else:
        verb = "would erase" if dry_run else "erased"
        lines = [f"{verb} from {name}" for name in (*done.erased, *done.files)]
        lines += [f"left in {name}: {why}" for name, why in done.left.items()]
        print_text(safe("\n".join(lines) or "found nothing to erase"))
    if done.being_written:
        say(f"{count(len(done.being_written), 'running trace')} could be searched only up to now")
    if done.within_words:
        say(
            f"a value also stands inside longer words, which stay: {', '.join(done.within_words[:5])}"
        )
    sys.exit(1 if done.left else 0)


@click.command()
@_dry_run_option
@json_option
def gc(dry_run: bool, as_json: bool) -> None:
    """Remove the traces that have outlived [retention] in replay.toml."""
    from replay_runner.audit.retention import collect

    policy = find_project().config.retention
    if policy.days is None and policy.replay_days is None and not policy.policies:
        say("no policy is set, so all is kept. Set `days` under [retention] in replay.toml.")
    done = collect(open_store(), policy, time.time(), dry_run=dry_run)
    if as_json:
        traces = {"removed": _listed(done.removed), "kept": _listed(done.kept)}
        print_json({"dry_run": dry_run, **traces, "sweeps": done.sweeps})
        return
    verb = "would remove" if dry_run else "removed"
    lines = [f"{verb} {name}: {why}" for name, why in done.removed.items()]
    lines += [f"kept {name}: {why}" for name, why in done.kept.items()]
    totals = count(len(done.removed), "trace"), count(len(done.sweeps), "sweep report")
    print_text(safe("\n".join([*lines, f"{verb} {' and '.join(totals)}"])))


@click.command()
@click.argument("names", metavar="[TRACE_ID]...", nargs=-1)
@click.option("--release", is_flag=True, help="End the hold.")
@_reason_option
@_actor_option
def hold(names: tuple[str, ...], release: bool, reason: str, actor: str | None) -> None:
    """Keep traces from `gc` and `erase`. With no id, list those that are held."""
    from replay_runner.audit import journal, retention

    store = open_store()
    if not names:
        if release or reason:
            raise InputError("no trace is named. Give its id; `replay list` shows them.")
        if held := [name for name in store.ids() if retention.is_held(store, name)]:
            print_text(safe("\n".join(held)))
        else:
            say("no trace is held")
        return
    _demand(reason)
    ids = retention.set_hold(store, list(names), actor or journal.user(), reason, held=not release)
    print_text(safe(f"{'released' if release else 'holding'} {', '.join(ids)}"))


COMMANDS = (erase, gc, hold)
