"""Plays the callers of an agent that is a server: sends what they sent, and logs its replies."""

import asyncio
import contextlib
import os
from collections.abc import Callable

from replay_mocks.codecs import rewrite
from replay_mocks.exchange import Body, Ending, Request, Response
from replay_mocks.matching.comparer import Comparer
from replay_mocks.placeholders import PREFIX
from replay_runner.base import limits
from replay_runner.base.tasks import spawn
from replay_runner.engine.bodies import decoded
from replay_runner.engine.replaying.replayer import Replayer
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction.exchanges import redact_response
from replay_runner.verdict import replies

_RECHECK = 0.25
_TIME_FOR_ITS_PORT = 20
_TIME_FOR_ANY_PORT = 120
_TIME_AFTER_REPLY = 2
_TIME_TO_CATCH_UP = 10
"""These four are on the agent's clock, which is skipped while it is idle."""
_TIME_TO_HEAR_THE_END = 5


class InboundDriver:
    def __init__(self, recording: Trace, replayer: Replayer, comparer: Comparer) -> None:
        self._replayer, self._comparer = replayer, comparer
        self._log, self._clock = replayer.log, replayer.clock
        self._requests = replies.inbound(recording)
        self._end = max((e.ended_at for e in recording.of_type(Http)), default=0)
        self._calls: list[tuple[Http, asyncio.Task[None]]] = []
        self._others: set[int] = set()
        self._port = 0
        self._is_waiting = bool(self._requests)
        self._stopped_waiting = asyncio.Event()

    def _use(self, port: int) -> None:
        self._port, self._is_waiting = port, False
        self._stopped_waiting.set()
        self._clock.note_activity()

    async def look(self) -> None:
        """Looks for the agent's port. Call it before a skip, or the clock runs on while the agent listens."""
        if not self._is_waiting:
            return
        wanted = replies.port_of(self._requests[0])
        self._others = await self._replayer.sandbox.listening()
        if wanted in self._others:
            self._use(wanted)
        elif self._clock.now() > (_TIME_FOR_ITS_PORT if self._others else _TIME_FOR_ANY_PORT):
            self.stop_waiting()

    def stop_waiting(self) -> bool:
        """Takes the agent's only port for the recorded one. False if that wait was over already."""
        was_waiting = self._is_waiting
        if was_waiting:
            self._use(min(self._others) if len(self._others) == 1 else 0)
        return was_waiting

    async def run(self, end_agent: Callable[[], None]) -> None:
        if not self._requests:
            return
        while self._is_waiting:
            await self.look()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopped_waiting.wait(), _RECHECK)
        self._clock.lag = max(0, self._clock.now() - self._requests[0].at)
        if self._port:
            for recorded in filter(replies.can_be_sent, self._requests):
                await self._wait_for_calls(before=recorded.at)
                await self._clock.reach(recorded.at)
                self._calls.append((recorded, spawn(self._call(recorded))))
            await self._wait_for_calls(before=float("inf"))
            await self._clock.reach(self._end)
            await self._clock.until(self._clock.now() + _TIME_AFTER_REPLY)
            await self._clock.settle()
        end_agent()

    async def finish(self) -> None:
        """Waits briefly for replies on their way: an agent may exit as soon as it has replied."""
        if calls := [task for _, task in self._calls if not task.done()]:
            await asyncio.wait(calls, timeout=_TIME_TO_HEAR_THE_END)

    async def _wait_for_calls(self, before: float) -> None:
        if earlier := [task for sent, task in self._calls if sent.finished_at <= before]:
            await asyncio.wait(earlier)

    def _fitted(self, request: Request) -> Request:
        """Returns a request with this run's ids, and the placeholders that its agent was given."""
        notes = self._log.redactor.vault.notes.items()
        named = {PREFIX + key.encode(): note.partition(" ")[0].encode() for key, note in notes}
        changes = {old: new for old, new in named.items() if new.startswith(PREFIX)}
        changes |= self._comparer.substitutions
        return Request(
            method=request.method,
            url=os.fsdecode(rewrite.replace(os.fsencode(request.url), changes)),
            headers=tuple(
                (name, rewrite.replace(value.encode("latin-1"), changes).decode("latin-1"))
                for name, value in request.headers
            ),
            body=Body(rewrite.replace(request.body.read(), changes)),
        )

    async def _call(self, recorded: Http) -> None:
        log, request = self._log, self._fitted(recorded.request)
        step, at = log.next_step(), log.now()
        head: Response | None = None
        pieces: list[tuple[bytes, float]] = []

        async def hear() -> Ending:
            nonlocal head
            size = 0
            asking = self._replayer.client.ask(
                self._port, self._replayer.stand_ins.request(request), may_be_encoded=True
            )
            try:
                async with contextlib.aclosing(asking) as parts:
                    async for part in parts:
                        self._clock.note_activity()
                        if isinstance(part, Response):
                            head = part.model_copy(update={"at": log.now()})
                        elif (size := size + len(part)) > limits.BODY_BYTES:
                            pieces.clear()
                            raise limits.body_too_large("a reply of the agent's")
                        else:
                            pieces.append((part, log.now()))
            except ConnectionError:
                return "dropped"
            return "complete"

        self._clock.note_activity()
        hearing = asyncio.create_task(hear())
        ending: Ending = "open"
        try:
            if replies.was_abandoned(recorded):
                await self._hang_up_late(recorded, hearing, pieces)
                ending = hearing.result() if hearing.done() else "cancelled"
            else:
                ending = await hearing
        finally:
            hearing.cancel()
            self._clock.note_activity()
            reply = head and redact_response(log.redactor, *decoded(head, pieces))
            replayed = Http(
                step=step, request=request, response=reply,
                ending=ending, address=f"127.0.0.1:{self._port}", at=at, ended_at=log.now(),
                answered_from=recorded.step, inbound=True,
            )  # fmt: skip
            log.append(replayed)
        if recorded is not self._requests[-1]:  # a later request may name an id from this reply
            self._comparer.accept(replies.compare(self._comparer, recorded, replayed))

    async def _hang_up_late(
        self, recorded: Http, hearing: asyncio.Task[Ending], pieces: list[tuple[bytes, float]]
    ) -> None:
        """Returns when the recorded caller hung up, or later if less has come than it had read."""
        await self._clock.reach(recorded.ended_at)
        await self._clock.settle()
        wanted = recorded.response.body.size if recorded.response else 0
        deadline = self._clock.now() + _TIME_TO_CATCH_UP
        while not hearing.done() and sum(len(data) for data, _ in pieces) < wanted:
            if self._clock.now() > deadline:
                return
            await self._clock.until(self._clock.now() + _RECHECK)
