"""Compares what an agent does on a timer: the beats of a heartbeat, and the lines that one prints."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import product

from replay_mocks.exchange import Exchange
from replay_mocks.matching.differences import Difference
from replay_mocks.matching.doubts import Doubt
from replay_runner.calls import repeats
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from replay_runner.verdict.facts import observations_of
from replay_runner.verdict.findings import Findings, subject
from replay_runner.verdict.report import Place

CLOCK_SLACK = 0.08
"""The agent's clock and the runner's start this far apart on a busy machine."""
_ON_A_TIMER = "a timer with the same period repeats it for as long as the run lasts"
_FEWEST_LINES = 2
_JITTER_FACTOR, _JITTER_SECONDS = 1.4, 0.1
_PERIOD_SHARE, _PERIOD_SECONDS = 0.2, 0.05
_REPEATED = re.compile(rb"([^\d\n]{1,16}?)\1+")
_MOST_MARKS = 8

type Counts = dict[tuple[int, int], str]
"""How often a timer may have printed in each of two runs, with the reason for tolerating it."""


def is_clearly_longer(one: float, other: float) -> bool:
    return one > _JITTER_FACTOR * other + _JITTER_SECONDS


def _after_the_work(times: Sequence[float], work: Sequence[Exchange], period: float) -> int | None:
    """Returns how many of a timer's turns followed the agent's requests. None if they stopped well before."""
    end = max((exchange.finished_at for exchange in work), default=0)
    if not times or is_clearly_longer(end - max(times), period):
        return None
    return sum(time > end for time in times)


def _end_with_the_work(
    times: Sequence[Sequence[float]], work: Sequence[Sequence[Exchange]], period: float
) -> bool:
    """Whether the runs' lengths explain the number of turns. A loop with a count of its own fails this."""
    old, new = (_after_the_work(*run, period) for run in zip(times, work, strict=True))
    return len(times[0]) == len(times[1]) or (old is not None and old == new)


def compare_heartbeat(
    beats: tuple[Sequence[Exchange], Sequence[Exchange]],
    others: tuple[Sequence[Exchange], Sequence[Exchange]],
    findings: Findings,
) -> None:
    """Compares the beats' period and how long they go on, in place of their number."""
    olds, news = beats
    period = repeats.period_of(olds)
    now = repeats.period_of(news) if len(news) > 1 else period
    place = Place(
        step=olds[0].step, replay_step=news[0].step if news else None, subject=subject(olds[0])
    )
    counts = (f"{len(each)} times" for each in beats)
    difference = Difference(("heartbeat",), next(counts), next(counts), _ON_A_TIMER)
    has_other_period = abs(period - now) > min(period, now) * _PERIOD_SHARE + _PERIOD_SECONDS
    times = [[beat.at for beat in run] for run in beats]
    if has_other_period or not _end_with_the_work(times, others, period):
        changed = Difference(difference.path, difference.recorded, difference.replayed)
        findings.doubt(place, changed, Doubt.REPEATS, "heartbeat changed")
    elif len(olds) != len(news):
        findings.tolerate(place, [difference])


def _ticks(trace: Trace) -> dict[str, list[float]]:
    """Returns when each timer of a background thread ran out, by its period."""
    ticks = defaultdict(list)
    for wait in observations_of(trace).waits:
        if not wait.is_main_thread:
            ticks[f"{wait.end - wait.start:.2g}"].append(wait.end - trace.run.clock_start)
    return ticks


def counts_of_timers(traces: tuple[Trace, Trace], allowed: Collection[Doubt]) -> Counts:
    ticks, work = list(map(_ticks, traces)), [trace.of_type(Http) for trace in traces]
    reasons: dict[tuple[int, int], str] = {}
    for period in ticks[0].keys() & ticks[1].keys():
        times = ticks[0][period], ticks[1][period]
        is_certain = _end_with_the_work(times, work, float(period))
        # A loop may print before it waits, and a run may end between a wait and its line.
        for more in product((-1, 0, 1), repeat=2):
            counts = len(times[0]) + more[0], len(times[1]) + more[1]
            if is_certain and more[0] == more[1]:
                reasons[counts] = _ON_A_TIMER
            elif Doubt.REPEATS in allowed:
                reasons.setdefault(counts, Doubt.REPEATS)
    return reasons


def lines_of_timers(old: bytes, new: bytes, reasons: Counts) -> dict[bytes, str]:
    """Returns each line that both runs printed as often as one timer ran out, with why it may differ."""
    olds, news = (Counter(text.splitlines(keepends=True) if reasons else ()) for text in (old, new))
    return {
        line: reasons[count, news[line]]
        for line, count in olds.items()
        if count >= _FEWEST_LINES and (count, news[line]) in reasons
    }


def split_at_mark(text: bytes, mark: bytes) -> list[bytes]:
    """Splits a text at a mark, but not within a word or a number, as at the dot of `1.5`."""
    spelled = re.escape(mark)
    return re.split(rb"(?<!\w)%b|%b(?!\w)" % (spelled, spelled), text)


def mark_of_timer(
    old: bytes, new: bytes, reasons: Counts, allowed: Collection[Doubt]
) -> tuple[bytes, str] | None:
    """Returns what a timer printed with no newline, such as a dot, and why it may differ."""
    found = Counter[bytes]()
    for run in _REPEATED.finditer(old + b"\n" + new) if reasons else ():
        if run[1].strip() and not (len(run[1]) == 1 and run[1].isalpha()):
            found[run[1]] += len(run[0]) // len(run[1])
    for mark, _ in found.most_common(_MOST_MARKS):
        was, now = (len(split_at_mark(text, mark)) - 1 for text in (old, new))
        if (was, now) in reasons:
            return mark, reasons[was, now]
        # The other output may have the mark too, and then as often in both runs.
        is_beside_others = any(was - ticks[0] == now - ticks[1] > 0 for ticks in reasons)
        if is_beside_others and Doubt.REPEATS in allowed:
            return mark, Doubt.REPEATS
    return None
