"""Shrinks a trace to what its failure needs.

Invariants:
- A cut stands only if the agent still takes the same way (`likeness`) to the same failure.
- The result is made from a replay in a new sandbox, and has reproduced in another.
"""

import contextlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from replay_runner.compare.exchanges import subject
from replay_runner.compare.report import Divergence, Report
from replay_runner.compare.verdict import compare, find
from replay_runner.config import Project
from replay_runner.errors import InputError
from replay_runner.narrowing import draft, failures, halving, likeness, suspects
from replay_runner.narrowing.attempts import Heat, attempt, keep
from replay_runner.narrowing.draft import Cuts, Drafts
from replay_runner.narrowing.pieces import Piece
from replay_runner.narrowing.reports import Cut, Minimization, ResultCut, Size
from replay_runner.session.replay import WhichCode
from replay_runner.session.rig import Rig
from replay_runner.session.templates import Templates
from replay_runner.trace import trials
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store
from replay_runner.views.text import count

_ENDINGS_TRIED = 4


@dataclass(frozen=True)
class Wishes:
    step: int | None
    code: WhichCode
    most_replays: int
    trace_id: str | None


class _OutOfReplays(Exception):
    pass


def _size(trace: Trace) -> Size:
    exchanges = trace.of_type(Http)
    bodies = sum(
        e.request.body.size + (e.response.body.size if e.response else 0) for e in exchanges
    )
    return Size(
        exchanges=len(exchanges),
        files=sum(item.type != "folder" for item in trace.snapshot),
        variables=len(trace.run.environment),
        bytes=bodies + sum(item.size for item in trace.snapshot),
    )


class _Shrinker:
    def __init__(
        self, rigs: dict[WhichCode, Rig], recording: Trace, say: Callable[[str], None]
    ) -> None:
        self._rigs, self._recording, self._say = rigs, recording, say
        self._scratch = rigs["recorded"].store
        self._heat: Heat = "cold"
        self._cuts = Cuts()
        self._errors: str | None = None
        self._replays = self._limit = 0
        self._notes: list[str] = []
        self._tried: dict[Piece, int] = {}

    def _replay(self, trace: Trace, code: WhichCode = "recorded") -> Trace:
        self._replays += 1
        return attempt(self._rigs[code], trace, code, self._heat)

    def _replay_current(self, trace: Trace) -> tuple[Trace, Divergence | None]:
        replayed = self._replay(trace, "current")
        return replayed, next(iter(compare(trace, replayed).divergences), None)

    def _whole(self, store: Store) -> Trace:
        """The recording as a replay sees it: without the traffic of its tools, and with its code."""
        name, replayed = self._recording.id, self._replay(self._recording)
        if divergences := compare(self._recording, replayed).divergences:
            raise InputError(
                f"{name} does not reproduce (step {divergences[0].step}: {divergences[0].cause}), so "
                f"no cut can be judged. See `replay diff {name} {keep(store, replayed)}`, and "
                f"`replay calibrate {name}` if that is noise."
            )
        if (spared := len(self._recording.of_type(Http)) - len(replayed.of_type(Http))) > 0:
            left_out = count(spared, "exchange")
            self._notes.append(f"left out {left_out} that no replay has, such as a tool's own")
        return draft.as_baseline(self._scratch, replayed, self._recording, name)

    def _choose_failure(self, whole: Trace, wishes: Wishes) -> failures.Failure:
        name, failure = self._recording.id, None
        if wishes.code == "recorded":
            failure = failures.in_the_run(self._recording, whole, wishes.step)
        if failure := failure or failures.of_current_code(
            self._recording, whole, self._replay_current
        ):
            return failure
        if wishes.code == "current":
            raise InputError(
                f"the current code reproduces {name}, so there is no divergence to keep. "
                "Leave out --code to keep a failure of the run itself."
            )
        raise InputError(
            f"{name} has no failure to keep: it did not crash, no step is flagged, and the current "
            f"code reproduces it. Name the step that matters with --step; `replay show {name}` "
            "lists them."
        )

    def _shortened(self, whole: Trace) -> Trace:
        """A divergence may show as it did only if an exchange or two follow it."""
        if (needed := self._failure.last_step) is None:
            return whole
        later = sorted(e.answered_from for e in whole.of_type(Http) if e.answered_from > needed)
        for step in (needed, *later)[:_ENDINGS_TRIED]:
            if not (short := draft.ending_at(self._scratch, whole, step)):
                return whole
            replayed = self._replay(short)
            found = find(short, replayed, replayed.run.rules).divergences
            if all(map(likeness.is_left_behind, found)):
                base = draft.as_baseline(self._scratch, replayed, short, self._recording.id)
                if self._failure.is_in(base) and self._reproduction(base):
                    return base
        self._notes.append(f"the run could not be made to stop after step {needed}")
        return whole

    def _reproduction(self, trace: Trace) -> tuple[Trace, Report] | None:
        replayed = self._replay(trace)
        report = compare(trace, replayed)
        return None if report.divergences else (replayed, report)

    def _outcome(self, cuts: Cuts) -> Trace | None:
        """The baseline that these cuts give, if they are harmless."""
        written = self._drafts.write(cuts)
        try:
            replayed = self._replay(written)
        except InputError:  # its command is among the files
            return None
        found = find(written, replayed, replayed.run.rules).divergences
        if found and not (cuts.pieces and likeness.only_shrank(written, found)):
            return None
        if self._errors is not None:
            errors = likeness.errors_of(replayed)
            may_differ = cuts.pieces and likeness.only_lost_words(self._errors, errors)
            if errors != self._errors and not may_differ:
                return None
        changed = {d.replay_step or 0 for d in found if not likeness.is_left_behind(d)}
        result = draft.as_baseline(self._scratch, replayed, written, self._recording.id, changed)
        return result if self._failure.is_in(result) else None

    @contextlib.contextmanager
    def _leaving_nothing(self) -> Iterator[None]:
        before = set(self._scratch.ids())
        yield
        for name in set(self._scratch.ids()) - before:
            trace = self._scratch.open(name)
            trace.objects.keep_only([])
            shutil.rmtree(trace.folder)

    def _holds(self, cuts: Cuts) -> bool:
        with self._leaving_nothing():
            return self._outcome(cuts) is not None

    def _cutter(self, field: str) -> Callable[[Sequence[Any]], bool]:
        def cut(things: Sequence[Any]) -> bool:
            if self._replays >= self._limit:
                raise _OutOfReplays
            if is_harmless := self._holds(cuts := self._cuts.plus(field, things)):
                self._cuts = cuts
            return is_harmless

        return cut

    def _cut_among(self, groups: list[list[str]], field: str) -> None:
        """The first group holds what the code never names."""
        halving.needed(groups if self._failure.has_place else groups[:1], self._cutter(field))

    def _cut_files(self) -> None:
        self._heat = "warm"  # a template serves one set of files only
        for groups in (suspects.files, suspects.empty_folders):
            self._cut_among(groups(self._drafts, self._cuts), "files")

    def _warm_up(self) -> None:
        """Forks the agent from here on, if that changes nothing."""
        self._rigs["recorded"].templates = Templates()
        self._heat = "forked"
        if not self._holds(self._cuts):
            self._heat = "warm"

    def _cut_variables(self) -> None:
        self._heat = "warm"  # libraries read them as they load
        self._cut_among(suspects.variables(self._drafts, self._cuts), "variables")

    def _cut_results(self) -> None:
        """Whole items go before the fields of others, so that none is made to fail in their place."""
        if not self._failure.has_place:
            self._notes.append(
                "the crash has no traceback to tell it from another, so tool results stay whole, "
                "and so does each file and variable that the code names"
            )
            return
        quotes = suspects.Quotes(self._drafts)
        origins = {e.step: e.answered_from for e in self._drafts.base.of_type(Http)}
        named = self._failure.kept.step if self._failure.kept.kind == "step" else 0
        level = {
            piece: step
            for step, (_, parts) in self._drafts.results.items()
            for piece in parts
            if origins[step] != named
        }
        if level and self._replays < self._limit:
            self._warm_up()
        while level:
            self._tried |= level
            halving.needed([quotes.spare(level)], self._cutter("pieces"))
            left = ((p, step) for p, step in level.items() if p not in self._cuts.pieces)
            level = {part: step for piece, step in left for part in piece.parts}

    def _search(self, most_replays: int) -> list[Cuts]:
        """The cuts after each stage. A stage may use its share of the replays that are left."""
        stages = {
            "files": self._cut_files,
            "variables": self._cut_variables,
            "tool results": self._cut_results,
        }
        reached, end = [self._cuts], self._replays + most_replays
        for number, (name, stage) in enumerate(stages.items()):
            self._limit = self._replays + (end - self._replays) // min(2, len(stages) - number)
            self._say(f"trying without {name}")
            try:
                stage()
            except _OutOfReplays:
                self._notes.append(f"not all {name} were tried: raise --max-replays to cut more")
            reached.append(self._cuts)
        return list(dict.fromkeys(reached))

    def _confirmed(
        self, store: Store, reached: list[Cuts], trace_id: str | None
    ) -> tuple[Trace, Report]:
        self._heat = "cold"
        self._say("confirming in a new sandbox")
        for self._cuts in reversed(reached):
            if result := self._outcome(self._cuts):
                result = draft.renamed(self._scratch, result, trace_id)
                if again := self._reproduction(result):
                    keep(store, result)
                    keep(store, again[0])
                    return store.open(result.id), again[1]
                shutil.rmtree(result.folder)
            self._notes.append("some cuts did not hold in a new sandbox, and were taken back")
        raise InputError(
            f"{self._recording.id} is flaky: with nothing cut, its failure did not occur in the same "
            f"way again. `replay calibrate {self._recording.id}` shows what varies."
        )

    def _what_was_cut(self, whole: Trace) -> Cut:
        base, cuts = self._drafts.base, self._cuts
        labels: dict[int, list[str]] = {}
        for piece, step in self._tried.items():
            if piece in cuts.pieces:
                labels.setdefault(step, []).append(piece.label.lstrip(". "))
        exchanges = base.of_type(Http)
        is_short = base is not whole
        return Cut(
            after_step=max((e.answered_from for e in exchanges), default=0) if is_short else None,
            exchanges=len(whole.of_type(Http)) - len(exchanges),
            files=tuple(
                i.path for i in base.snapshot if i.path in cuts.files and i.type != "folder"
            ),
            variables=tuple(sorted(cuts.variables)),
            results=tuple(
                ResultCut(step=e.answered_from, subject=subject(e), parts=tuple(labels[e.step]))
                for e in exchanges
                if e.step in labels
            ),
        )

    def run(self, store: Store, wishes: Wishes) -> Minimization:
        whole = self._whole(store)
        self._failure = self._choose_failure(whole, wishes)
        self._say(f"keeping step {self._failure.kept.step}: {self._failure.kept.description}")
        self._heat = "warm"
        base = self._shortened(whole)
        self._drafts = Drafts(self._scratch, base)
        if likeness.errors_of(self._replay(base)) == likeness.errors_of(base):
            self._errors = likeness.errors_of(base)
        result, report = self._confirmed(store, self._search(wishes.most_replays), wishes.trace_id)
        is_of_current = self._failure.kept.kind == "divergence"
        command = (
            f"replay-run {result.id} --code current"
            if is_of_current
            else f"replay show {result.id}"
        )
        return Minimization(
            **dict(report.model_copy(update={"next_command": command})),
            parent=self._recording.id,
            failure=self._failure.kept,
            cut=self._what_was_cut(whole),
            borrowed=tuple(e.step for e in result.of_type(Http) if e.borrowed),
            before=_size(whole if self._recording.run.source else self._recording),
            after=_size(result),
            replays=self._replays,
            notes=tuple(dict.fromkeys(self._notes)),
        )


def minimize(
    project: Project,
    store: Store,
    recording: Trace,
    wishes: Wishes,
    *,
    backend_name: str | None,
    say: Callable[[str], None],
) -> Minimization:
    if wishes.step is not None:
        failures.event_at(recording, wishes.step)
    if (name := wishes.trace_id) is not None and (
        name in store.ids() or not store.is_valid_id(name)
    ):
        store.create(name)  # refuses, and says why
    with (
        trials.beside(store) as scratch,
        Rig(project, scratch, backend_name) as recorded,
        Rig(project, scratch, backend_name) as current,
    ):
        return _Shrinker({"recorded": recorded, "current": current}, recording, say).run(
            store, wishes
        )
