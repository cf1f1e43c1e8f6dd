"""Searches for the files, variables and parts of results that a failure does not need.

Invariant: a cut stands only if the agent still takes the same way (`same_path`) to the same failure.
"""

import shutil
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from replay_runner.base.errors import InputError
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from replay_runner.verdict.compare import find
from replay_runner.verdict.findings import subject
from replay_runner.workflows.narrowing import draft, same_path, suspects
from replay_runner.workflows.narrowing.attempts import Replays
from replay_runner.workflows.narrowing.draft import Cuts, Drafts
from replay_runner.workflows.narrowing.failures import Failure
from replay_runner.workflows.narrowing.pieces import Piece
from replay_runner.workflows.narrowing.reports import Cut, ResultCut


class _OutOfReplays(Exception):
    pass


def needed[T](groups: Iterable[Sequence[T]], cut: Callable[[Sequence[T]], bool]) -> list[T]:
    """Returns what `cut` cannot leave out for good, by halving what cannot go at once.

    Large cuts come first, should time run out.
    """
    kept: list[T] = []
    queue = deque(group for group in groups if group and not cut(group))
    while queue:
        group = queue.popleft()
        if len(group) == 1:
            kept += group
            continue
        first, second = group[: len(group) // 2], group[len(group) // 2 :]
        if cut(first):
            queue.append(second)  # the two together could not go
            continue
        queue.append(first)
        if not cut(second):
            queue.append(second)
    return kept


class Cutter:
    def __init__(self, replays: Replays, base: Trace, failure: Failure) -> None:
        self._replays, self._base, self._failure = replays, base, failure
        self._drafts = Drafts(replays.store, base)
        self._cuts = Cuts()
        self._limit = 0
        self._steps_of: dict[Piece, int] = {}
        errors = same_path.errors_of(base)
        self._steady_errors = errors if same_path.errors_of(replays.run(base)) == errors else None
        self.notes: list[str] = []

    def search(self, most_replays: int, say: Callable[[str], None]) -> list[Cuts]:
        """Returns the cuts before and after each stage. A stage may use its share of the replays left."""
        stages = {
            "files": self._cut_files,
            "variables": self._cut_variables,
            "tool results": self._cut_results,
        }
        replays = self._replays
        reached, end = [self._cuts], replays.count + most_replays
        for number, (name, stage) in enumerate(stages.items(), 1):
            left = end - replays.count
            self._limit = replays.count + (left if number == len(stages) else left // 2)
            say(f"trying without {name}")
            try:
                stage()
            except _OutOfReplays:
                self.notes.append(f"not all {name} were tried: raise --max-replays to cut more")
            reached.append(self._cuts)
        return list(dict.fromkeys(reached))

    def baseline_with(self, cuts: Cuts) -> Trace | None:
        """Returns the baseline with these cuts, or None unless they are harmless."""
        written = self._drafts.write(cuts)
        try:
            replayed = self._replays.run(written)
        except InputError:  # its command is among the files
            return None
        found = find(written, replayed, replayed.run.rules).divergences
        if found and not (cuts.pieces and same_path.only_shrank(written, found)):
            return None
        if (before := self._steady_errors) is not None:
            errors = same_path.errors_of(replayed)
            if errors != before and not (cuts.pieces and same_path.only_lost_words(before, errors)):
                return None
        changed = {d.replay_step or 0 for d in found if not same_path.is_left_behind(d)}
        parent = self._base.run.parent
        result = draft.as_baseline(self._replays.store, replayed, written, parent, changed)
        return result if self._failure.is_in(result) else None

    def describe(self, cuts: Cuts) -> Cut:
        labels: dict[int, list[str]] = {}
        for piece, step in self._steps_of.items():
            if piece in cuts.pieces:
                labels.setdefault(step, []).append(piece.label.lstrip(". "))
        files = (item.path for item in self._base.snapshot if item.type != "folder")
        return Cut(
            files=tuple(path for path in files if path in cuts.files),
            variables=tuple(sorted(cuts.variables)),
            results=tuple(
                ResultCut(step=e.answered_from, subject=subject(e), parts=tuple(labels[e.step]))
                for e in self._base.of_type(Http)
                if e.step in labels
            ),
        )

    def _holds(self, cuts: Cuts) -> bool:
        """Whether the cuts are harmless. Removes its trials, or a long search could fill the disk."""
        store = self._replays.store
        before = set(store.ids())
        is_harmless = self.baseline_with(cuts) is not None
        for name in set(store.ids()) - before:
            trial = store.open(name)
            trial.objects.keep_only([])
            shutil.rmtree(trial.folder)
        return is_harmless

    def _halve(self, groups: Sequence[Sequence[Any]], field: str) -> None:
        def cut(things: Sequence[Any]) -> bool:
            if self._replays.count >= self._limit:
                raise _OutOfReplays
            if is_harmless := self._holds(cuts := self._cuts.plus(field, things)):
                self._cuts = cuts
            return is_harmless

        needed(groups, cut)

    def _cut_among(self, groups: list[list[str]], field: str) -> None:
        """Cuts among the groups, or with no place of failure only the first: what the code never names."""
        self._halve(groups if self._failure.has_place else groups[:1], field)

    def _cut_files(self) -> None:
        for groups in (suspects.files, suspects.empty_folders):
            self._cut_among(groups(self._drafts, self._cuts), "files")

    def _cut_variables(self) -> None:
        self._cut_among(suspects.variables(self._drafts, self._cuts), "variables")

    def _cut_results(self) -> None:
        """Cuts tool results: whole items before others' fields, so none is made to fail in their place."""
        if not self._failure.has_place:
            self.notes.append(
                "the crash has no traceback to tell it from another, so tool results stay whole, "
                "and so does each file and variable that the code names"
            )
            return
        quotes = suspects.Quotes(self._drafts)
        origins = {e.step: e.answered_from for e in self._base.of_type(Http)}
        named = self._failure.kept.step if self._failure.kept.kind == "step" else 0
        level = {
            piece: step
            for step, (_, parts) in self._drafts.results.items()
            for piece in parts
            if origins[step] != named
        }
        if level and self._replays.count < self._limit:
            self._fork_if_harmless()
        while level:
            self._steps_of |= level
            self._halve([quotes.spare(level)], "pieces")
            left = ((p, step) for p, step in level.items() if p not in self._cuts.pieces)
            level = {part: step for piece, step in left for part in piece.parts}

    def _fork_if_harmless(self) -> None:
        """Turns to forked starts if harmless. Not sooner: libraries read files and variables on load."""
        self._replays.start_mode = "forked"
        if not self._holds(self._cuts):
            self._replays.start_mode = "warm"
