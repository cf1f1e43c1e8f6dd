"""Compares how long the agent waited between two requests.

The time between them is the most that it can have waited. The least is the sum of the sleeps and
timeouts that ran out there. A wait has changed if one run's least is clearly over the other's most,
so a busy machine cannot make one up.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence

from replay_mocks import hooks
from replay_mocks.exchange import Exchange
from replay_mocks.matching.differences import Difference
from replay_mocks.matching.doubts import Doubt
from replay_mocks.matching.observations import Wait
from replay_runner.trace.events import Command, Http
from replay_runner.trace.reader import Trace
from replay_runner.verdict.facts import observations_of
from replay_runner.verdict.findings import Findings, place_of
from replay_runner.verdict.timers import is_clearly_longer

_CLOCK_SLACK = 0.08
"""The agent's clock and the runner's start this far apart on a busy machine."""


def _kind(wait: Wait) -> tuple[int, bool, str]:
    return wait.process, wait.is_main_thread, f"{wait.end - wait.start:.2g}"


class _Waits:
    """One run's waits, without the ticks of heartbeats and polls, which last as long as other work."""

    def __init__(self, trace: Trace) -> None:
        start = trace.run.clock_start
        exchanges = [(e.at, e.finished_at) for e in trace.of_type(Http)]
        commands = [(c.at, c.ended_at) for c in trace.of_type(Command)]
        self._moments = sorted(at for span in (*exchanges, *commands) for at in span)
        waits = [
            wait._replace(start=wait.start - start, end=wait.end - start)
            for wait in observations_of(trace).waits
        ]
        ticks = {_kind(wait) for wait in waits if self._is_beside_work(wait)}
        self._by_thread: dict[tuple[int, bool], list[Wait]] = defaultdict(list)
        for wait in sorted(waits, key=lambda wait: wait.end):
            if _kind(wait) not in ticks:
                self._by_thread[wait.process, wait.is_main_thread].append(wait)

    def _is_beside_work(self, wait: Wait) -> bool:
        slack = max(_CLOCK_SLACK, (wait.end - wait.start) / 10)
        slack = min(slack, (wait.end - wait.start) / 4)
        first = bisect_right(self._moments, wait.start + slack)
        return first < bisect_left(self._moments, wait.end - slack)

    def before(self, exchange: Exchange) -> float:
        """Returns the seconds for which the caller surely waited, since anything else last happened."""
        earlier, origin = bisect_left(self._moments, exchange.at), exchange.origin
        span = self._moments[earlier - 1] if earlier else 0, exchange.at
        # The main thread may wait before it starts another.
        of_main = sum(self._lengths(self._by_thread[origin.process, True], span))
        # Those of several other threads may have run side by side.
        of_others = (
            self._lengths(self._by_thread[origin.process, False], span) if origin.thread else []
        )
        return max([of_main, *of_others])

    def _lengths(self, waits: list[Wait], span: tuple[float, float]) -> list[float]:
        first, last = (bisect_right(waits, at + _CLOCK_SLACK, key=lambda w: w.end) for at in span)
        return [wait.end - wait.start for wait in waits[first:last]]


def compare_waits(
    recorded: Trace, replayed: Trace, pairs: Sequence[tuple[Exchange, Exchange]], findings: Findings
) -> None:
    # An outside source has its own times, and a fork's answers may ask for other waits.
    if recorded.run.source or replayed.run.source or replayed.run.variation:
        return
    waits = _Waits(recorded), _Waits(replayed)
    by_finish = sorted(pairs, key=lambda pair: pair[0].finished_at)
    tools = [hook.exchange for hook in hooks.hooks_in([old for old, _ in pairs])]
    begun, ended = sorted(e.at for e in tools), sorted(e.finished_at for e in tools)
    for pair in pairs:
        if bisect_left(begun, pair[0].at) > bisect_right(ended, pair[0].at):
            continue  # it may wait for a hooked function, which does not run in a replay
        count = bisect_right(by_finish, pair[0].at, key=lambda each: each[0].finished_at)
        last = by_finish[count - 1] if count else None
        gaps = [pair[n].at - (last[n].finished_at if last else 0) for n in (0, 1)]
        least = [waits[n].before(pair[n]) for n in (0, 1)]
        is_longer = [is_clearly_longer(least[n], gaps[1 - n]) for n in (0, 1)]
        if any(is_longer) and min(gaps) >= 0:
            old, new = (
                f"{least[n]:.1f} s" if is_longer[n] else f"at most {gaps[n]:.1f} s" for n in (0, 1)
            )
            findings.doubt(
                place_of(*pair), Difference(("wait",), old, new), Doubt.WAIT,
                "the wait before this request changed",
            )  # fmt: skip
