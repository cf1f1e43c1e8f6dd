"""Compares what two runs did to their repositories: by refs, trees, messages and parents.

Two commits mean the same if their parents do, and they change the same paths in the same way with
the same message and author. Ids and dates play no part, except that equal ids settle it.
"""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Literal

from replay_mocks.matching.comparer import Comparer
from replay_mocks.matching.differences import ABSENT, Difference
from replay_mocks.matching.doubts import Doubt
from replay_mocks.matching.fields import Path, text_or_bytes
from replay_mocks.matching.rules import Rules
from replay_runner.trace.events import FileChange
from replay_runner.trace.git import Commit, PathChange, RefChange
from replay_runner.trace.reader import Trace
from replay_runner.verdict import effects
from replay_runner.verdict.ending import Ending
from replay_runner.verdict.facts import facts_of
from replay_runner.verdict.findings import Findings
from replay_runner.verdict.report import Effect, Place

_SHORTEST_ID = 7
_ID = re.compile(rf"\b[0-9a-f]{{{_SHORTEST_ID},64}}\b")
_MOST_PATHS_REPORTED = 50
_SAME_MEANING = "a commit with the same tree, message and parents"
_REDACTED = "the file is as it was recorded, but the replay has it redacted"


def compare_git(recorded: Trace, replayed: Trace, ending: Ending, findings: Findings) -> None:
    if recorded.of_type(RefChange) or replayed.of_type(RefChange):
        _GitComparer(recorded, replayed, ending, findings).compare()


def same_objects(recorded: Trace, replayed: Trace, rules: Rules) -> dict[str, str]:
    """Maps the replay's new commits and files to the recorded ids that mean the same.

    It is the evidence on which such ids are tolerated in prompts, commands and output.
    """
    if not (recorded.of_type(RefChange) and replayed.of_type(RefChange)):
        return {}
    # A comparer of its own, so that what it binds here does not come before the run's requests.
    comparer = Comparer(rules, facts_of(recorded), facts_of(replayed), allowed=[Doubt.UNPROVEN])
    of_git = _GitComparer(recorded, replayed, Ending(recorded, replayed, comparer), Findings())
    of_git.compare()
    return of_git.same


def _in_order(change: RefChange) -> list[Commit]:
    """Returns the commits, each after its parents, in an order that depends on the graph alone."""
    commits = {commit.id: commit for commit in change.commits}
    ordered: list[Commit] = []
    waiting: list[str | Commit] = [change.tag.target if change.tag else change.after]
    while waiting:
        if isinstance(item := waiting.pop(), Commit):
            ordered.append(item)
        elif commit := commits.pop(item, None):
            waiting += commit, *reversed(commit.parents)
    return [*commits.values(), *ordered]


def _title(commit: Commit) -> str:
    return commit.message.partition("\n")[0]


def _state(change: PathChange | None) -> object:
    if change is None:
        return ABSENT
    return change.change + (f", mode {change.mode}" if change.mode else "")


class _GitComparer:
    def __init__(
        self, recorded: Trace, replayed: Trace, ending: Ending, findings: Findings
    ) -> None:
        self._recorded, self._replayed = recorded, replayed
        self._comparer, self._findings = ending.comparer, findings
        self._end, self._last_step = ending.moment, ending.last_step
        self._place = Place(step=self._last_step)
        self._git_folder = ""
        self._paired: dict[str, dict[str, str]] = {}
        """By the start of a replayed commit's id: that id, and the recorded commit's."""
        self._results: dict[tuple[str, str], bool] = {}
        self._differences = 0
        self.same: dict[str, str] = {}
        """The recorded id of each replayed object that means the same, with all that it leads to."""

    def compare(self) -> None:
        olds, news = (
            {(change.git_folder, change.ref): change for change in trace.of_type(RefChange)}
            for trace in (self._recorded, self._replayed)
        )
        unpaired = {key: new for key, new in news.items() if key not in olds}
        # Submodules first, because the trees around them name their commits.
        for key, old in sorted(olds.items(), key=lambda item: -len(item[0][0])):
            self._compare_change(old, news.get(key) or self._renamed(old, unpaired))
        for new in unpaired.values():
            self._compare_change(None, new)

    def _renamed(
        self, old: RefChange, unpaired: dict[tuple[str, str], RefChange]
    ) -> RefChange | None:
        """Takes the unpaired change whose branch or repository differs only by a timestamp or an id."""
        for key, new in unpaired.items():
            old_name, new_name = (f"{change.git_folder}/{change.ref}" for change in (old, new))
            comparison = self._comparer.compare(old_name, new_name, self._end, path=("git",))
            if not comparison.real:
                comparison.moment = None
                self._comparer.accept(comparison)
                place = Place(step=old.step, replay_step=new.step, subject=old.ref)
                self._findings.tolerate(place, comparison.tolerated)
                return unpaired.pop(key)
        return None

    def _differ(
        self,
        difference: Difference,
        cause: str,
        detail: str = "",
        kind: Literal["changed", "missing", "extra"] = "changed",
    ) -> None:
        self._differences += 1
        self._findings.changed(self._place, difference, cause, detail, kind=kind)

    def _compare(self, old: object, new: object, path: Path, cause: str, detail: str = "") -> bool:
        """Reports what differs. True if nothing real does."""
        comparison = self._comparer.compare(old, new, self._end, path=path)
        comparison.moment = None
        self._comparer.accept(comparison)
        self._findings.tolerate(self._place, comparison.tolerated)
        for difference in comparison.real:
            self._differ(difference, cause, detail)
        return not comparison.real

    def _as_recorded(self, text: str) -> str:
        """Puts each paired commit's recorded id, whole or short, in place of the replay's."""

        def recorded(found: re.Match[str]) -> str:
            pairs = self._paired.get(found[0][:_SHORTEST_ID], {}).items()
            return next(
                (old[: len(found[0])] for new, old in pairs if new.startswith(found[0])), found[0]
            )

        return _ID.sub(recorded, text)

    def _compare_change(self, old: RefChange | None, new: RefChange | None) -> None:
        either = new or old
        assert either
        self._git_folder = either.git_folder
        subject, where = either.ref, ""
        if either.git_folder != f"{self._recorded.run.workspace}/.git":
            where = f" in {either.git_folder}"
        step, replay_step = old.step if old else self._last_step, new.step if new else None
        self._place = Place(step=step, replay_step=replay_step, subject=subject + where)
        path, so_far = ("git", (old or either).ref), self._differences
        if either.type == "index" and (not old or not new) and either.paths:
            self._compare_paths(
                old.paths if old else (), new.paths if new else (), path, "index changed"
            )
            if self._differences == so_far and (old or either.after):
                self._differ(
                    Difference(
                        path, old.summary if old else ABSENT, new.summary if new else ABSENT
                    ),
                    "index changed",
                )
        elif not new:
            cause = "commit not made" if either.commits else "repository not changed"
            self._differ(Difference(path, either.summary, ABSENT), cause, kind="missing")
        elif not old:
            cause = "commit made" if either.commits else "repository changed"
            self._differ(Difference(path, ABSENT, either.summary), cause, kind="extra")
        elif (old.type, old.change, bool(old.tag)) != (new.type, new.change, bool(new.tag)):
            summaries = (c.summary + (", annotated" if c.tag else "") for c in (old, new))
            self._differ(Difference(path, *summaries), "ref changed")
        elif old.type == "ref":
            self._compare_ref(old, new, path)
        elif old.type == "index":
            self._compare_paths(old.paths, new.paths, path, "index changed")
            if old.after != new.after:
                self._differ(
                    Difference(path, old.after, new.after),
                    "index changed",
                    "past the paths that are listed",
                )
        elif self._compare(old.after, new.after, path, "repository changed"):
            self._compare_content(old.body.read(), new.body.read(), path, "repository changed")
        self._findings.effects.append(
            Effect(
                kind="git", subject=either.summary + where,
                status=effects.status(old, new, self._differences > so_far),
                step=old.step if old else None, replay_step=replay_step,
            )
        )  # fmt: skip

    def _compare_ref(self, old: RefChange, new: RefChange, path: Path) -> None:
        if old.after == new.after:
            return
        olds, news = _in_order(old), _in_order(new)
        if len(olds) != len(news):
            titles = ["\n".join(map(_title, commits)) or ABSENT for commits in (olds, news)]
            cause = "commit not made" if len(olds) > len(news) else "commit made"
            detail = (
                f"{old.ref} got {len(olds)} new in the recording, and {len(news)} in the replay"
            )
            self._differ(Difference((*path, "commits"), titles[0], titles[1]), cause, detail)
            return
        for number, pair in enumerate(zip(olds, news, strict=True)):
            key = pair[0].id, pair[1].id
            if key not in self._results:
                self._results[key] = self._compare_commit(*pair, (*path, "commits", number))
            elif not self._results[key]:
                self._differences += 1  # it is reported under the first ref that leads to it
        ends = [change.tag.target if change.tag else change.after for change in (old, new)]
        if old.tag and new.tag:
            message = self._as_recorded(new.tag.message)
            if self._compare(old.tag.message, message, (*path, "message"), "tag changed"):
                reason = "a tag with the same message"
                self._findings.tolerate(
                    self._place, [Difference(path, old.after, new.after, reason)]
                )
        if ends[0].startswith("ref: "):
            self._compare(ends[0], ends[1], path, "ref changed")
        elif ends[0] != self._as_recorded(ends[1]):
            self._differ(Difference(path, *ends), "ref changed", "it leads to another commit")

    def _compare_commit(self, old: Commit, new: Commit, path: Path) -> bool:
        if old.id == new.id:
            return True
        so_far = self._differences
        parents = [self._as_recorded(parent) for parent in new.parents]
        if list(old.parents) != parents:
            difference = Difference(
                (*path, "parents"), " ".join(old.parents), " ".join(new.parents)
            )
            self._differ(difference, "commit changed", f'"{_title(old)}" has other parents')
        self._compare(
            old.message, self._as_recorded(new.message), (*path, "message"), "commit changed"
        )
        self._compare(old.author, new.author, (*path, "author"), "commit changed")
        if old.tree != new.tree:
            self._compare_paths(old.paths, new.paths, (*path, "tree"), "commit changed")
            if not (old.has_all_paths and new.has_all_paths):
                difference = Difference((*path, "tree"), old.tree, new.tree)
                self._differ(
                    difference, "commit changed", "it changes more paths than a trace lists"
                )
        # Paired even if they differ, so that their children are not reported for the same cause.
        self._paired.setdefault(new.id[:_SHORTEST_ID], {}).setdefault(new.id, old.id)
        if is_same := self._differences == so_far:
            self._findings.tolerate(self._place, [Difference(path, old.id, new.id, _SAME_MEANING)])
            if old.parents == tuple(self.same.get(parent, parent) for parent in new.parents):
                self.same[new.id] = old.id
        return is_same

    def _pairs(
        self, olds: tuple[PathChange, ...], news: tuple[PathChange, ...]
    ) -> Iterator[tuple[PathChange | None, PathChange | None]]:
        """Pairs the changed paths, also where a file's name holds a timestamp or an id."""
        by_path, recorded = {new.path: new for new in news}, {old.path for old in olds}
        alike: dict[object, list[PathChange]] = {}
        for new in (new for new in news if new.path not in recorded):
            alike.setdefault(self._comparer.outline(new.path, path=("file_name",)), []).append(new)
        for old in olds:
            found = by_path.get(old.path)
            others = (
                []
                if found
                else alike.get(self._comparer.outline(old.path, path=("file_name",)), [])
            )
            for new in others:
                if not self._comparer.compare(
                    old.path, new.path, self._end, path=("file_name",)
                ).real:
                    self._compare(old.path, new.path, ("file_name",), "commit changed")
                    others.remove(found := new)
                    break
            yield old, found
        yield from ((None, new) for others in alike.values() for new in others)

    def _compare_paths(
        self, olds: tuple[PathChange, ...], news: tuple[PathChange, ...], path: Path, cause: str
    ) -> None:
        so_far = self._differences
        for old, new in self._pairs(olds, news):
            either = old or new
            assert either
            if self._differences - so_far >= _MOST_PATHS_REPORTED:
                return
            at = (*path, either.path)
            if _state(old) == _state(new) and old and new and old.id == self._as_recorded(new.id):
                continue
            # On either side, because an accepted baseline was a replay.
            if either.is_only_redacted and not (old and new):
                self._findings.tolerate(
                    self._place, [Difference(at, _state(old), _state(new), _REDACTED)]
                )
                continue
            detail = self._why(either.path)
            if not (old and new) or _state(old) != _state(new):
                where = (
                    "only the recording"
                    if not new
                    else "only the replay"
                    if not old
                    else "each run"
                )
                detail = (
                    detail
                    or f"{where} has {'this' if not (old and new) else 'another'} change to {either.path}"
                )
                self._differ(Difference(at, _state(old), _state(new)), cause, detail)
            elif old.content is None or new.content is None:
                self._differ(
                    Difference(at, old.id, new.id),
                    cause,
                    detail or f"{either.path} has other content",
                )
            else:
                self._compare_content(old.content.read(), new.content.read(), at, cause, detail)
                if old.content == new.content:
                    self.same[new.id] = old.id

    def _compare_content(
        self, old: bytes, new: bytes, path: Path, cause: str, detail: str = ""
    ) -> None:
        if not all(isinstance(text_or_bytes(data), str) for data in (old, new)):
            self._compare(old, new, path, cause, detail)
            return
        texts = os.fsdecode(old), self._as_recorded(os.fsdecode(new))
        olds, news = (text.splitlines(keepends=True) for text in texts)
        if len(olds) == len(news) and self._comparer.compare(*texts, self._end, path=path).real:
            # By line, as files are compared, so that it folds under the change to the file.
            differing = (pair for pair in zip(olds, news, strict=True) if pair[0] != pair[1])
            if not all(self._compare(*pair, path, cause, detail) for pair in differing):
                return
        self._compare(*texts, path, cause, detail)

    @cached_property
    def _digests(self) -> list[dict[str, str]]:
        """The digests of each run's files as the run began, by absolute path."""
        return [
            {
                os.path.join(t.run.workspace, item.path): item.digest
                for item in t.snapshot
                if item.type != "folder"
            }
            for t in (self._recorded, self._replayed)
        ]

    @cached_property
    def _written(self) -> set[str]:
        return {
            os.path.join(trace.run.workspace, change.path)
            for trace in (self._recorded, self._replayed)
            for change in trace.of_type(FileChange)
        }

    def _absolute(self, path: str) -> str:
        repositories = self._recorded.run.repositories
        tops = (r.work_tree for r in repositories if r.common_folder == self._git_folder)
        return os.path.join(next(tops, os.path.dirname(self._git_folder)), path)

    def _why(self, path: str) -> str:
        absolute = self._absolute(path)
        old, new = (digests.get(absolute) for digests in self._digests)
        if old == new or absolute in self._written or self._replayed.run.code != "current":
            return ""
        verb = "added" if old is None else "deleted" if new is None else "changed"
        return (
            f"{path} was {verb} in your project after the recording, and the agent's git command "
            "took that along. `--code recorded` replays with the files as they were"
        )
