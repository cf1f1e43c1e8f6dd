"""Ends an MCP server's mock as long after its input closed as the real server took to exit.

An agent waits for that exit, so its timers and signals would otherwise meet it at another point.
"""

import asyncio

from replay_runner.base.tasks import spawn
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.replaying.clock import ReplayClock
from replay_runner.proxy import messages as m
from replay_runner.trace.reader import Trace


class MockExits:
    def __init__(self, answerer: Answerer, clock: ReplayClock, recording: Trace) -> None:
        self._answerer, self._clock = answerer, clock
        facts = (fact.value.partition(" ") for fact in recording.facts("server exit"))
        self._delays = {address: seconds for seconds, _, address in facts}
        self._exits: list[asyncio.Task[None]] = []

    def end(self, number: int) -> None:
        """Ends the session of this child now, and the child when its time has come."""
        answerer, address = self._answerer, self._answerer.attempts[number].address
        for key in [key for key in answerer.pending_exchanges if key[0] == number]:
            answerer.finish_exchange(answerer.pending_exchanges[key], "cancelled")
        if seconds := self._delays.get(address):
            answerer.log.fact("server exit", f"{seconds} {address}")  # the replay may be accepted
            self._exits.append(spawn(self._exit_at(number, self._clock.now() + float(seconds))))
        else:
            answerer.proxy.send(m.Close(number))

    async def _exit_at(self, number: int, due: float) -> None:
        await self._clock.until(due, on_both_clocks=True)
        self._answerer.proxy.send(m.Close(number))

    def cancel(self) -> None:
        for waiting in self._exits:
            waiting.cancel()
