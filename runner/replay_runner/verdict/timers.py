"""Compares what an agent does on a timer: the beats of a heartbeat, and the lines that one prints."""

from collections import Counter
from collections.abc import Iterator, Sequence

from replay_mocks.exchange import Exchange
from replay_mocks.matching.differences import Difference
from replay_mocks.matching.doubts import Doubt
from replay_runner.calls import repeats
from replay_runner.trace.reader import Trace
from replay_runner.verdict.facts import observations_of
from replay_runner.verdict.findings import Findings, subject
from replay_runner.verdict.report import Place

ON_A_TIMER = "a timer with the same period repeats it for as long as the run lasts"
_FEWEST_LINES = 2
_JITTER_FACTOR, _JITTER_SECONDS = 1.4, 0.1
_PERIOD_SHARE, _PERIOD_SECONDS = 0.2, 0.05


def is_clearly_longer(one: float, other: float) -> bool:
    return one > _JITTER_FACTOR * other + _JITTER_SECONDS


def _end_of(beats: Sequence[Exchange], others: Sequence[Exchange], period: float) -> int | None:
    """Returns how many beats followed the agent's other requests. None if they stopped well before."""
    end = max((exchange.finished_at for exchange in others), default=0)
    if not beats or is_clearly_longer(end - beats[-1].finished_at, period):
        return None
    return sum(beat.at > end for beat in beats)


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
    difference = Difference(("heartbeat",), next(counts), next(counts), ON_A_TIMER)
    has_other_period = abs(period - now) > min(period, now) * _PERIOD_SHARE + _PERIOD_SECONDS
    ends = [_end_of(*each, period) for each in zip(beats, others, strict=True)]
    has_other_end = len(olds) != len(news) and (None in ends or ends[0] != ends[1])
    if has_other_period or has_other_end:
        changed = Difference(difference.path, difference.recorded, difference.replayed)
        findings.doubt(place, changed, Doubt.REPEATS, "heartbeat changed")
    elif len(olds) != len(news):
        findings.tolerate(place, [difference])


def _ticks(trace: Trace) -> dict[str, int]:
    """Returns how often each timer of a background thread ran out, by its period."""
    waits = (wait for wait in observations_of(trace).waits if not wait.is_main_thread)
    return Counter(f"{wait.end - wait.start:.2g}" for wait in waits)


def lines_of_timers(recorded: Trace, replayed: Trace, old: bytes, new: bytes) -> Iterator[bytes]:
    """Yields each line that both runs printed just as often as one background timer ran out."""
    ticks = _ticks(recorded), _ticks(replayed)
    counts = {(ticks[0][period], ticks[1][period]) for period in ticks[0].keys() & ticks[1].keys()}
    if counts:
        olds, news = (Counter(text.splitlines(keepends=True)) for text in (old, new))
        for line, count in olds.items():
            near = ((count + a, news[line] + b) for a in (-1, 0) for b in (-1, 0))
            if count >= _FEWEST_LINES and news[line] and not counts.isdisjoint(near):
                yield line
