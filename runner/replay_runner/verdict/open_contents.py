"""Compares what files and SQLite rows held as each request began, where the run later changed that.

What stays to the end is compared as a final content, and its place is a matter of the order.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

from replay_mocks.matching.doubts import Doubt
from replay_runner.trace import sqlite_pages
from replay_runner.trace.events import FileChange
from replay_runner.trace.held_contents import OpenContent
from replay_runner.trace.reader import Trace
from replay_runner.verdict import sqlite_files
from replay_runner.verdict.concurrency import unanswered_together
from replay_runner.verdict.contents import ContentComparer
from replay_runner.verdict.ending import Ending
from replay_runner.verdict.file_order import Pair
from replay_runner.verdict.findings import Findings
from replay_runner.verdict.lost_contents import HELD_AT_A_REQUEST, names_a_holder
from replay_runner.verdict.report import Place

type _Tables = dict[str, dict[str, Any]]


class _Versions:
    """One run's contents of a file, in their order."""

    def __init__(self) -> None:
        self.spans: list[OpenContent] = []
        self.readers: list[Callable[[], bytes]] = []

    def number_at(self, step: int) -> int | None:
        number = bisect_right(self.spans, step, key=lambda span: span.first) - 1
        return number if number >= 0 and step <= self.spans[number].last else None

    def is_last(self, number: int) -> bool:
        return number == len(self.spans) - 1

    @cached_property
    def _last_tables(self) -> _Tables:
        return _tables(self.readers[-1]()) or {}

    def changed_later(self, tables: _Tables) -> Iterator[tuple[str, str]]:
        """Yields the table and the name of each of these rows that did not stay as it is."""
        for table, rows in tables.items():
            if table.startswith("sqlite_"):  # a version that held a secret has none of these
                continue
            last = self._last_tables.get(table, {})
            yield from ((table, name) for name, row in rows.items() if last.get(name) != row)


def compare_open_contents(
    traces: tuple[Trace, Trace],
    requests: Sequence[Pair],
    counts: Callable[[str], bool],
    ending: Ending,
    findings: Findings,
) -> None:
    olds, news = map(_versions_in, traces)
    by_tools = {change.path for change in traces[0].of_type(FileChange) if change.written_by}
    reported = {divergence.subject for divergence in findings.divergences}
    paths = filter(counts, sorted((olds.keys() & news.keys()) - by_tools - reported))
    contents, alone = ContentComparer(ending), _made_alone(requests)
    for path in paths:
        for (old, new), was, now in _lost(path, olds[path], news[path], alone):
            place = Place(step=old.step, replay_step=new.step, subject=path)
            comparisons = contents.compare(was, now, ("files", path))
            for comparison in comparisons:
                findings.tolerate(place, comparison.tolerated)
            if difference := next((d for each in comparisons for d in each.real), None):
                findings.doubt(place, difference, Doubt.LOST_CONTENT, HELD_AT_A_REQUEST)
                break


def _made_alone(requests: Sequence[Pair]) -> list[Pair]:
    """Returns the recorded requests that were their process's only unanswered one, in order.

    At any other, what the files hold depends on which task was faster.
    """
    by_process = defaultdict(list)
    for old, _ in requests:
        by_process[old.origin.process].append(old)
    together = {step for sent in by_process.values() for step in unanswered_together(sent)}
    alone = (pair for pair in requests if pair[0].step not in together)
    return sorted(alone, key=lambda pair: pair[0].step)


def _versions_in(trace: Trace) -> dict[str, _Versions]:
    files: dict[str, _Versions] = defaultdict(_Versions)
    for fact in trace.facts("open content"):
        span = OpenContent.of_fact(fact.value)
        files[span.path].spans.append(span)
        files[span.path].readers.append(fact.body.read)
    return files


def _lost(
    path: str, old: _Versions, new: _Versions, requests: Sequence[Pair]
) -> Iterator[tuple[Pair, object, object]]:
    """Yields each request with the texts or the rows that differed then, and did not stay."""
    if len(old.spans) == len(new.spans) == 1:
        return
    seen = set()
    for pair in requests:
        first, second = old.number_at(pair[0].step), new.number_at(pair[1].step)
        if first is None or second is None or (first, second) in seen:
            continue
        seen.add((first, second))
        was, now = old.readers[first](), new.readers[second]()
        is_lost = (was and not old.is_last(first)) or (now and not new.is_last(second))
        if was == now or not is_lost or names_a_holder(path, was, now):
            continue
        if (olds := _tables(was)) is None or (news := _tables(now)) is None:
            yield pair, was, now
        else:
            rows = list(dict.fromkeys((*old.changed_later(olds), *new.changed_later(news))))
            yield pair, _only(rows, olds), _only(rows, news)


def _tables(data: bytes) -> _Tables | None:
    """Returns None for a text, and for a damaged database."""
    if not sqlite_pages.is_database(data):
        return None if data else {}
    return sqlite_files.contents(data)


def _only(rows: list[tuple[str, str]], tables: _Tables) -> _Tables:
    chosen: _Tables = {table: {} for table, _ in rows}
    for table, name in rows:
        if name in tables.get(table, {}):
            chosen[table][name] = tables[table][name]
    return chosen
