"""Shrinks a trace to what its failure needs.

Invariant: the result is made from a replay in a new sandbox, and has reproduced in another.
"""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from replay_runner.base.config import Project
from replay_runner.base.errors import InputError
from replay_runner.engine.replay import WhichCode
from replay_runner.engine.runner import Runner
from replay_runner.trace import trials
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store
from replay_runner.verdict.compare import find
from replay_runner.verdict.report import Report
from replay_runner.views.text import count
from replay_runner.workflows.narrowing import draft, failures, same_path
from replay_runner.workflows.narrowing.attempts import Replays, keep
from replay_runner.workflows.narrowing.cutting import Cutter
from replay_runner.workflows.narrowing.draft import Cuts
from replay_runner.workflows.narrowing.failures import Failure
from replay_runner.workflows.narrowing.reports import Cut, Minimization, Size

_ENDINGS_TRIED = 4


@dataclass(frozen=True)
class Wishes:
    step: int | None
    code: WhichCode
    most_replays: int
    trace_id: str | None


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
    def __init__(self, replays: Replays, store: Store, recording: Trace, wishes: Wishes) -> None:
        self._replays, self._store, self._recording = replays, store, recording
        self._name, self._scratch, self._wishes = recording.id, replays.store, wishes
        self._notes: list[str] = []

    def run(self, say: Callable[[str], None]) -> Minimization:
        whole = self._whole()
        failure = self._choose_failure(whole)
        say(f"keeping step {failure.kept.step}: {failure.kept.description}")
        self._replays.start_mode = "warm"
        base = self._shortened(whole, failure)
        cutter = Cutter(self._replays, base, failure)
        reached = cutter.search(self._wishes.most_replays, say)
        self._notes += cutter.notes
        say("confirming in a new sandbox")
        self._replays.start_mode = "cold"
        cuts, result, report = self._confirmed(cutter, reached)
        command = f"replay show {result.id}"
        if failure.kept.kind == "divergence":
            command = f"replay-run {result.id} --code current"
        return Minimization(
            **dict(report.model_copy(update={"next_command": command})),
            parent=self._name,
            failure=failure.kept,
            cut=_with_ending(cutter.describe(cuts), whole, base),
            borrowed=tuple(e.step for e in result.of_type(Http) if e.borrowed),
            before=_size(whole if self._recording.run.source else self._recording),
            after=_size(result),
            replays=self._replays.count,
            notes=tuple(dict.fromkeys(self._notes)),
        )

    def _whole(self) -> Trace:
        """The recording as a replay sees it: without the traffic of its tools, and with its code."""
        name, (replayed, report) = self._name, self._replays.compared(self._recording)
        if report.divergences:
            first, evidence = report.divergences[0], keep(self._store, replayed)
            raise InputError(
                f"{name} does not reproduce (step {first.step}: {first.cause}), so no cut can be "
                f"judged. See `replay diff {name} {evidence}`, and `replay calibrate {name}` if "
                "that is noise."
            )
        if (spared := len(self._recording.of_type(Http)) - len(replayed.of_type(Http))) > 0:
            left_out = count(spared, "exchange")
            self._notes.append(f"left out {left_out} that no replay has, such as a tool's own")
        return draft.as_baseline(self._scratch, replayed, self._recording, name)

    def _choose_failure(self, whole: Trace) -> Failure:
        name, wishes, failure = self._name, self._wishes, None
        if wishes.code == "recorded":
            failure = failures.in_the_run(self._recording, whole, wishes.step)
        if failure := failure or failures.of_current_code(self._recording, whole, self._replays):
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

    def _shortened(self, whole: Trace, failure: Failure) -> Trace:
        """Ends the trace at its failure, or an exchange or two later if the divergence needs those."""
        if (needed := failure.last_step) is None:
            return whole
        later = sorted(e.answered_from for e in whole.of_type(Http) if e.answered_from > needed)
        for step in (needed, *later)[:_ENDINGS_TRIED]:
            if not (short := draft.ending_at(self._scratch, whole, step)):
                return whole
            replayed = self._replays.run(short)
            found = find(short, replayed, replayed.run.rules).divergences
            if all(map(same_path.is_left_behind, found)):
                base = draft.as_baseline(self._scratch, replayed, short, self._name)
                if failure.is_in(base) and not self._replays.compared(base)[1].divergences:
                    return base
        self._notes.append(f"the run could not be made to stop after step {needed}")
        return whole

    def _confirmed(self, cutter: Cutter, reached: Sequence[Cuts]) -> tuple[Cuts, Trace, Report]:
        """The deepest cuts that hold, with their trace, which is now in the store."""
        for cuts in reversed(reached):
            if result := cutter.baseline_with(cuts):
                result = draft.renamed(self._scratch, result, self._wishes.trace_id)
                replayed, report = self._replays.compared(result)
                if not report.divergences:
                    kept = self._store.open(keep(self._store, result))
                    keep(self._store, replayed)
                    return cuts, kept, report
                shutil.rmtree(result.folder)
            self._notes.append("some cuts did not hold in a new sandbox, and were taken back")
        raise InputError(
            f"{self._name} is flaky: with nothing cut, its failure did not occur in the same way "
            f"again. `replay calibrate {self._name}` shows what varies."
        )


def _with_ending(cut: Cut, whole: Trace, base: Trace) -> Cut:
    if base is whole:
        return cut
    left = base.of_type(Http)
    last = max((exchange.answered_from for exchange in left), default=0)
    return cut.model_copy(
        update={"after_step": last, "exchanges": len(whole.of_type(Http)) - len(left)}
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
    name = wishes.trace_id
    if name is not None and (name in store.ids() or not store.is_valid_id(name)):
        store.create(name)  # refuses, and says why
    with (
        trials.beside(store) as scratch,
        Runner(project, scratch, backend_name) as recorded,
        Runner(project, scratch, backend_name) as current,
    ):
        replays = Replays({"recorded": recorded, "current": current})
        return _Shrinker(replays, store, recording, wishes).run(say)
