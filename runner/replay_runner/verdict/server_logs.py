"""Explains what varies in a server's log: the durations in it, and how its callers' lines interleave.

Invariants:
- No line is added or dropped, and the caller still compares all that is not explained.
- A line moves only among those that were written while callers' requests overlapped.
"""

import os
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from replay_mocks.exchange import Exchange
from replay_mocks.matching import durations, timestamps
from replay_mocks.matching.differences import Difference
from replay_mocks.matching.durations import Label
from replay_mocks.matching.provenance import answer_text
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from replay_runner.verdict.ending import Ending
from replay_runner.verdict.replies import given_by_callers, inbound

_PATH = ("stdout",)
_SPAN = "a duration that each run measured while it served the same request"
_ORDER = "the order of lines that were written while callers' requests overlapped"
_NUMBER = re.compile(r"(?<![\d.])(\d{1,18}(?:\.\d{1,24})?)(?!\.?\d)")
_GIVEN_LENGTH = re.compile(rb"(?i)(?:duration|time|length)\w{0,20}\W{1,8}(\d{1,18}(?:\.\d{1,24})?)")
_UNSEEN = re.compile(r"\x1b\[[\d;:]*m|\s")
_SLACK = 0.1
"""By how much the agent's clock may part from the times at which its traffic was seen."""
_AFTER_THE_REPLY = 0.5
"""How long a server may go on logging about a request that it has answered."""
_MOST_TRIED = 32

type _Span = tuple[float, float]


@dataclass(frozen=True)
class _Line:
    text: str
    seen_at: float
    stamped_at: float | None
    """The time that the line itself gives, from the run's start."""

    @property
    def at(self) -> float:
        return self.seen_at if self.stamped_at is None else self.stamped_at

    @cached_property
    def pieces(self) -> list[str]:
        """The text, with its numbers at the odd places."""
        return _NUMBER.split(self.text)

    @cached_property
    def labels(self) -> dict[int, Label]:
        """The label of each piece that is called a duration."""
        pieces = self.pieces
        found = {
            n: Label.of("".join(pieces[max(n - 9, 0) : n]), pieces[n + 1])
            for n in range(1, len(pieces), 2)
        }
        return {n: label for n, label in found.items() if label}

    @property
    def without_durations(self) -> str:
        return "".join("" if n in self.labels else piece for n, piece in enumerate(self.pieces))


def _times_of_lines(trace: Trace) -> dict[str, deque[float]]:
    """Returns when each line was written, by its text without colours or spaces."""
    times = [e.at for e in trace.streams("stdout") for _ in range(e.body.read().count(b"\n"))]
    lines = os.fsdecode(trace.stream_bytes("stdout")).split("\n")
    by_text: dict[str, deque[float]] = defaultdict(deque)
    for line, at in zip(lines, times, strict=False):
        by_text[_UNSEEN.sub("", line)].append(at)
    return by_text


def _lines_of(trace: Trace, output: bytes) -> list[_Line]:
    """Times the lines of `output`, which is the trace's own, or what is left of it on a screen."""
    written, run = _times_of_lines(trace), trace.run
    seen_at, lines = 0.0, []
    for text in os.fsdecode(output).split("\n")[:-1]:
        if times := written.get(_UNSEEN.sub("", text)):
            seen_at = times.popleft()
        stamps = (time - run.clock_start for time in timestamps.fine_times_in(text, run.utc_offset))
        stamped_at = next((at for at in stamps if 0 <= at <= seen_at + 1), None)
        lines.append(_Line(text, seen_at, stamped_at))
    return lines


def _overlaps(requests: Sequence[Http]) -> list[list[Http]]:
    """Returns each group of requests that overlapped."""
    groups: list[list[Http]] = []
    end = -1.0
    for request in requests:
        if request.at >= end:
            groups.append([])
        groups[-1].append(request)
        end = max(end, request.finished_at)
    return [group for group in groups if len(group) > 1]


def _lies_in(span: _Span, request: Exchange) -> bool:
    return request.at - _SLACK <= span[0] <= request.finished_at and (
        span[1] <= request.finished_at + _AFTER_THE_REPLY
    )


def _holds(span: _Span, call: Exchange, slack: float) -> bool:
    return span[0] - slack <= call.at and call.finished_at <= span[1] + slack


class ServerLog:
    def __init__(
        self,
        recorded: Trace,
        replayed: Trace,
        calls: Sequence[tuple[Exchange, Exchange]],
        ending: Ending,
    ) -> None:
        self._recorded, self._replayed, self._ending = recorded, replayed, ending
        self._calls = sorted(calls, key=lambda pair: pair[0].at)
        self._requests = sorted(
            zip(inbound(recorded), inbound(replayed), strict=False), key=lambda pair: pair[0].at
        )

    def as_recorded(self, old: bytes, new: bytes) -> tuple[bytes, list[tuple[int, Difference]]]:
        """Returns the replayed output without what is explained, and that with its line's number."""
        if old == new or not self._requests:
            return new, []
        olds, news = _lines_of(self._recorded, old), _lines_of(self._replayed, new)
        explained = []
        for start, end in self._stretches(olds):
            before = news[start:end]
            news[start:end] = after = self._in_order_of(olds[start:end], before)
            if after != before:
                texts = ("\n".join(line.text for line in lines) for lines in (after, before))
                explained.append((start, Difference(_PATH, next(texts), next(texts), _ORDER)))
        lines = [line.text for line in news]
        for number, pair in enumerate(zip(olds, news, strict=False)):
            lines[number], differences = self._with_recorded_durations(*pair)
            explained += ((number, difference) for difference in differences)
        return b"\n".join([*map(os.fsencode, lines), new.rpartition(b"\n")[2]]), explained

    def _stretches(self, lines: Sequence[_Line]) -> Iterator[tuple[int, int]]:
        """Yields the range of the recorded lines that belong to each overlap."""
        by_time = sorted((line.at, number) for number, line in enumerate(lines))
        for group in _overlaps([old for old, _ in self._requests]):
            end = max(request.finished_at for request in group) + _AFTER_THE_REPLY
            within = by_time[bisect_left(by_time, (group[0].at,)) : bisect_left(by_time, (end,))]
            if numbers := [number for _, number in within]:
                yield min(numbers), max(numbers) + 1

    def _in_order_of(self, olds: Sequence[_Line], news: Sequence[_Line]) -> list[_Line]:
        """Puts each replayed line at its partner's place. Those with none fill the gaps in turn."""
        alike = defaultdict(list)
        for number, line in enumerate(news):
            alike[self._outline(line)].append(number)
        chosen: dict[int, int] = {}
        for needs_to_fit in (True, False):
            for place, old in enumerate(olds):
                left = [] if place in chosen else alike[self._outline(old)]
                fitting = (
                    n for n in left[:_MOST_TRIED] if not needs_to_fit or self._fit(old, news[n])
                )
                if (found := next(fitting, None)) is not None:
                    chosen[place] = found
                    left.remove(found)
        rest = iter(sorted({*range(len(news))} - {*chosen.values()}))
        order = (chosen[p] if p in chosen else next(rest, None) for p in range(len(olds)))
        return [news[number] for number in order if number is not None]

    def _outline(self, line: _Line) -> int:
        return self._ending.comparer.outline(line.without_durations, path=_PATH)

    def _fit(self, old: _Line, new: _Line) -> bool:
        text, _ = self._with_recorded_durations(old, new)
        return not self._ending.compare(old.text, text, _PATH).real

    def _with_recorded_durations(self, old: _Line, new: _Line) -> tuple[str, list[Difference]]:
        if old.stamped_at is None or new.stamped_at is None or old.text == new.text:
            return new.text, []
        pieces, differences = list(new.pieces), []
        # By their turn among the durations, since an id may hold any count of numbers.
        for (n, label), (m, other) in zip(old.labels.items(), new.labels.items(), strict=False):
            was, now = old.pieces[n], pieces[m]
            if was != now and label == other and self._are_spans(was, now, label, (old.at, new.at)):
                differences.append(Difference(_PATH, was, now, _SPAN))
                pieces[m] = was
        return "".join(pieces), differences

    def _are_spans(self, old: str, new: str, label: Label, ends: tuple[float, float]) -> bool:
        """Whether the times that end with two lines are the same part of the same request."""
        for unit in durations.units_if_measured(old, new, label):
            was, now = (
                (end - float(n) * unit, end) for n, end in zip((old, new), ends, strict=True)
            )
            is_fine = "." in old and "." in new
            if self._lie_in_one_request(was, now) and self._cover_the_same(
                was, now, is_fine=is_fine
            ):
                is_given = float(old) in self._given_lengths
                return not (is_given or self._ending.comparer.gave_numbers(old, new))
        return False

    def _lie_in_one_request(self, was: _Span, now: _Span) -> bool:
        begun = bisect_right(self._requests, was[0] + _SLACK, key=lambda pair: pair[0].at)
        latest_first = (self._requests[n] for n in reversed(range(begun)))
        return any(_lies_in(was, old) and _lies_in(now, new) for old, new in latest_first)

    def _cover_the_same(self, was: _Span, now: _Span, *, is_fine: bool) -> bool:
        """Whether both spans hold one call. Work with no call must be timed to a fraction."""
        first = bisect_left(self._calls, was[0] - _SLACK, key=lambda pair: pair[0].at)
        near = self._calls[first : bisect_right(self._calls, was[1], key=lambda pair: pair[0].at)]
        if not any(_holds(was, old, 0) for old, _ in near):
            return is_fine
        # At each answer a replay may move the wall clock on, which a duration's own clock does not count.
        ends = sorted(new.finished_at for _, new in near)
        for old, new in near:
            others = bisect_left(ends, new.finished_at) - bisect_left(ends, new.at)
            widened = now[0] - others * _SLACK, now[1]
            if _holds(was, old, _SLACK) and _holds(widened, new, _SLACK):
                return True
        return False

    @cached_property
    def _given_lengths(self) -> set[float]:
        """The lengths of time that callers and answers named, which are data."""
        texts = (*given_by_callers(self._recorded), *(answer_text(old) for old, _ in self._calls))
        return {float(number) for text in texts for number in _GIVEN_LENGTH.findall(text)} - {0}
