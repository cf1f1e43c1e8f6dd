"""Closes a connection again that its server closed while it was idle, as in a restart."""

from replay_mocks.protocols import wire
from replay_runner.base.tasks import spawn
from replay_runner.engine.conversations.serving import Serving
from replay_runner.engine.log import RunLog
from replay_runner.engine.pending_exchange import PendingExchange
from replay_runner.engine.replaying.clock import ReplayClock
from replay_runner.trace.reader import Trace


class HangUps:
    def __init__(self, recording: Trace, log: RunLog, clock: ReplayClock, serving: Serving) -> None:
        self._log, self._clock, self._serving = log, clock, serving
        facts = ((fact.at, fact.value.partition(" ")) for fact in recording.facts("hung up"))
        self._due = {int(step): (at, farewell) for at, (step, _, farewell) in facts}
        """By the step of the connection's last call: the time, and the lines that the server sent."""

    def after(self, pending: PendingExchange) -> None:
        """Called when a call has had its answer."""
        if due := self._due.pop(pending.answered_from, None):
            spawn(self._hang_up(pending, *due))

    async def _hang_up(self, pending: PendingExchange, at: float, farewell: str) -> None:
        await self._clock.turn(at)
        await self._clock.settle()  # or the client would read it as a part of its answer
        self._log.fact("hung up", f"{pending.step} {farewell}")
        self._serving.hang_up(pending.key[0], wire.lines_in(farewell.encode()))
        self._clock.note_activity()
