"""The replay's clock, and the one place where a replay waits. `Scheduler` makes its decisions."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from replay_runner.base import debug_log
from replay_runner.engine.replaying.scheduler import Scheduler, Skip, Wait
from replay_runner.sandbox.sandbox import Idle, Sandbox

_LEAST_ADVANCE = 0.002
_RECHECK = 0.02
_STOPS_AND_LOOKS = ((0, 0.5), (0.3, 0.1), (0.7, 0.1), (1, 0.1), (2, 0.2))
"""Seconds for which a busy agent's clock stands, and then runs. Only a running one can be idle."""


class ReplayClock:
    """Tells the scheduler what happens, carries out its skips, and wakes those who wait."""

    def __init__(self, scheduler: Scheduler, *, sees_everything: bool) -> None:
        self._scheduler, self._sees_everything = scheduler, sees_everything
        self.order, self.real_time = scheduler.order, scheduler.real_time
        self._start = time.monotonic()
        self._offset = self._unsent = 0.0
        self._waiting: dict[Wait, asyncio.Future[bool]] = {}
        self._can_settle = True
        self.lag = 0.0
        """How long a server agent took to start, which its recording does not include."""
        self.live_calls = 0
        """While a real server is at work, the agent's time must pass as it does."""
        self._during_skip: list[Callable[[], None]] | None = None
        self._activity = 0
        self._is_active = asyncio.Event()
        self.no_skip_before = 0.0
        """The real time until which word of a debugger's stop may still be on its way."""
        self._stopped_at = 0.0
        self._is_in_a_debugger = False
        self._answers_kept_back = 0
        self._is_running = asyncio.Event()

    def start(self, sandbox: Sandbox) -> None:
        self._sandbox, self._start = sandbox, time.monotonic()
        sandbox.on_skipped = self._on_skipped

    def when_known(self, action: Callable[[], None]) -> None:
        """Acts once the time is known. A request that a skip set off can overtake the skip's report."""
        if self._during_skip is None:
            action()
        else:
            self._during_skip.append(action)

    def _on_skipped(self, seconds: float) -> None:
        self._offset += seconds
        actions, self._during_skip = self._during_skip or [], None
        for action in actions:
            action()

    def now(self) -> float:
        return self._time_run() + self._offset

    def _time_run(self) -> float:
        """Returns the real seconds since the start, without those for which the clock was stopped."""
        return (self._stopped_at or time.monotonic()) - self._start

    def set_stopped(self, is_stopped: bool) -> None:
        """Stops the agent's clock for a debugger, or lets it go on from where it stood."""
        self._is_in_a_debugger = is_stopped
        self._stop_or_run()

    def _stop_or_run(self) -> None:
        is_stopped = self._is_in_a_debugger or self._answers_kept_back > 0
        if is_stopped == bool(self._stopped_at):
            return
        self._sandbox.send("stop-clock", int(is_stopped))
        self.note_activity()
        if is_stopped:
            self._stopped_at = time.monotonic()
            self._is_running.clear()
        else:
            self._start += time.monotonic() - self._stopped_at
            self._stopped_at = 0
            self._is_running.set()

    def note_activity(self) -> None:
        """Makes stale any report of idleness that is on its way."""
        self._activity += 1
        self._is_active.set()

    def arrived(self, step: int, recorded_at: float) -> None:
        self.note_activity()
        self._wake(self._scheduler.arrived(step, recorded_at, self.now()), in_order=True)

    def passed(self, step: int, *phases: str) -> None:
        self.note_activity()
        self._wake(self._scheduler.passed(step, *phases), in_order=True)

    async def turn(self, recorded_at: float, step: int = 0) -> bool:
        """Waits for all that the recording has before this time. False if the agent went idle."""
        wait = self._scheduler.await_turn(recorded_at, step)
        return not wait or await self._sit_out(wait)

    async def turn_or_give_up(self, recorded_at: float, step: int = 0) -> None:
        while not await self.turn(recorded_at, step):
            self.give_up_before(recorded_at, step)

    async def reach(self, recorded_at: float) -> None:
        """Waits for the turn and the time of input, or of a caller's request."""
        await self.turn_or_give_up(recorded_at)
        await self.until(recorded_at + self.lag)

    def give_up_before(self, recorded_at: float, step: int) -> None:
        """Stops waiting for the earliest exchange that holds this one up."""
        if blocker := self.order.blocker(recorded_at, step):
            self.passed(blocker[1])

    async def until(self, due: float, *, on_both_clocks: bool = False) -> None:
        """Lets the agent's clock reach `due`. A short way, only the wall clock goes unless asked."""
        if wait := self._scheduler.await_time(due, self.now(), is_exact=on_both_clocks):
            await self._sit_out(wait)
        if self._stopped_at:
            await self._is_running.wait()
        if not self.real_time:
            self._advance_wall_clock(due)

    async def settle(self) -> None:
        """Waits until the agent has dealt with what it was last given."""
        if self._can_settle:
            self._can_settle = await self._sit_out(self._scheduler.await_rest())

    async def settle_before_answer(self) -> None:
        """Waits as `settle` does. An agent that stays busy has its clock stopped, so no timeout fires."""
        for stop, look in _STOPS_AND_LOOKS if self._can_settle else ():
            if stop:
                await self._stand_still(stop)
            if await self._sit_out(self._scheduler.await_rest(look)):
                return
        self._can_settle = False

    async def _stand_still(self, seconds: float) -> None:
        self._answers_kept_back += 1
        self._stop_or_run()
        try:
            await asyncio.sleep(seconds)
        finally:
            self._answers_kept_back -= 1
            self._stop_or_run()

    def _advance_wall_clock(self, due: float) -> None:
        """Moves the wall clock to `due`. Timeouts run on the monotonic one, which stays."""
        if (gap := due - self.now()) > 0:
            self._offset += gap
            self._unsent += gap
        if self._unsent >= _LEAST_ADVANCE:
            self._sandbox.advance_wall_clock(self._unsent)
            self._unsent = 0

    async def _sit_out(self, wait: Wait) -> bool:
        """Returns whether what was awaited came."""
        self.note_activity()
        left, end = wait.timeout, self._time_run() + wait.timeout
        try:
            while True:
                ended = self._waiting[wait] = asyncio.Future[bool]()
                with contextlib.suppress(TimeoutError):
                    return await asyncio.wait_for(ended, left)
                left = end - self._time_run()  # there is some only after a stop
                if left < _RECHECK and not self._stopped_at:
                    return False
                left = max(left, _RECHECK)
        finally:
            self.note_activity()
            del self._waiting[self._scheduler.end(wait)]

    def _wake(self, waits: list[Wait], *, in_order: bool) -> None:
        for wait in waits:
            self.note_activity()
            if (ended := self._waiting.get(wait)) and not ended.done():
                ended.set_result(in_order or wait.kind != "turn")

    async def drive(
        self, sync: Callable[[], Awaitable[None]], on_deadlock: Callable[[], None], limit: float
    ) -> None:
        """Returns when the agent's clock has passed `limit`, as an endless loop of sleeps soon does."""
        while self.now() < limit:
            idle = await self._sandbox.idle()
            if self.live_calls or not self._sees_everything:
                idle = Idle(None, unknown_timer=True)
            before = self._activity
            self._is_active.clear()
            await sync()
            if self._activity != before:
                self._scheduler.note_activity()
                continue
            move = self._scheduler.on_idle(idle, self.now())
            if move != "wait" and debug_log.is_on():
                debug_log.write("scheduler", f"now={self.now():.3f} {idle} {move}")
            if isinstance(move, Skip):
                if time.monotonic() < self.no_skip_before:
                    await asyncio.sleep(_RECHECK)
                else:
                    await self._skip(move, limit)
                continue
            if move == "deadlock":
                on_deadlock()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._is_active.wait(), _RECHECK)

    async def _skip(self, skip: Skip, limit: float) -> None:
        before, self._during_skip = self._activity, []
        skipped = await self._sandbox.skip(max(0, min(skip.seconds, limit - self.now())))
        if skipped is not None and self._activity == before:
            self._wake(self._scheduler.skipped(skip), in_order=False)
