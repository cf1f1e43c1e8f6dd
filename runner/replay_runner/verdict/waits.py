"""Compares how long the agent waited between two requests.

The time between them is the most that it can have waited. The least is the sum of the sleeps and
timeouts that ran out there. A wait has changed if one run's least is clearly over the other's most,
so a busy machine cannot make one up.

Where other work went on meanwhile, the two requests are those of one caller, and the least is its
longest single wait, since a poll for that work repeats a short one for as long as the work takes.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import starmap
from operator import itemgetter
from typing import NamedTuple

from replay_mocks import hooks
from replay_mocks.exchange import Exchange
from replay_mocks.matching.differences import Difference
from replay_mocks.matching.doubts import Doubt
from replay_mocks.matching.observations import Wait
from replay_runner.trace.events import Command, Http
from replay_runner.trace.reader import Trace
from replay_runner.verdict.concurrency import caller_of, is_of_a_worker, unanswered_together
from replay_runner.verdict.facts import observations_of
from replay_runner.verdict.findings import Findings, place_of
from replay_runner.verdict.older_timers import WALL_CLOCK_LEAD, OlderTimers
from replay_runner.verdict.short_waits import compare_short_waits
from replay_runner.verdict.timers import CLOCK_SLACK, is_clearly_longer

_TIME_TO_SEND = 0.2
_TIME_TO_NOTICE = 0.25

type _Pair = tuple[Exchange, Exchange]


class _Pause(NamedTuple):
    """The least and the most that each run waited before a request."""

    least: Sequence[float]
    gaps: Sequence[float]


def _kind(wait: Wait) -> tuple[int, bool, str]:
    return wait.process, wait.is_main_thread, f"{wait.end - wait.start:.2g}"


class _Waits:
    """One run's waits, without the ticks of heartbeats and polls, which last as long as other work."""

    def __init__(self, trace: Trace) -> None:
        start = trace.run.clock_start
        self.overlapping = unanswered_together(trace.of_type(Http))
        exchanges = [(e.at, e.finished_at) for e in trace.of_type(Http)]
        commands = [(c.at, c.ended_at) for c in trace.of_type(Command)]
        self._moments = sorted(at for span in (*exchanges, *commands) for at in span)
        waits = [
            wait._replace(start=wait.start - start, end=wait.end - start)
            for wait in observations_of(trace).waits
        ]
        ticks = {_kind(wait) for wait in waits if self._is_beside_work(wait)}
        self._by_thread: dict[tuple[int, bool], list[Wait]] = defaultdict(list)
        self._with_ticks: dict[tuple[int, bool], list[Wait]] = defaultdict(list)
        self.commands_ended = sorted(end for _, end in commands)
        self.commands = sorted(trace.of_type(Command), key=lambda command: command.ended_at)
        for wait in sorted(waits, key=lambda wait: wait.end):
            self._with_ticks[wait.process, wait.is_main_thread].append(wait)
            if _kind(wait) not in ticks and not wait.is_after_a_poll:
                self._by_thread[wait.process, wait.is_main_thread].append(wait)

    def _is_beside_work(self, wait: Wait) -> bool:
        slack = max(CLOCK_SLACK, (wait.end - wait.start) / 10)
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

    def between(self, first: Exchange, second: Exchange) -> list[Wait]:
        """Returns the waits that a caller may have made between two of its requests."""
        return self.since(first.finished_at, second)

    def since(self, begin: float, exchange: Exchange) -> list[Wait]:
        """Returns the waits that a caller may have made between a time and its request."""
        waits = self._with_ticks[exchange.origin.process, not exchange.origin.thread]
        start, end = (
            bisect_right(waits, at + CLOCK_SLACK, key=lambda wait: wait.end)
            for at in (begin, exchange.at)
        )
        return [wait for wait in waits[start:end] if wait.start > begin - CLOCK_SLACK]

    def commands_ending(self, start: float, end: float) -> list[Command]:
        return self.commands[slice(*(bisect_right(self.commands_ended, at) for at in (start, end)))]

    def longest_between(self, first: Exchange, second: Exchange) -> float:
        """Returns the longest of those. One that may be another worker's must end as the request begins."""
        is_certain = not (is_of_a_worker(second) or second.origin.position)
        return max(
            (
                wait.end - wait.start
                for wait in self.between(first, second)
                if is_certain or wait.end > second.at - _TIME_TO_SEND
            ),
            default=0,
        )

    def _lengths(self, waits: list[Wait], span: tuple[float, float]) -> list[float]:
        first, last = (bisect_right(waits, at + CLOCK_SLACK, key=lambda w: w.end) for at in span)
        return [wait.end - wait.start for wait in waits[first:last]]


def _connection_of(exchange: Exchange) -> int:
    return exchange.origin.connection


def _earlier(pairs: Sequence[_Pair], sender_of: Callable[[Exchange], object]) -> dict[int, _Pair]:
    """Returns, by recorded step, the request that the same sender made before it in both runs."""
    earlier: list[dict[int, _Pair]] = [{}, {}]
    for side in 0, 1:
        last: dict[object, _Pair] = {}
        for _, _, pair in sorted((pair[side].at, pair[0].step, pair) for pair in pairs):
            if before := last.get(sender_of(pair[side])):
                earlier[side][pair[0].step] = before
            last[sender_of(pair[side])] = pair
    return {step: pair for step, pair in earlier[0].items() if earlier[1].get(step) is pair}


class _BesideWork:
    """Compares the wait between two requests of one caller, during which others may have worked."""

    def __init__(
        self, waits: tuple[_Waits, _Waits], pairs: Sequence[_Pair], tools: list[float]
    ) -> None:
        """`tools` are the times at which hooked functions ended in the recording."""
        self._waits = waits
        # Some libraries hide their tasks, and a connection that is kept then shows the caller.
        self._earlier = _earlier(pairs, caller_of) | _earlier(pairs, _connection_of)
        self._local_work = sorted([*waits[0].commands_ended, *tools]), waits[1].commands_ended
        self._answers = [
            sorted((pair[n].finished_at, pair[1 - n].finished_at) for pair in pairs) for n in (0, 1)
        ]

    def pause_before(self, pair: _Pair) -> _Pause | None:
        if not (earlier := self._earlier.get(pair[0].step)):
            return None
        overlaps = {earlier[n].step in self._waits[n].overlapping for n in (0, 1)}
        if len(overlaps) > 1 and pair[0].origin.position:
            return None  # tasks that share a connection have caught up with each other in one run
        gaps = [pair[n].at - earlier[n].finished_at for n in (0, 1)]
        least = [self._waits[n].longest_between(earlier[n], pair[n]) for n in (0, 1)]
        longer = int(gaps[1] > gaps[0])
        return None if self._may_be_a_poll(earlier, pair, longer) else _Pause(least, gaps)

    def _may_be_a_poll(self, earlier: _Pair, pair: _Pair, side: int) -> bool:
        """Whether one run waited more often, and for work that the other did not have to wait for."""
        counts = [len(self._waits[n].between(earlier[n], pair[n])) for n in (side, 1 - side)]
        if counts[0] <= counts[1]:
            return False
        start, end = earlier[side].finished_at, pair[side].at
        if bisect_right(self._local_work[side], start) < bisect_right(self._local_work[side], end):
            return True
        first, last = (
            bisect_right(self._answers[side], at, key=itemgetter(0)) for at in (start, end)
        )
        # A poll ends only after the last of the answers that it waits for.
        return first < last and self._answers[side][last - 1][1] <= pair[1 - side].at


def _past_a_command(
    waits: tuple[_Waits, _Waits], starts: list[float], pair: _Pair, side: int
) -> float:
    """Returns the longest wait of one run that outlasted a command, and cannot have been a poll for it."""
    own, others = (waits[n].since(starts[n], pair[n]) for n in (side, 1 - side))
    if not own or pair[side].origin.thread:
        return 0
    ended = waits[1 - side].commands_ending(starts[1 - side], pair[1 - side].at)
    lasted = {command.arguments: command.ended_at - command.at for command in ended}
    longest = 0.0
    for wait in own:
        outlasted = waits[side].commands_ending(wait.start, wait.end - _TIME_TO_NOTICE)
        # A poll would have made this wait in the other run too, if its commands ran as long there.
        was_due = (
            wait.start - c.at + _TIME_TO_NOTICE < lasted.get(c.arguments, 0) for c in outlasted
        )
        is_blind = wait.is_a_sleep and not wait.is_after_a_poll and len(own) == 1 and not others
        if outlasted and (is_blind or all(was_due)):
            longest = max(longest, wait.end - wait.start)
    return longest


def _changed(least: Sequence[float], gaps: Sequence[float]) -> Difference | None:
    is_longer = [is_clearly_longer(least[n], gaps[1 - n]) for n in (0, 1)]
    if not any(is_longer) or min(gaps) < 0:
        return None
    old, new = (f"{least[n]:.1f} s" if is_longer[n] else f"at most {gaps[n]:.1f} s" for n in (0, 1))
    return Difference(("wait",), old, new)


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
    beside_work, has_changed = _BesideWork(waits, pairs, ended), False
    older = OlderTimers(recorded, by_finish)
    for pair in pairs:
        if bisect_left(begun, pair[0].at) > bisect_right(ended, pair[0].at):
            continue  # it may wait for a hooked function, which does not run in a replay
        if pair[0].origin.is_a_browser:
            continue  # its threads wait on timers of their own
        count = bisect_right(by_finish, pair[0].at, key=lambda each: each[0].finished_at)
        last = by_finish[count - 1] if count else None
        starts = [last[n].finished_at if last else 0 for n in (0, 1)]
        gaps = [pair[n].at - starts[n] for n in (0, 1)]
        least = [
            max(waits[n].before(pair[n]), _past_a_command(waits, starts, pair, n)) for n in (0, 1)
        ]
        pauses = _Pause(least, gaps), beside_work.pause_before(pair)
        changed = [pause for pause in pauses if pause and _changed(*pause)]
        if changed and older.follows_another_task(pair, count):
            lead = WALL_CLOCK_LEAD * (pair[0].step in waits[0].overlapping)
            changed = [
                _Pause((least[0], least[1] - lead), gaps)
                for least, gaps in changed
                if not older.keeps_its_time(pair, count, max(least) - min(gaps))
            ]
        if difference := next(filter(None, starmap(_changed, changed)), None):
            cause = "the wait before this request changed"
            findings.doubt(place_of(*pair), difference, Doubt.WAIT, cause)
            has_changed = True
    if not has_changed:
        compare_short_waits((recorded, replayed), pairs, findings)
