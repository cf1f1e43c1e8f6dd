"""Decides when a replay releases what it holds, and when the agent's clock skips ahead.

It is a state machine with no I/O. It is told what happened and what time it is, and answers with
the waits that are over, or with a `Skip` for `ReplayClock` to carry out.

Invariants:
- Timers are skipped only while every thread of the agent waits and nothing is in flight. Skipping
  is then the same as waiting, so it cannot fire a timeout that waiting would not.
- An answer is delayed only for timers that clearly ran out before it came in the recording.
- A held request is released because the agent is idle, not because time has passed, so that the
  machine's load has no say.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from replay_mocks.exchange import Exchange
from replay_mocks.matching.order import Order
from replay_runner.sandbox.sandbox import Idle

_SHORT_WAIT = 0.1
_LEAST_REAL_WAIT = 0.002
_TIMER_RESERVE = 1.0
_TICK_MARGIN = 0.03
_HOLD_SLACK = 1.0
_BUSY_HOLD = 30
_BUSY_SETTLE = 5
_DEADLOCK_WAIT = (2, 30)
# A client sets its timeout a little before or after we hear of its request.
_SET_BEFORE, _SET_AFTER = 0.3, 0.1


@dataclass(eq=False)
class Wait:
    kind: Literal["turn", "time", "settle"]
    """For all that came earlier in the recording, for the agent's clock, or for the agent to rest."""
    time: float
    timeout: float
    """The real seconds after which it ends though the agent was never idle."""
    step: int = 0
    margin: float = 0
    last_skip: float = 0


@dataclass(frozen=True)
class Skip:
    """Moves the agent's clock on if the agent is still idle. Even 0 seconds check that."""

    seconds: float
    ends: Wait | None = None
    ticks_in: Wait | None = None


type Move = Skip | Literal["wait", "deadlock"]


class Scheduler:
    """Decides which waits are over and what to skip. Times are the agent's seconds since the start."""

    def __init__(self, awaited: Sequence[Exchange], duration: float, *, real_time: bool) -> None:
        self.order, self.real_time, self._duration = Order(awaited), real_time, duration
        self._callers = {
            e.step: (e.origin.process, e.origin.thread, e.origin.task) for e in awaited
        }
        self._waits: list[Wait] = []
        self._arrived_at: dict[int, float] = {}
        self._late_by = 0.0
        self._stuck: tuple[int, float] | None = None
        """The signature of an agent that has no timer to wait for, and since when."""

    def arrived(self, step: int, recorded_at: float, now: float) -> list[Wait]:
        """Takes in the agent's request for a recorded step. Returns the waits that are over."""
        self._arrived_at[step] = now
        self._late_by = max(self._late_by, now - recorded_at)
        return self.passed(step, "asked")

    def passed(self, step: int, *phases: str) -> list[Wait]:
        """Takes in that these phases of a step, or all, are done. Returns the waits that are over."""
        self.order.passed(step, *phases)
        over = []
        for wait in self._of_kind("turn"):
            if self.order.blocker(wait.time, wait.step):
                break
            over.append(self.end(wait))
        return over

    def await_turn(self, recorded_at: float, step: int = 0) -> Wait | None:
        """Begins to wait for all that the recording has before this time, if any is still to come."""
        if not self.order.blocker(recorded_at, step):
            return None
        return self._begin(Wait("turn", recorded_at, max(_BUSY_HOLD, 3 * self._duration), step))

    def await_time(self, due: float, now: float, *, is_exact: bool = False) -> Wait | None:
        """Begins to wait for the agent's clock, unless that is nearly there."""
        left = due - now
        if left <= (_LEAST_REAL_WAIT if self.real_time or is_exact else _SHORT_WAIT):
            return None
        return self._begin(Wait("time", due, left, margin=min(max(0.05, left / 5), 0.5)))

    def await_rest(self, timeout: float = _BUSY_SETTLE) -> Wait:
        """Begins to wait until the agent has dealt with what it was last given."""
        return self._begin(Wait("settle", 0, timeout))

    def _begin(self, wait: Wait) -> Wait:
        self._waits.append(wait)
        return wait

    def end(self, wait: Wait) -> Wait:
        if wait in self._waits:
            self._waits.remove(wait)
        return wait

    def _of_kind(self, kind: str) -> list[Wait]:
        return sorted((w for w in self._waits if w.kind == kind), key=lambda wait: wait.time)

    def note_activity(self) -> None:
        self._stuck = None

    def on_idle(self, idle: Idle, now: float) -> Move:
        """Returns the one thing that comes next while the agent waits and nothing is in flight."""
        if skip := self._next_skip(idle, now):
            self._stuck = None
            return skip
        if idle.next_timer is not None or idle.unknown_timer or self._of_kind("time"):
            return "wait"
        if not self._stuck or self._stuck[0] != idle.signature:
            self._stuck = idle.signature, now
        # Timers that we cannot see, as in a static binary, get the time they had before.
        least, most = _DEADLOCK_WAIT
        if now - self._stuck[1] <= min(max(least, self._duration - now + least), most):
            return "wait"
        self._stuck = None
        return "deadlock"

    def skipped(self, skip: Skip) -> list[Wait]:
        """Takes in that a skip was made with no activity meanwhile. Returns the waits that are over."""
        if skip.ticks_in and skip.seconds <= skip.ticks_in.margin:
            skip.ticks_in.last_skip = max(skip.seconds, skip.ticks_in.last_skip)
        return [self.end(skip.ends)] if skip.ends else []

    def _next_skip(self, idle: Idle, now: float) -> Skip | None:
        can_skip = not (idle.unknown_timer or self.real_time)
        timer, timed = idle.next_timer if can_skip else None, self._of_kind("time")
        if settling := self._of_kind("settle"):
            return Skip(0, ends=settling[0])
        if timed and not self.real_time:
            return self._towards_time(timed[0], timer, now) if can_skip else Skip(0, ends=timed[0])
        if (held := self._of_kind("turn")) and not timed:
            return self._towards_turn(held[0], idle, timer, now)
        return None if timer is None else Skip(timer)

    def _towards_time(self, wait: Wait, timer: float | None, now: float) -> Skip:
        left = wait.time - now
        if timer is None:
            return Skip(left, ends=wait)
        # A timer that ticks again and again during the wait is not the request's timeout.
        is_tick = timer <= 1.5 * wait.last_skip
        if timer < left - (_TICK_MARGIN if is_tick else wait.margin):
            return Skip(timer, ticks_in=wait)
        return Skip(min(left, timer - _TIMER_RESERVE), ends=wait)

    def _towards_turn(self, wait: Wait, idle: Idle, timer: float | None, now: float) -> Skip | None:
        """Returns the skip towards a turn, which may be behind a sleep, but not one ending long after it."""
        due, awaited = self.order.blocker(wait.time, wait.step) or (0, 0)
        left = due + self._late_by + _HOLD_SLACK - now
        wakes_in = idle.next_timer
        if wakes_in is not None and self._is_own_timeout(wait, awaited, now + wakes_in):
            return Skip(0, ends=wait)
        if timer is not None and timer <= left:
            return Skip(timer)
        if left > 0 and (idle.unknown_timer or (wakes_in is not None and wakes_in <= left)):
            return None
        return Skip(0, ends=wait)

    def _is_own_timeout(self, wait: Wait, awaited: int, wakes_at: float) -> bool:
        """Whether a timer was set with the held request, by the caller that owes the awaited one.

        A replay that started quicker than its recording has time in hand, in which it would
        otherwise sit out that timeout.
        """
        arrived_at = self._arrived_at.get(wait.step)
        if arrived_at is None or self._callers.get(wait.step) != self._callers.get(awaited):
            return False
        length = wakes_at - arrived_at
        return (
            length > _HOLD_SLACK - _SET_BEFORE
            and -_SET_BEFORE < length - round(length) < _SET_AFTER
        )
