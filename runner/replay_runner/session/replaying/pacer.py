"""The replay's clock, and the one place where a replay waits.

Invariants:
- Timers are skipped only while every thread of the agent waits and nothing is in flight. Skipping
  is then the same as waiting, so it cannot fire a timeout that waiting would not.
- An answer is delayed only for timers that clearly ran out before it came in the recording.
- A held request is released because the agent is idle, not because time has passed, so that the
  machine's load has no say.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from replay_mocks.matching.order import Order
from replay_runner.sandbox.sandbox import Idle, Sandbox

_SHORT_WAIT = 0.1
_LEAST_ADVANCE = 0.002
_TIMER_RESERVE = 1.0
_TICK_MARGIN = 0.03
_HOLD_SLACK = 1.0
_BUSY_HOLD = 30
_BUSY_SETTLE = 5
_RECHECK = 0.02
_DEADLOCK_WAIT = (2, 30)


@dataclass(eq=False)
class _Waiter:
    time: float
    step: int = 0
    margin: float = 0
    last_skip: float = 0
    released: asyncio.Future[bool] = field(default_factory=asyncio.Future)


class Pacer:
    def __init__(
        self, order: Order, duration: float, *, real_time: bool, sees_everything: bool
    ) -> None:
        self.order = order
        self._duration = duration
        self.real_time = real_time
        self._start = time.monotonic()
        self._offset = 0.0
        self._unsent = 0.0
        self._ahead = 0.0
        self._gated: list[_Waiter] = []
        self._timed: list[_Waiter] = []
        self._settling: list[_Waiter] = []
        self._can_settle = True
        self._sees_everything = sees_everything
        self.lag = 0.0
        """How long a server agent took to start, which its recording does not include."""
        self.live_calls = 0
        """While a real server is at work, the agent's time must pass as it does."""
        self._activity = 0
        self._stirred = asyncio.Event()

    def start(self, sandbox: Sandbox) -> None:
        self._sandbox, self._start = sandbox, time.monotonic()

    def now(self) -> float:
        return time.monotonic() - self._start + self._offset

    def stir(self) -> None:
        """Something has happened, so any report of idleness that is on its way is stale."""
        self._activity += 1
        self._stirred.set()

    def arrived(self, step: int, recorded_at: float) -> None:
        self._ahead = max(self._ahead, self.now() - recorded_at)
        self.passed(step, "asked")

    def passed(self, step: int, *phases: str) -> None:
        self.order.passed(step, *phases)
        self.stir()
        for waiter in sorted(self._gated, key=lambda waiter: waiter.time):
            if self.order.blocker(waiter.time, waiter.step):
                break
            self._release(waiter, self._gated)

    async def turn(self, recorded_at: float, step: int = 0) -> bool:
        """Waits for all that the recording has before this time. False if the agent went idle."""
        if not self.order.blocker(recorded_at, step):
            return True
        patience = max(_BUSY_HOLD, 3 * self._duration)
        return await self._wait(_Waiter(recorded_at, step), self._gated, patience)

    async def turn_or_give_up(self, recorded_at: float, step: int = 0) -> None:
        while not await self.turn(recorded_at, step):
            self.give_up_before(recorded_at, step)

    async def reach(self, recorded_at: float) -> None:
        """For what comes from outside any exchange: input, or a caller's request."""
        await self.turn_or_give_up(recorded_at)
        await self.until(recorded_at + self.lag)

    def give_up_before(self, recorded_at: float, step: int) -> None:
        """Stops waiting for the earliest exchange that holds this one up."""
        blocker = self.order.blocker(recorded_at, step)
        if blocker:
            self.passed(blocker[1])

    async def until(self, due: float) -> None:
        """Lets the agent's clock reach `due`."""
        wait = due - self.now()
        if self.real_time:
            if wait > _LEAST_ADVANCE:
                await self._wait(_Waiter(due), self._timed, wait)
            return
        if wait > _SHORT_WAIT:
            margin = min(max(0.05, wait / 5), 0.5)
            await self._wait(_Waiter(due, margin=margin), self._timed, wait)
        self._catch_up(due)

    async def settle(self) -> None:
        """Waits until the agent has dealt with what it was last given."""
        if self._can_settle:
            self._can_settle = await self._wait(_Waiter(0), self._settling, _BUSY_SETTLE)

    def _catch_up(self, due: float) -> None:
        """Timeouts run on the monotonic clock, which this leaves alone."""
        if (gap := due - self.now()) > 0:
            self._offset += gap
            self._unsent += gap
        if self._unsent >= _LEAST_ADVANCE:
            self._sandbox.advance_wall_clock(self._unsent)
            self._unsent = 0

    async def _wait(self, waiter: _Waiter, queue: list[_Waiter], patience: float) -> bool:
        queue.append(waiter)
        self.stir()
        try:
            return await asyncio.wait_for(waiter.released, patience)
        except TimeoutError:
            return False
        finally:
            self.stir()
            if waiter in queue:
                queue.remove(waiter)

    def _release(self, waiter: _Waiter, queue: list[_Waiter], *, in_order: bool = True) -> None:
        self.stir()
        if waiter in queue:
            queue.remove(waiter)
        if not waiter.released.done():
            waiter.released.set_result(in_order)

    async def drive(
        self, sync: Callable[[], Awaitable[None]], on_deadlock: Callable[[], None], limit: float
    ) -> None:
        """Returns when the agent's clock has passed `limit`, as an endless loop of sleeps soon does."""
        stuck_since, self._limit = None, limit
        last_signature = 0
        while self.now() < limit:
            idle = await self._sandbox.idle()
            if idle.signature != last_signature:
                stuck_since, last_signature = None, idle.signature
            if self.live_calls or not self._sees_everything:
                idle = Idle(None, unknown_timer=True)
            before = self._activity
            self._stirred.clear()
            await sync()
            if self._activity != before or await self._move_on(idle):
                stuck_since = None
                continue
            if idle.next_timer is None and not idle.unknown_timer and not self._timed:
                stuck_since = stuck_since or time.monotonic()
                # Timers that we cannot see, as in a static binary, get the time they had before.
                least, most = _DEADLOCK_WAIT
                patience = min(max(least, self._duration - self.now() + least), most)
                if time.monotonic() - stuck_since > patience:
                    stuck_since = None
                    on_deadlock()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stirred.wait(), _RECHECK)

    async def _skip(self, seconds: float) -> bool:
        before = self._activity
        skipped = await self._sandbox.skip(max(0, min(seconds, self._limit - self.now())))
        self._offset += skipped or 0
        return skipped is not None and self._activity == before

    async def _move_on(self, idle: Idle) -> bool:
        """Does the one thing that comes next. False if there is nothing to do but wait."""
        can_skip = not (idle.unknown_timer or self.real_time)
        timer = idle.next_timer if can_skip else None
        if self._settling:
            waiter = self._settling[0]
            if await self._skip(0):
                self._release(waiter, self._settling)
        elif self._timed and not self.real_time:
            waiter = min(self._timed, key=lambda waiter: waiter.time)
            wait = waiter.time - self.now()
            # A timer that ticks again and again during the wait is not the request's timeout.
            is_tick = timer is not None and timer <= 1.5 * waiter.last_skip
            if timer is not None and timer < wait - (_TICK_MARGIN if is_tick else waiter.margin):
                if await self._skip(timer) and timer <= waiter.margin:
                    waiter.last_skip = max(timer, waiter.last_skip)
                return True
            if timer is not None:
                wait = min(wait, timer - _TIMER_RESERVE)
            if await self._skip(wait if can_skip else 0):
                self._release(waiter, self._timed)
        elif self._gated and not self._timed:
            return await self._move_gate(idle, timer)
        elif timer is not None:
            await self._skip(timer)
        else:
            return False
        return True

    async def _move_gate(self, idle: Idle, timer: float | None) -> bool:
        waiter = min(self._gated, key=lambda waiter: waiter.time)
        blocker = self.order.blocker(waiter.time, waiter.step)
        # What we wait for may be behind a sleep, but not one that ends long after it was due.
        time_left = (blocker[0] if blocker else 0) + self._ahead + _HOLD_SLACK - self.now()
        if timer is not None and timer <= time_left:
            await self._skip(timer)
        elif time_left > 0 and (
            idle.unknown_timer or (idle.next_timer is not None and idle.next_timer <= time_left)
        ):
            return False
        elif await self._skip(0):
            self._release(waiter, self._gated, in_order=False)
        return True
