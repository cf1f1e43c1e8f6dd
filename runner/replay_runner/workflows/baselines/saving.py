"""Writes baselines into the project's `replays/`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from replay_runner.base.errors import InputError
from replay_runner.engine import trust
from replay_runner.engine.code import ignored_in_use
from replay_runner.engine.foreign import why_only_viewed
from replay_runner.formats.saved.folder import SavedFolder
from replay_runner.trace import lineage
from replay_runner.trace.events import FileChange
from replay_runner.trace.index import Summary
from replay_runner.trace.lineage import Lineage
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction.dotenv import is_dotenv
from replay_runner.trace.store import Store
from replay_runner.workflows.baselines import loading


@dataclass
class Saved:
    files: dict[str, str] = field(default_factory=dict)
    """For each trace, its text's path in the project."""
    left_out: set[str] = field(default_factory=set)
    """The ignored files that the runs read, and that a clone will lack."""


def _check(trace: Trace) -> None:
    trust.require(trace)  # every clone would run it unasked
    if trace.run.role == "replay":
        raise InputError(
            f"{trace.id} is a replay. Save its baseline, {trace.run.parent}, or make it one first "
            f"with `replay accept {trace.id}`."
        )
    if reason := why_only_viewed(trace) or ("" if trace.complete else "it is incomplete"):
        raise InputError(f"no replay of {trace.id} can pass, since {reason}. Record it again.")


def _ignored_inputs(trace: Trace) -> set[str]:
    used = set() if "code" in trace.run.lacks else set(ignored_in_use(trace) or ())
    used &= {item.path for item in trace.snapshot if item.type == "file"}
    return {p for p in used - {c.path for c in trace.of_type(FileChange)} if not is_dotenv(p)}


def _meant(known: Lineage, summary: Summary) -> Summary:
    """Returns the baseline that has succeeded a trace, or else the trace."""
    latest = known.latest(summary) if known.standing(summary) == "superseded" else None
    is_successor = latest and latest.role != "replay" and latest.created > summary.created
    return latest if latest and is_successor else summary


def save(
    root: Path, store: Store, names: Sequence[str], *, name: str | None, with_seed: bool
) -> Saved:
    """Saves these traces, each under its own name or under `name`. With none, it saves all baselines."""
    if name is not None and not Store.is_valid_id(name):
        raise InputError(
            f"{name!r} cannot be a name. Use up to 128 letters, digits, dots, dashes and underscores."
        )
    done = Saved()
    # A file that cannot be read is mended by saving over it.
    with loading.changing(root, store) as (_, folder, known):
        chosen = [_meant(known, known.find(store.resolve(n))) for n in names] or known.baselines()
        if not chosen:
            raise InputError(f"no baseline is in {store.root}. Record one with `replay record`.")
        for summary in chosen:
            _check(store.open(summary.id))
            if name and known.is_saved(summary) and known.name_of(summary) != name:
                raise InputError(
                    f"{summary.id} is saved as {known.name_of(summary)}. To rename it, rename its files."
                )
        for summary in chosen:
            trace = store.open(summary.id)
            path = folder.save(trace, name or known.name_of(summary), with_seed=with_seed)
            done.files[trace.id] = str(path.relative_to(root))
            done.left_out |= _ignored_inputs(trace)
    return done


def save_again(root: Path, store: Store, trace_ids: Collection[str], *, dry_run: bool) -> list[str]:
    """Writes anew the files of those of these traces that are saved, and returns their paths."""
    names = [
        n for n, key in lineage.marks_of(store).saved.items() if lineage.id_in(key) in trace_ids
    ]
    if not names:
        return []
    with lineage.changing(store) as marks:
        folder = SavedFolder(root, store, marks)
        for name in () if dry_run else names:
            folder.save(store.open(lineage.id_in(marks.saved[name])), name)
        return [str(folder.path(name).relative_to(root)) for name in names]
