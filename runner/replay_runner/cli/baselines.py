"""`replay accept`, `retire` and `save`"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import cache
from typing import TYPE_CHECKING

import click

from replay_runner.base.errors import InputError
from replay_runner.base.locations import SAVED_FOLDER, find_root
from replay_runner.cli.common import json_option, open_store, print_json, print_text, say
from replay_runner.views.text import count, one_line, safe

if TYPE_CHECKING:
    from replay_runner.trace.store import Store
    from replay_runner.workflows.baselines.accepting import Accepted


def _replay_meant(store: "Store", name: str, swept: Callable[[], dict[str, str]]) -> str:
    """Returns the id of the replay that a name means. A baseline stands for its last sweep's replay."""
    trace = store.open(name, replays=True)
    if trace.run.role != "replay":
        if replay_id := swept().get(trace.id):
            return replay_id
        raise InputError(
            f"{trace.id} is a baseline, not a replay, and the last sweep has no replay of it that "
            f"differs. Run `replay-run {trace.id} --code current`, and accept the replay that it names."
        )
    variation = trace.run.variation
    # `faults` leaves forks that nobody has read, and one would take the baseline's place unseen.
    if name == "last" and variation and variation.factor not in ("", "code"):
        raise InputError(
            f"the newest replay, {trace.id}, is a fork at step {variation.at} "
            f"({one_line(variation.description)}). To accept your code's change, run "
            f"`replay-run {trace.run.parent} --code current` first. To accept the fork, give its id."
        )
    return trace.id


def _lines(done: "Accepted") -> Iterator[str]:
    yield from (f"{each.id} is the new baseline, in place of {each.parent}." for each in done.made)
    if causes := dict.fromkeys(cause for each in done.made for cause in each.causes):
        yield f"Accepted: {one_line('; '.join(causes), 300)}."
    if borrowed := sum(len(each.borrowed_steps) for each in done.made):
        steps = ", ".join(map(str, done.made[0].borrowed_steps))
        is_stale = any(each.has_stale_answers for each in done.made)
        where = "They have" if done.made[1:] else "It has"
        yield (
            f"{where} {count(borrowed, 'answer')} recorded for a different request"
            + ("" if done.made[1:] else f" (step {one_line(steps, 60)})")
            + "."
            + " `replay sweep --live model` gets the model's real ones." * is_stale
        )
    if files := sum(bool(each.file) for each in done.made):
        yield f"Wrote {count(files, 'baseline')} in {SAVED_FOLDER}/ again. Commit the changes."
    if done.edited:
        edited = one_line(", ".join(sorted(done.edited)), 200)
        yield f"Edited since that replay: {edited}. `replay accept --undo` takes this back."
    yield from (f"Left {name}: {one_line(why, 300)}." for name, why in done.left.items())
    if not (done.made or done.left):
        yield "The last sweep found nothing to accept."


def _undo(store: "Store", names: Sequence[str], as_json: bool) -> None:
    from replay_runner.workflows.baselines import accepting

    restored = accepting.undo(find_root(), store, [store.resolve(name) for name in names])
    if as_json:
        print_json({"restored": [asdict(each) for each in restored]})
    else:
        lines = (
            f"{each.id} is the baseline again, in place of {each.parent}." for each in restored
        )
        print_text("\n".join(lines))


@click.command()
@click.argument("names", nargs=-1, metavar="[REPLAY_ID]...")
@click.option(
    "--all", "takes_all", is_flag=True, help="Take the last sweep's replays that behave as before."
)
@click.option("--force", is_flag=True, help="Take a named replay even if it fails in a new way.")
@click.option(
    "--undo", is_flag=True, help="Take back the last accept, or that of the baselines named."
)
@click.option("--id", "trace_id", metavar="ID", help="The new baseline's id, in place of NAME.2.")
@json_option
def accept(
    names: tuple[str, ...],
    takes_all: bool,
    force: bool,
    undo: bool,
    trace_id: str | None,
    as_json: bool,
) -> None:
    """Make reviewed replays the new baselines.

    The originals stay as they are. A baseline's id stands for its replay in the last sweep, and
    `last` for the newest replay. A fork that varies more than the code must be named by its id.
    """
    from replay_runner.workflows.baselines import accepting
    from replay_runner.workflows.sweep import history

    if (takes_all and (names or undo)) or not (names or takes_all or undo):
        raise click.UsageError("Give the ids of replays, or else --all or --undo.")
    if trace_id is not None and (undo or len(names) != 1):
        raise click.UsageError("--id names one new baseline. Give it with one replay.")
    root, store = find_root(), open_store()
    if undo:
        _undo(store, names, as_json)
        return
    if takes_all:
        same, left = history.sorted_for_accepting(store)
        done = accepting.accept_those_that_can_be(root, store, same)
        done.left |= left
    else:
        swept = cache(lambda: history.replays_in_last(store))
        replays = [_replay_meant(store, name, swept) for name in names]
        done = accepting.accept(root, store, replays, trace_id=trace_id, force=force)
    if not as_json:
        print_text(safe("\n".join(_lines(done))))
        return
    made = [asdict(each) for each in done.made]
    others = [{"id": name, "reason": why} for name, why in done.left.items()]
    print_json((made[0] if len(names) == 1 else {}) | {"accepted": made, "left": others})


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="ID...")
@click.option("--undo", is_flag=True, help="Put retired baselines back.")
@json_option
def retire(names: tuple[str, ...], undo: bool, as_json: bool) -> None:
    """Take baselines out of sweeps.

    They stay in the store. The files of a saved one are removed.
    """
    from replay_runner.workflows.baselines import retiring

    store, change = open_store(), retiring.restore if undo else retiring.retire
    changed = change(find_root(), store, [store.resolve(name) for name in names])
    if as_json:
        print_json({"restored" if undo else "retired": list(changed)})
        return
    state, files = ("a baseline again", "written") if undo else ("retired", "removed")
    for name, has_files in changed.items():
        print_text(
            f"{name} is {state}." + f" Its files in {SAVED_FOLDER}/ are {files}." * has_files
        )


@click.command()
@click.argument("names", nargs=-1, metavar="[TRACE_ID]...")
@click.option("--all", "takes_all", is_flag=True, help="Save every baseline.")
@click.option("--name", metavar="NAME", help="Save one trace under this name, in place of its own.")
@click.option(
    "--with-seed", is_flag=True, help="Let clones without the key draw the same random values."
)
@json_option
def save(
    names: tuple[str, ...], takes_all: bool, name: str | None, with_seed: bool, as_json: bool
) -> None:
    """Write baselines as text into the project's replays/, to commit.

    Any clone then sweeps them with no import, and `replay accept` writes them again.
    """
    from replay_runner.workflows.baselines import saving

    if bool(names) == takes_all:
        raise click.UsageError("Give the ids of baselines, or else --all.")
    if name is not None and len(names) != 1:
        raise click.UsageError("--name is for one baseline. Give it with one id.")
    done = saving.save(find_root(), open_store(), names, name=name, with_seed=with_seed)
    if as_json:
        print_json({"saved": [{"id": key, "file": path} for key, path in done.files.items()]})
    else:
        print_text("\n".join(f"saved {key} as {path}" for key, path in done.files.items()))
    say(
        "the files hold the runs' prompts, answers, variables and outside files, with credentials "
        f"redacted. Read them, then commit all of {SAVED_FOLDER}/"
    )
    if with_seed:
        say("they hold the entropy seed, from which the keys that the agent made can be made again")
    if done.left_out:
        named = one_line(", ".join(sorted(done.left_out)), 300)
        say(f"a clone also needs these files, which git ignores and so are not saved: {named}")


COMMANDS = (accept, retire, save)
