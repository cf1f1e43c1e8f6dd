"""Compares what the files of two runs held before they were removed or overwritten.

An overwritten content counts only if a request or a command began while the file held it. Where one
thread or task made both the content and a request, the file must hold it at that request in both runs.
"""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import permutations, zip_longest
from typing import NamedTuple

from replay_mocks.matching.doubts import Doubt
from replay_runner.trace.events import FileChange
from replay_runner.trace.reader import Trace
from replay_runner.verdict.concurrency import answered_at
from replay_runner.verdict.contents import ContentComparer
from replay_runner.verdict.ending import MOST_REPORTED, Ending
from replay_runner.verdict.file_order import Pair
from replay_runner.verdict.findings import Findings
from replay_runner.verdict.report import Place
from replay_runner.verdict.senders import SentRequests

_NAME = ("file_name",)
_NOT_WRITTEN = b"(not written yet, or removed)"


class _Content(NamedTuple):
    data: bytes
    has_stood: bool
    """Whether others had the time to see it."""
    start: float = 0
    end: float = 0
    writer: str = ""


class _File(NamedTuple):
    """One run's contents of a file."""

    path: str
    overwritten: list[_Content]
    lost: list[_Content]
    """Those and the removed ones, in their order."""
    final: FileChange | None

    def had(self) -> set[bytes]:
        return {each.data for each in self.lost} | (
            {self.final.body.read()} if self.final else set()
        )

    def held_at(self, at: float) -> bytes:
        later = bisect_right(self.lost, at, key=lambda each: each.end)
        if later < len(self.lost):
            return self.lost[later].data if self.lost[later].start <= at else _NOT_WRITTEN
        return (
            self.final.body.read() if self.final and self.final.written_at <= at else _NOT_WRITTEN
        )


type _Contents = dict[str, list[_Content]]
type _Sides = tuple[_File, _File]


def compare_lost_contents(
    traces: tuple[Trace, Trace],
    requests: Sequence[Pair],
    counts: Callable[[str], bool],
    ending: Ending,
    findings: Findings,
) -> None:
    has_one_salt = not any(f.value.startswith("salt ") for t in traces for f in t.facts("no key"))
    removed, overwritten = (
        [_contents(trace, name, has_one_salt=has_one_salt) for trace in traces]
        for name in ("removed content", "overwritten content")
    )
    if not any((*removed, *overwritten)):
        return
    files = list(_files(traces, overwritten, removed, ending))
    contents, changed, reported = ContentComparer(ending), set[str](), 0
    sent = SentRequests(traces, requests)
    unchanged = (sides for sides in files if sides[0].path not in changed)
    for cause, pairs in (
        ("removed file changed", _of_removed(removed[0], removed[1], ending)),
        (
            "overwritten file changed",
            (pair for sides in files for pair in _of_overwritten(sides, ending)),
        ),
        (
            "file held something else during a request",
            (pair for sides in unchanged for pair in _at_requests(sides, sent)),
        ),
    ):
        for path, old, new in (pair for pair in pairs if counts(pair[0])):
            place = Place(step=ending.last_step, subject=path)
            for comparison in contents.compare(old, new, ("files", path)):
                findings.tolerate(place, comparison.tolerated)
                for difference in comparison.real[:1]:
                    changed.add(path)
                    reported += 1
                    findings.doubt(place, difference, Doubt.LOST_CONTENT, cause)
            if reported >= MOST_REPORTED:
                return


def _contents(trace: Trace, name: str, *, has_one_salt: bool) -> _Contents:
    contents = defaultdict(list)
    for fact in trace.facts(name):
        form, stay, start, writer, path = fact.value.split(" ", 4)
        data = fact.body.read()
        if form == "digest" and not has_one_salt:
            data = data.partition(b",")[0]
        contents[path].append(_Content(data, stay == "stood", float(start), fact.at, writer))
    return contents


def _of_removed(
    olds: _Contents, news: _Contents, ending: Ending
) -> Iterator[tuple[str, bytes, bytes]]:
    """Yields the contents to compare of the files that both runs removed."""
    for path, new_path in _paired(olds, news, ending):
        # Threads may take their turns at one path in any order.
        sides = (dict.fromkeys(each.data for each in side) for side in (olds[path], news[new_path]))
        gone, added = (
            [data for data in own if data not in other] for own, other in permutations(sides)
        )
        for old, new in zip_longest(gone, added, fillvalue=b""):
            yield path, old, new


def _files(
    traces: tuple[Trace, Trace],
    overwritten: list[_Contents],
    removed: list[_Contents],
    ending: Ending,
) -> Iterator[_Sides]:
    """Yields each file that both runs changed, no tool did, and that lost a content in either."""
    changes = [{change.path: change for change in trace.of_type(FileChange)} for trace in traces]
    by_tools = {change.path for change in traces[0].of_type(FileChange) if change.written_by}
    olds, news = (sorted({*overwritten[n], *removed[n], *changes[n]}) for n in (0, 1))

    def side(number: int, path: str) -> _File:
        replaced = overwritten[number].get(path, [])
        lost = sorted((*replaced, *removed[number].get(path, ())), key=lambda each: each.end)
        return _File(path, replaced, lost, changes[number].get(path))

    for old, new in _paired(olds, news, ending):
        sides = side(0, old), side(1, new)
        if old not in by_tools and (sides[0].lost or sides[1].lost):
            yield sides


def _of_overwritten(sides: _Sides, ending: Ending) -> Iterator[tuple[str, bytes, bytes]]:
    """Yields the contents that stood in one run and that the other never had, each with its counterpart."""
    old, new = sides
    gone, added = (
        list({each.data: each for each in sorted(own.overwritten) if each.data not in had}.values())
        for own, had in ((old, new.had()), (new, old.had()))
    )
    gone, added = (sorted(side, key=lambda each: each.end) for side in (gone, added))
    if len(gone) != len(added):  # as when a timer has a file written
        gone, added = (
            _unlike(own, other.had(), old.path, ending)
            for own, other in ((gone, new), (added, old))
        )
    for was, now in zip_longest(gone, added, fillvalue=_Content(b"", has_stood=False)):
        if was.has_stood or now.has_stood:
            yield old.path, was.data, now.data


def _at_requests(sides: _Sides, sent: SentRequests) -> Iterator[tuple[str, bytes, bytes]]:
    """Yields what a file held in each run, at the first and last request that its writer made meanwhile."""
    steps = set()
    for number, own in enumerate(sides):
        writers = {each.writer for each in sides[1 - number].lost}
        for content in own.lost if len({each.writer for each in own.lost}) == 1 else ():
            during = sent.between(number, content.writer, content.start, content.end)
            for pair in during[:1] + during[-1:]:
                sender = sent.sender_of(1 - number, pair)
                if pair[0].step not in steps and sender and writers <= {sender}:
                    steps.add(pair[0].step)
                    held = (
                        side.held_at(answered_at(e)) for side, e in zip(sides, pair, strict=True)
                    )
                    yield sides[0].path, next(held), next(held)


def _unlike(own: list[_Content], others: set[bytes], path: str, ending: Ending) -> list[_Content]:
    """Returns the contents that have stood, and differ from all the others in more than made-up values."""

    def outline(data: bytes) -> int:
        return ending.comparer.outline(os.fsdecode(data), path=("files", path))

    outlines = set(map(outline, others))
    return [each for each in own if each.has_stood and outline(each.data) not in outlines]


def _paired(
    olds: Collection[str], news: Collection[str], ending: Ending
) -> Iterator[tuple[str, str]]:
    """Yields the paths that both runs have, also where each made up a part of its own."""
    unpaired, shared = defaultdict(list), set(olds) & set(news)
    for new in (path for path in news if path not in shared):
        unpaired[ending.comparer.outline(new, path=_NAME)].append(new)
    for old in olds:
        alike = [old] if old in shared else unpaired[ending.comparer.outline(old, path=_NAME)]
        if new := next((new for new in alike if not ending.compare(old, new, _NAME).real), ""):
            alike.remove(new)
            yield old, new
