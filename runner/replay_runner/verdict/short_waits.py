"""Compares the waits of under 90 ms that pace many requests, as those of a rate limiter do.

One such wait is lost in jitter, so they are added up, for each program's main thread and for its
others. Polls and spinners wait in short steps too, as often as their work's length asks. A wait
therefore counts only if it fits between two requests, with no command starting or ending there.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from replay_mocks import hooks
from replay_mocks.exchange import Exchange
from replay_mocks.matching.differences import Difference
from replay_mocks.matching.doubts import Doubt
from replay_mocks.matching.observations import Wait
from replay_runner.trace.events import Command
from replay_runner.trace.reader import Trace
from replay_runner.verdict.concurrency import answered_at
from replay_runner.verdict.facts import observations_of
from replay_runner.verdict.findings import Findings, place_of
from replay_runner.verdict.timers import CLOCK_SLACK, is_clearly_longer

_FEWEST = 5
_MOST_SKIPPED = 0.15
"""A replay may leave this much of a call out of the monotonic clock."""
_ROUNDING = 0.001
_MOST_TRIED = 128

type _Pair = tuple[Exchange, Exchange]


def _length(wait: Wait) -> float:
    return round(wait.end - wait.start, 3)


def _total(waits: Sequence[Wait]) -> float:
    return sum(map(_length, waits))


@dataclass
class _Pace:
    """How one run spaced the requests of a program's main thread, or of its other threads."""

    short: list[Wait]
    """The short waits that may have lain between them."""
    pacing: list[Wait]
    """Of those, the ones that were no poll for a command."""
    long: list[Wait]
    gaps: list[float]
    """Before each request but the first, the time for which none was open."""
    calls: list[float]

    def fitting(self, length: float) -> int:
        return sum(gap > length - _ROUNDING for gap in self.gaps)


def _pace(
    requests: list[Exchange], waits: list[Wait], long: list[Wait], moments: list[float]
) -> _Pace:
    """`moments` are the sorted times at which a command began or ended."""
    in_order = sorted(requests, key=lambda request: request.at)
    answered = list(accumulate(map(answered_at, in_order), max))
    begin, end = answered[0], in_order[-1].at

    def is_near(wait: Wait) -> bool:
        return wait.end > begin - CLOCK_SLACK and wait.start < end + CLOCK_SLACK

    def is_pacing(wait: Wait) -> bool:
        first = bisect_left(moments, wait.start - CLOCK_SLACK)
        is_beside_a_command = first < bisect_right(moments, wait.end + CLOCK_SLACK)
        return not wait.is_after_a_poll and (wait.is_constant or not is_beside_a_command)

    short = list(filter(is_near, waits))
    return _Pace(
        short, list(filter(is_pacing, short)), list(filter(is_near, long)),
        [request.at - before for request, before in zip(in_order[1:], answered, strict=False)],
        [answered_at(request) - request.at for request in requests],
    )  # fmt: skip


def _has_constant_sleeps(run: _Pace, other: _Pace) -> bool:
    """Whether one run slept for a fixed time between its requests, and the other clearly less."""
    lengths, others = (
        Counter(_length(wait) for wait in waits if wait.is_constant)
        for waits in (run.pacing, other.short)
    )
    # A poll sleeps several times in one gap, and a spinner also sleeps where there is none.
    fixed = {
        length: count
        for length, count in lengths.items()
        if _FEWEST <= count <= run.fitting(length) + 2 and others[length] * 2 < count
    }
    total = sum(length * count for length, count in fixed.items())
    changed = [w for w in other.short if _length(w) in fixed or _length(w) not in lengths]
    return is_clearly_longer(total, _total(changed) + max(_total(other.long) - _total(run.long), 0))


def _has_no_time_for_waits(run: _Pace, other: _Pace, *, is_replay: bool) -> bool:
    """Whether one run's waits would not fit between the other's requests."""
    if not _FEWEST <= len(run.pacing) <= 4 * len(run.gaps):
        return False
    # A limiter that goes by the clock waits less where the calls take longer.
    longer_calls = sum(
        max(theirs - own, 0) + is_replay * min(theirs, _MOST_SKIPPED)
        for own, theirs in zip(run.calls, other.calls, strict=True)
    )
    least = min(_total(run.pacing), sum(max(gap, 0) for gap in run.gaps))
    is_more = is_clearly_longer(_total(run.pacing), _total(other.short))
    return is_more and is_clearly_longer(least, sum(max(g, 0) for g in other.gaps) + longer_calls)


def _may_lie_in(spans: list[tuple[float, float]], wait: Wait) -> bool:
    count = bisect_right(spans, (wait.start + CLOCK_SLACK, 0))
    return any(
        end > wait.end - CLOCK_SLACK and end - start > _length(wait) - _ROUNDING
        for start, end in spans[max(count - _MOST_TRIED, 0) : count]
    )


def _by_thread(trace: Trace, waits: Sequence[Wait]) -> dict[tuple[int, bool], list[Wait]]:
    found, start = defaultdict(list), trace.run.clock_start
    for wait in waits:
        moved = wait._replace(start=wait.start - start, end=wait.end - start)
        found[wait.process, wait.is_main_thread].append(moved)
    return found


def compare_short_waits(
    traces: tuple[Trace, Trace], pairs: Sequence[_Pair], findings: Findings
) -> None:
    if len(pairs) < _FEWEST or not all(trace.run.evidence for trace in traces):
        return
    seen = [observations_of(trace) for trace in traces]
    if any(each.short_waits is None for each in seen) or not any(e.short_waits for e in seen):
        return
    short = [_by_thread(t, each.short_waits or ()) for t, each in zip(traces, seen, strict=True)]
    long = [_by_thread(trace, each.waits) for trace, each in zip(traces, seen, strict=True)]
    moments = [sorted(at for c in t.of_type(Command) for at in (c.at, c.ended_at)) for t in traces]
    groups: dict[tuple[tuple[int, bool], ...], list[_Pair]] = defaultdict(list)
    for pair in (pair for pair in pairs if not pair[0].origin.is_a_browser):
        groups[tuple((e.origin.process, not e.origin.thread) for e in pair)].append(pair)
    # A hooked function does not run in a replay, and nor do its waits.
    tools = sorted(
        (h.exchange.at, h.exchange.finished_at) for h in hooks.hooks_in([p[0] for p in pairs])
    )
    for threads, group in groups.items():
        if len(group) < _FEWEST:
            continue
        old, new = (
            _pace(
                [pair[n] for pair in group], short[n][threads[n]], long[n][threads[n]], moments[n]
            )
            for n in (0, 1)
        )
        old.pacing = [wait for wait in old.pacing if not _may_lie_in(tools, wait)]
        if (
            _has_constant_sleeps(old, new)
            or _has_constant_sleeps(new, old)
            or _has_no_time_for_waits(old, new, is_replay=False)
            or _has_no_time_for_waits(new, old, is_replay=True)
        ):
            was, now = (
                f"{len(p.short)} short waits, {_total(p.short):.1f} s in all" for p in (old, new)
            )
            cause = "the waits between requests changed"
            findings.doubt(place_of(*group[1]), Difference(("wait",), was, now), Doubt.WAIT, cause)
