"""Compares what the files of two runs held before they were removed or overwritten.

An overwritten content counts only if a request or a command began while the file held it. Where one
thread or task made both the content and a request, the file must hold it at that request in both runs.
"""

import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain, permutations, zip_longest
from typing import NamedTuple

from replay_mocks.matching.doubts import Doubt
from replay_runner.trace.events import FileChange
from replay_runner.trace.held_contents import HeldContent
from replay_runner.trace.reader import Trace
from replay_runner.trace.sqlite_pages import is_database
from replay_runner.verdict.concurrency import answered_at
from replay_runner.verdict.ending import MOST_REPORTED, Ending
from replay_runner.verdict.file_order import Pair
from replay_runner.verdict.findings import Findings
from replay_runner.verdict.report import Place
from replay_runner.verdict.senders import SentRequests
from replay_runner.verdict.versions import VersionComparer

HELD_AT_A_REQUEST = "file held something else during a request"
_LOCK = re.compile(r"[./](?:lock|lck)\Z")
_HOLDER = "what a lock file says of the process that holds it"
_OTHER_MODE = "file had another mode for a while"
_LARGEST_LOCK = 256
_NEAR = 4
"""How many places apart two runs may have a content, as when their threads take turns differently."""
_NAME = ("file_name",)
_NOT_WRITTEN = b"(not written yet, or removed)"


class _Content(NamedTuple):
    data: bytes
    has_stood: bool
    """Whether others had the time to see it."""
    start: float = 0
    end: float = 0
    writer: str = ""
    mode: str = ""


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


class _Both(NamedTuple):
    """What a file held in the recording and in the replay."""

    path: str
    old: bytes
    new: bytes
    request: Pair | None = None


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
    contents, changed, reported = VersionComparer(ending), set[str](), 0
    sent = SentRequests(traces, requests)
    found = {
        "removed file changed": _of_removed(removed[0], removed[1], ending),
        HELD_AT_A_REQUEST: (
            both
            for sides in files
            if sides[0].path not in changed
            for both in _at_requests(sides, sent)
        ),
        "overwritten file changed": (
            both
            for sides in files
            if sides[0].path not in changed
            for both in _of_overwritten(sides, ending, contents)
        ),
        _OTHER_MODE: chain.from_iterable(map(_modes, files)),
    }
    for cause, pairs in found.items():
        for path, old, new, request in (both for both in pairs if counts(both.path)):
            place = Place(step=ending.last_step, subject=path)
            if request:
                place = Place(step=request[0].step, replay_step=request[1].step, subject=path)
            for comparison in contents.compare(path, old, new):
                findings.tolerate(place, comparison.tolerated)
                for difference in comparison.real[:1]:
                    if names_a_holder(path, old, new) and cause != _OTHER_MODE:
                        findings.tolerate(place, [replace(difference, reason=_HOLDER)])
                        continue
                    changed.add(path)
                    reported += 1
                    findings.doubt(place, difference, Doubt.LOST_CONTENT, cause)
            if reported >= MOST_REPORTED:
                return


def names_a_holder(path: str, *contents: bytes) -> bool:
    """Whether these are the contents of a lock file. Those of package managers are far larger."""
    are_short = all(data != _NOT_WRITTEN and len(data) <= _LARGEST_LOCK for data in contents)
    return are_short and bool(_LOCK.search(path))


def _modes(sides: _Sides) -> Iterator[_Both]:
    olds, news = ({each.mode for each in side.lost if each.has_stood} for side in sides)
    if olds and news and olds != news:
        old, new = (f"mode {', '.join(sorted(modes))}".encode() for modes in (olds, news))
        yield _Both(sides[0].path, old, new)


def _contents(trace: Trace, name: str, *, has_one_salt: bool) -> _Contents:
    contents = defaultdict(list)
    for fact in trace.facts(name):
        form, has_stood, mode, start, writer, path = HeldContent.of_fact(fact.value)
        data = fact.body.read()
        if form == "digest" and not has_one_salt:
            data = data.partition(b",")[0]
        contents[path].append(_Content(data, has_stood, start, fact.at, writer, mode))
    return contents


def _of_removed(olds: _Contents, news: _Contents, ending: Ending) -> Iterator[_Both]:
    """Yields the contents to compare of the files that both runs removed."""
    for path, new_path in _paired(olds, news, ending):
        # Threads may take their turns at one path in any order.
        sides = (dict.fromkeys(each.data for each in side) for side in (olds[path], news[new_path]))
        gone, added = (
            [data for data in own if data not in other] for own, other in permutations(sides)
        )
        for old, new in zip_longest(gone, added, fillvalue=b""):
            yield _Both(path, old, new)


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


def _of_overwritten(sides: _Sides, ending: Ending, versions: VersionComparer) -> Iterator[_Both]:
    """Yields the contents that only one run had, each with its counterpart."""
    old, new = sides
    # Any thread may open a database at any time, also for a query.
    if any(is_database(each.data) for each in (*old.overwritten, *new.overwritten)):
        return
    pairs = dict.fromkeys(_with_counterparts(old, new, ending, versions, is_recorded=True))
    pairs |= dict.fromkeys(_with_counterparts(new, old, ending, versions, is_recorded=False))
    yield from (_Both(old.path, *pair) for pair in pairs)


def _with_counterparts(
    own: _File, other: _File, ending: Ending, versions: VersionComparer, *, is_recorded: bool
) -> Iterator[tuple[bytes, bytes]]:
    """Yields each content that stood and that the other run never had, with its nearest there."""
    path, had = ("files", own.path), other.had()
    mine, theirs = (
        [each.data for each in side.overwritten if each.has_stood] for side in (own, other)
    )

    def outline(data: bytes) -> int:
        return ending.comparer.outline(os.fsdecode(data), path=path)

    def in_order(data: bytes, counterpart: bytes) -> tuple[bytes, bytes]:
        return (data, counterpart) if is_recorded else (counterpart, data)

    def fits(pair: tuple[bytes, bytes]) -> bool:
        return versions.are_alike(own.path, *pair)

    # A timer may have a file written more often in one run, and then with other times in it.
    outlines = set(map(outline, had)) if len(mine) != len(theirs) else set()
    for place, data in enumerate(mine):
        if data not in had and not (outlines and outline(data) in outlines):
            at_place = in_order(data, theirs[place] if place < len(theirs) else b"")
            near = (in_order(data, each) for each in theirs[max(place - _NEAR, 0) : place + _NEAR])
            yield next(filter(fits, (at_place, *near)), at_place)


def _at_requests(sides: _Sides, sent: SentRequests) -> Iterator[_Both]:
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
                    yield _Both(sides[0].path, next(held), next(held), pair)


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
