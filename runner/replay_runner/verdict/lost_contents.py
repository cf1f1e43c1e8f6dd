"""Compares what the files of two runs held before they were removed or overwritten.

An overwritten content counts only if a request or a command began while the file held it.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from itertools import permutations, zip_longest
from typing import NamedTuple

from replay_mocks.matching.doubts import Doubt
from replay_runner.trace.events import FileChange
from replay_runner.trace.reader import Trace
from replay_runner.verdict.contents import ContentComparer
from replay_runner.verdict.ending import MOST_REPORTED, Ending
from replay_runner.verdict.findings import Findings
from replay_runner.verdict.report import Place

_NAME = ("file_name",)


class _Content(NamedTuple):
    data: bytes
    has_stood: bool
    """Whether others had the time to see it."""


type _Contents = dict[str, list[_Content]]


def compare_lost_contents(
    traces: tuple[Trace, Trace], counts: Callable[[str], bool], ending: Ending, findings: Findings
) -> None:
    has_one_salt = not any(f.value.startswith("salt ") for t in traces for f in t.facts("no key"))
    removed, overwritten = (
        [_contents(trace, name, has_one_salt=has_one_salt) for trace in traces]
        for name in ("removed content", "overwritten content")
    )
    contents, reported = ContentComparer(ending), 0
    for cause, pairs in (
        ("removed file changed", _of_removed(removed[0], removed[1], ending)),
        ("overwritten file changed", _of_overwritten(traces, overwritten, removed, ending)),
    ):
        for path, old, new in (pair for pair in pairs if counts(pair[0])):
            place = Place(step=ending.last_step, subject=path)
            for comparison in contents.compare(old, new, ("files", path)):
                findings.tolerate(place, comparison.tolerated)
                for difference in comparison.real[:1]:
                    reported += 1
                    findings.doubt(place, difference, Doubt.LOST_CONTENT, cause)
            if reported >= MOST_REPORTED:
                return


def _contents(trace: Trace, name: str, *, has_one_salt: bool) -> _Contents:
    contents = defaultdict(list)
    for fact in trace.facts(name):
        form, stay, path = fact.value.split(" ", 2)
        data = fact.body.read()
        if form == "digest" and not has_one_salt:
            data = data.partition(b",")[0]
        contents[path].append(_Content(data, stay == "stood"))
    return contents


def _of_removed(
    olds: _Contents, news: _Contents, ending: Ending
) -> Iterator[tuple[str, bytes, bytes]]:
    """Yields the contents to compare of the files that both runs removed."""
    for path, new_path in _paired(olds, news, ending):
        # Threads may take their turns at one path in any order.
        gone, added = (
            [content.data for content in own if content not in other]
            for own, other in permutations(
                (dict.fromkeys(olds[path]), dict.fromkeys(news[new_path]))
            )
        )
        for old, new in zip_longest(gone, added, fillvalue=b""):
            yield path, old, new


def _of_overwritten(
    traces: tuple[Trace, Trace],
    overwritten: list[_Contents],
    removed: list[_Contents],
    ending: Ending,
) -> Iterator[tuple[str, bytes, bytes]]:
    """Yields the contents that stood in one run and that the other never had, each with its counterpart."""
    if not any(overwritten):
        return
    changes = [trace.of_type(FileChange) for trace in traces]
    by_tools = {change.path for change in changes[0] if change.written_by}
    finals = [{change.path: change.body for change in side} for side in changes]
    paths = ({*overwritten[side], *removed[side], *finals[side]} for side in (0, 1))
    for pair in _paired(sorted(next(paths)), sorted(next(paths)), ending):
        lost = [overwritten[side].get(path, []) for side, path in enumerate(pair)]
        if not any(lost) or pair[0] in by_tools:
            continue
        had = [
            {content.data for content in (*lost[side], *removed[side].get(path, ()))}
            | ({finals[side][path].read()} if path in finals[side] else set())
            for side, path in enumerate(pair)
        ]
        gone, added = ([c for c in lost[side] if c.data not in had[1 - side]] for side in (0, 1))
        if len(gone) != len(added):  # as when a timer has a file written
            gone, added = (
                _unlike(gone, had[1], pair[0], ending),
                _unlike(added, had[0], pair[0], ending),
            )
        for old, new in zip_longest(gone, added, fillvalue=_Content(b"", has_stood=False)):
            if old.has_stood or new.has_stood:
                yield pair[0], old.data, new.data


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
