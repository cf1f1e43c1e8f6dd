"""Finds the port on which a replayed agent listens for a recorded caller."""

import asyncio
import contextlib
from collections.abc import Collection

from replay_runner.engine.replaying.replayer import Replayer

_RECHECK = 0.25
_TIME_FOR_ITS_PORT = 20
_TIME_FOR_ANY_PORT = 120
"""These two are on the agent's clock, which is skipped while it is idle."""


class AgentPorts:
    def __init__(self, replayer: Replayer, recorded: Collection[int]) -> None:
        self._replayer, self._clock, self._recorded = replayer, replayer.clock, set(recorded)
        self._instead: dict[int, int] = {}
        """For a recorded port that never opened, the one that is used, or 0."""
        self._wanted: int | None = None
        self._since = 0.0
        self._others: set[int] = set()
        self._stopped_waiting = asyncio.Event()

    async def find(self, recorded: int) -> int:
        """Waits until the agent listens. Returns the port, or 0 if there is none."""
        if recorded not in self._instead:
            self._wanted, self._since = recorded, self._clock.now()
            self._stopped_waiting.clear()
        while self._wanted is not None:
            await self.look()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopped_waiting.wait(), _RECHECK)
        return self._instead.get(recorded, recorded)

    async def look(self) -> None:
        """Looks for the port. Call it before a skip, or the clock runs on while the agent listens."""
        if (wanted := self._wanted) is None:
            return
        listening = await self._replayer.sandbox.listening()
        if wanted != self._wanted:
            return
        self._others = listening - self._recorded - set(self._instead.values())
        patience = _TIME_FOR_ITS_PORT if self._others else _TIME_FOR_ANY_PORT
        if wanted in listening:
            self._end_wait()
        elif self._clock.now() > self._since + patience:
            self.stop_waiting()

    def stop_waiting(self) -> bool:
        """Takes the agent's only other port for the recorded one. False if nobody was waiting."""
        if self._wanted is None:
            return False
        self._instead[self._wanted] = min(self._others) if len(self._others) == 1 else 0
        self._end_wait()
        return True

    def _end_wait(self) -> None:
        self._wanted = None
        self._stopped_waiting.set()
        self._clock.note_activity()
