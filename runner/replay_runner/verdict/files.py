"""Compares the files that two runs changed."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import chain

from replay_mocks import placeholders
from replay_mocks.matching.comparer import Comparison
from replay_mocks.matching.differences import ABSENT, Difference
from replay_mocks.matching.doubts import Doubt
from replay_mocks.matching.fields import Path, path_text
from replay_runner.sandbox.workspace.tree import is_bookkeeping
from replay_runner.trace.events import FileChange
from replay_runner.trace.reader import Trace
from replay_runner.trace.snapshot import Item
from replay_runner.verdict import databases, effects
from replay_runner.verdict.contents import ContentComparer
from replay_runner.verdict.ending import MOST_REPORTED, Ending
from replay_runner.verdict.file_order import Pair
from replay_runner.verdict.file_times import compare_file_times
from replay_runner.verdict.findings import SPARED_DOWNLOAD, Findings
from replay_runner.verdict.lost_contents import compare_lost_contents
from replay_runner.verdict.open_contents import compare_open_contents
from replay_runner.verdict.own_state import changed_through_shells, first_step_of_program, own_state
from replay_runner.verdict.removed_files import compare_removed_files
from replay_runner.verdict.report import Effect, Place, Tolerated

_FILE_NAME = ("file_name",)


class FileComparer:
    def __init__(
        self,
        recorded: Trace,
        replayed: Trace,
        ending: Ending,
        findings: Findings,
        allowed: Collection[Doubt],
    ) -> None:
        self._recorded, self._replayed = recorded, replayed
        self._ending, self._comparer, self._findings = ending, ending.comparer, findings
        self._contents = ContentComparer(ending)
        self._own_state = own_state(recorded.run, replayed.run)
        self._program_starts = {t: first_step_of_program(t) for t in (recorded, replayed)}
        self._rows: dict[str, tuple[object, object]] = {}
        self._old_names: dict[str, str] = {}
        self._allows_shells = Doubt.OWN_FILE in allowed
        self._of_shells = changed_through_shells(recorded) | changed_through_shells(replayed)

    @cached_property
    def _other_starts(self) -> dict[str, list[list[Item]]]:
        """For each file that the replay found otherwise than the recording, what each of them found."""
        olds, news = (
            {item.path: item for item in trace.snapshot if item.type == "file"}
            for trace in (self._recorded, self._replayed)
        )
        return {
            path: [[olds[path]] if path in olds else [], [new]]
            for path, new in news.items()
            if path not in olds or olds[path].digest != new.digest
        }

    def _is_of_a_shell(self, path: str) -> bool:
        return os.path.join(self._recorded.run.workspace, path) in self._of_shells

    def _own_place(self, trace: Trace, change: FileChange) -> str:
        """Returns the place of the agent's own state that a change is in, unless a wrapper made it."""
        found = self._own_state and self._own_state.match(change.path)
        if not self._allows_shells and self._is_of_a_shell(change.path):
            return ""
        return found[0] if found and change.after_step >= self._program_starts[trace] else ""

    def _counts(self, trace: Trace, change: FileChange) -> bool:
        are_watched = self._recorded.run.watched and self._replayed.run.watched
        if self._own_place(trace, change):
            return False
        return not change.written_by and (are_watched or not change.path.startswith("/"))

    def compare(self, requests: Sequence[Pair]) -> None:
        olds, news = (
            {
                change.path: change
                for change in trace.of_type(FileChange)
                if self._counts(trace, change)
            }
            for trace in (self._recorded, self._replayed)
        )
        # A write beside a hooked function is taken for that function's, and may be the agent's.
        by_tools = {c.path: c.body for c in self._recorded.of_type(FileChange) if c.written_by}
        news = {
            path: new
            for path, new in news.items()
            if path in olds or new.change == "deleted" or by_tools.get(path) != new.body
        }
        if any(found.reason == SPARED_DOWNLOAD for found in self._findings.tolerated):
            olds = {
                path: old for path, old in olds.items() if path in news or ".cache/" not in path
            }
        traces = self._recorded, self._replayed
        self._rows |= databases.take_rows(traces, olds, news)
        unpaired = defaultdict(list)
        for new in (new for path, new in news.items() if path not in olds):
            unpaired[self._comparer.outline(new.path, path=_FILE_NAME)].append(new)
        for path, old in olds.items():
            alike = [] if path in news else unpaired[self._comparer.outline(path, path=_FILE_NAME)]
            self._compare_file(old, news.get(path) or self._renamed(old, alike))
        for new in sorted(chain(*unpaired.values()), key=lambda change: change.step):
            self._compare_file(None, new)
        self._list_own_state()
        if all(trace.run.sees_other_writes for trace in traces):
            compare_file_times(
                traces, self._old_names, self._is_no_own_state, self._ending, self._findings
            )
            compare_removed_files(traces, self._is_no_own_state, self._ending, self._findings)
            for compare in compare_lost_contents, compare_open_contents:
                compare(traces, requests, self._is_no_own_state, self._ending, self._findings)

    def _is_no_own_state(self, path: str) -> bool:
        return not (self._own_state and self._own_state.match(path))

    def _list_own_state(self) -> None:
        olds, news = (
            {
                (own, change.path, _state(change), change.body): change.step
                for change in trace.of_type(FileChange)
                if (own := self._own_place(trace, change))
            }
            for trace in (self._recorded, self._replayed)
        )
        differing = sorted(olds.keys() ^ news.keys(), key=lambda key: key[:2])
        places = {
            (key[0], self._is_of_a_shell(key[1])): olds.get(key, self._ending.last_step)
            for key in differing
        }
        reason = f"the state that {self._recorded.run.installed_as}, which is unchanged, keeps for itself"
        for (place, is_of_a_shell), step in places.items():
            path, why = path_text(("files", place)), Doubt.OWN_FILE if is_of_a_shell else reason
            self._findings.tolerated.append(
                Tolerated(step=step, path=path, subject=place, reason=why)
            )
        if names := dict.fromkeys(place for place, _ in places):
            self._findings.not_compared.append(f"{reason}: {', '.join(names)}")

    def report_refused_writes(self) -> None:
        """Reports each read-only place to which only the replay tried to write."""
        olds, news = (
            {f.value for f in t.facts("unwatched")} for t in (self._recorded, self._replayed)
        )
        for path in sorted(news - olds) if self._recorded.run.watched else ():
            if not is_bookkeeping(path):
                difference = Difference(("files", path), ABSENT, "an attempt to write there")
                place = Place(step=self._ending.last_step, subject=path)
                cause = "write not in the recording"
                self._findings.doubt(place, difference, Doubt.REFUSED_WRITE, cause, kind="extra")

    def list_only(self) -> None:
        """Lists the replay's changed files as effects, where there is nothing to compare them with."""
        self._findings.effects += [
            Effect(kind="file", subject=f"{c.change} {c.path}", status="new", replay_step=c.step)
            for c in self._replayed.of_type(FileChange)
        ]

    def _renamed(self, old: FileChange, unpaired: list[FileChange]) -> FileChange | None:
        """Takes the unpaired change whose path differs only as tolerated, as by a timestamp or an id."""
        for new in unpaired:
            comparison = self._ending.compare(old.path, new.path, _FILE_NAME)
            if not comparison.real:
                place = Place(step=old.step, replay_step=new.step, subject=old.path)
                self._findings.tolerate(place, self._ending.accept(comparison).tolerated)
                unpaired.remove(new)
                self._old_names[new.path] = old.path
                return new
        return None

    def _compare_contents(self, old: FileChange, new: FileChange, path: Path) -> list[Comparison]:
        if old.path in self._rows:
            return self._contents.compare(*self._rows.pop(old.path), path)
        contents = old.body.read(), new.body.read()
        if starts := self._other_starts.get(old.path):
            before = [
                b"".join(data for _, data in trace.objects.contents(items))
                for trace, items in zip((self._recorded, self._replayed), starts, strict=True)
            ]
            if all(map(bytes.startswith, contents, before)):  # each run appended to what it found
                contents = contents[0][len(before[0]) :], contents[1][len(before[1]) :]
        if contents[0] != contents[1] and self._is_a_new_key(old) and self._is_a_new_key(new):
            was, now = (data.decode() for data in contents)
            return [
                Comparison(
                    tolerated=[Difference(path, was, now, "a key that each run made for itself")]
                )
            ]
        return self._contents.compare(*contents, path)

    def _is_a_new_key(self, change: FileChange) -> bool:
        """Whether a file is a new key, as OpenSSL's generator is not pinned. A used key shows in its use."""
        data = change.body.read()
        is_key = change.change == "created" and placeholders.UNNAMED.fullmatch(
            data.removesuffix(b"\n")
        )
        return bool(is_key) and not self._comparer.was_given(data.decode().strip())

    def _compare_file(self, old: FileChange | None, new: FileChange | None) -> None:
        either = old or new
        assert either
        path: Path = ("files", either.path)
        step, replay_step = old.step if old else self._ending.last_step, new.step if new else None
        place = Place(step=step, replay_step=replay_step, subject=either.path)
        are_watched = self._recorded.run.watched and self._replayed.run.watched
        has_mode = either.type == "file" or (are_watched and bool(either.mode))
        if (
            old
            and new
            and (old.change, new.change) == ("created", "changed")
            and old.path in self._other_starts
        ):
            new = new.model_copy(update={"change": "created"})  # another run has left one there
        states = (_state(c, with_mode=has_mode) if c else ABSENT for c in (old, new))
        comparisons = [self._ending.compare(next(states), next(states), path)]
        if old and new and not comparisons[0].real:
            comparisons += self._compare_contents(old, new, path)
        real = [difference for comparison in comparisons for difference in comparison.real][
            :MOST_REPORTED
        ]
        self._findings.tolerate(
            place, [d for comparison in comparisons for d in comparison.tolerated]
        )
        for difference in real:
            if old and new:
                self._findings.changed(place, difference, "file changed")
            elif new:
                self._findings.changed(place, difference, f"file {new.change}", kind="extra")
            else:
                self._findings.changed(
                    place, difference, f"file not {either.change}", kind="missing"
                )
        self._findings.effects.append(
            Effect(
                kind="file", subject=f"{(new or either).change} {(new or either).path}",
                status=effects.status(old, new, bool(real)),
                step=old.step if old else None, replay_step=replay_step,
            )
        )  # fmt: skip


def _state(change: FileChange, *, with_mode: bool = True) -> str:
    has_mode = with_mode and change.type != "link" and change.change != "deleted"
    return f"{change.type} {change.change}" + (f", mode {change.mode:o}" if has_mode else "")
