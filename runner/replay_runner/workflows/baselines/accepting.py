"""Makes replays the new baselines, and takes that back."""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from replay_runner.base.errors import InputError
from replay_runner.calls.providers.responses_socket import may_call_a_model
from replay_runner.engine import accept as engine
from replay_runner.trace import lineage
from replay_runner.trace.events import FileChange, Http
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store
from replay_runner.verdict.compare import compare
from replay_runner.verdict.report import Report
from replay_runner.views.text import one_line
from replay_runner.workflows.baselines import loading

_MOST_UNDONE = 20


@dataclass(frozen=True)
class Replacement:
    """One baseline in the place of another."""

    id: str
    parent: str
    """The one that it replaces."""
    name: str
    file: str = ""
    """The saved baseline that was written again."""
    causes: tuple[str, ...] = ()
    borrowed_steps: tuple[int, ...] = ()
    has_stale_answers: bool = False
    """Whether any of those is a model call."""


@dataclass
class Accepted:
    made: list[Replacement] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)
    """For each baseline that stays, why."""
    edited: set[str] = field(default_factory=set)
    """The project's files that have been edited since a replay that was accepted."""


class _Refused(InputError):
    def __init__(self, replayed: Trace, why: str, remedy: str) -> None:
        super().__init__(f"replay {replayed.id} cannot be a baseline: {why}. {remedy}.")
        self.why = why


def _edited_since(root: Path, replayed: Trace) -> Iterator[str]:
    """Yields the files that have another content now. Empty ones may be a sweep's own output."""
    written = {change.path for change in replayed.of_type(FileChange)}
    for item in replayed.snapshot if replayed.run.code == "current" else ():
        if item.type == "file" and item.size and not (item.is_outside or item.redacted):
            with contextlib.suppress(OSError):
                path = root / item.path
                is_touched = (
                    item.path not in written and path.stat().st_mtime_ns != item.modified_ns
                )
                if is_touched and hashlib.sha256(path.read_bytes()).hexdigest() != item.digest:
                    yield item.path


def _with_edited(root: Path, store: Store, done: Accepted) -> Accepted:
    for made in done.made[:1]:  # the replays of one sweep had the same files
        done.edited.update(_edited_since(root, store.open(made.id)))
    return done


class _Acceptance:
    def __init__(
        self, root: Path, store: Store, baselines: loading.Baselines, *, force: bool
    ) -> None:
        self._root, self._store, self._force = root, store, force
        self._marks, self._folder, self._lineage = baselines
        self._summaries = {summary.id: summary for summary in self._lineage.summaries}
        self._taken: set[str] = set()
        self._keys: list[str] = []

    def checked(self, replayed: Trace, *, needs_baseline: bool) -> Report:
        """Returns the replay's report, or refuses the replay."""
        original = self._store.open(replayed.run.parent)
        summary = self._summaries[original.id]
        name, standing = self._lineage.name_of(summary), self._lineage.standing(summary)
        if name in self._taken:
            raise _Refused(replayed, f"another replay of {name} is named too", "Accept one of them")
        # A file that came with a later pull must not be written over from an older baseline.
        if standing != "baseline" and (needs_baseline or name in self._marks.saved):
            raise _Refused(replayed, f"{original.id} is {standing} by now", "Sweep again")
        for trace in (original, replayed):
            trace.verify()
        report = compare(original, replayed)
        if why := engine.obstacle(replayed, report):
            remedy = (
                "A live sweep can answer a read or a model call. Otherwise record the changed agent"
            )
            raise _Refused(replayed, why, remedy)
        if not self._force and (why := engine.new_failure(replayed, report)):
            raise _Refused(replayed, one_line(why, 200), "If it is meant to fail so, add --force")
        self._taken.add(name)
        return report

    def accept(self, replayed: Trace, report: Report, trace_id: str | None) -> Replacement:
        store, original = self._store, self._store.open(replayed.run.parent)
        name = self._lineage.name_of(self._summaries[original.id])
        is_saved = name in self._marks.saved
        name = trace_id if trace_id and not is_saved else name
        trace_id = lineage.next_id(store, name) if trace_id is None else trace_id
        made = engine.accept(store, original, replayed, report, trace_id, name)
        if not self._keys:
            self._marks.accepted[:] = [*self._marks.accepted[1 - _MOST_UNDONE :], self._keys]
        self._keys.append(lineage.key_of(made.id, made.run.created))
        file = str(self._folder.save(made, name).relative_to(self._root)) if is_saved else ""
        return Replacement(
            made.id, original.id, name, file,
            tuple(dict.fromkeys(divergence.cause for divergence in report.divergences)),
            tuple(exchange.step for exchange in made.of_type(Http) if exchange.borrowed),
            any(e.borrowed and may_call_a_model(e.request) for e in made.of_type(Http)),
        )  # fmt: skip


def accept(
    root: Path,
    store: Store,
    replay_ids: Sequence[str],
    *,
    trace_id: str | None = None,
    force: bool = False,
) -> Accepted:
    """Accepts these replays, or raises before it has accepted any."""
    with loading.changing(root, store, needs_all=True) as baselines:
        acceptance = _Acceptance(root, store, baselines, force=force)
        reports = {
            name: acceptance.checked(store.open(name), needs_baseline=False)
            for name in dict.fromkeys(replay_ids)
        }
        done = Accepted([acceptance.accept(store.open(n), r, trace_id) for n, r in reports.items()])
    return _with_edited(root, store, done)


def accept_those_that_can_be(root: Path, store: Store, replays: dict[str, str]) -> Accepted:
    """Accepts the replay that is given for each baseline, and leaves those that cannot be."""
    done = Accepted()
    with loading.changing(root, store, needs_all=True) as baselines:
        acceptance = _Acceptance(root, store, baselines, force=False)
        for baseline, replay_id in replays.items():
            try:
                replayed = store.open(replay_id)
                report = acceptance.checked(replayed, needs_baseline=True)
            except InputError as error:
                done.left[baseline] = error.why if isinstance(error, _Refused) else str(error)
            else:
                done.made.append(acceptance.accept(replayed, report, None))
    return _with_edited(root, store, done)


def undo(root: Path, store: Store, trace_ids: Sequence[str]) -> list[Replacement]:
    """Goes back to the predecessors of these baselines, or of all that the last `accept` made."""
    with loading.changing(root, store, needs_all=True) as (marks, folder, known):
        chosen = [known.latest(known.find(n)) or known.find(n) for n in trace_ids]
        standing = {lineage.key_of(s.id, s.created): s for s in known.baselines()}
        for keys in () if trace_ids else reversed(marks.accepted):
            if chosen := [standing[key] for key in keys if key in standing]:
                break
        if not chosen:
            raise InputError(
                "no accepted baseline is left to take back. `replay list` shows them all."
            )
        for summary in chosen:
            if summary.role != "accepted" or known.standing(summary) != "baseline":
                raise InputError(
                    f"{summary.id} is not a baseline that was accepted here, so it has none to go back "
                    "to. For a saved baseline, check out its earlier files with git."
                )
            if not store.folder(summary.parent).is_dir():
                raise InputError(
                    f"{summary.parent} is no longer in the store, so {summary.id} stays."
                )
        earlier = {summary: store.open(summary.parent) for summary in chosen}
        done = []
        for summary, before in earlier.items():
            name = known.name_of(summary)
            file = str(folder.save(before, name).relative_to(root)) if name in marks.saved else ""
            marks.undone.append(lineage.key_of(summary.id, summary.created))
            done.append(Replacement(before.id, summary.id, name, file))
        return done
