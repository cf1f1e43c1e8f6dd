"""Plays the callers of an agent that is a server: sends what they sent, and logs its replies."""

import asyncio
import math
import os
from collections.abc import Callable

from replay_mocks.codecs import rewrite
from replay_mocks.exchange import Body, Ending, Request, Response
from replay_mocks.matching.comparer import Comparer
from replay_mocks.placeholders import PREFIX
from replay_runner.base import limits
from replay_runner.base.tasks import spawn
from replay_runner.engine.bodies import decoded
from replay_runner.engine.replaying import caller_order
from replay_runner.engine.replaying.agent_ports import AgentPorts
from replay_runner.engine.replaying.caller_connections import CallerConnections
from replay_runner.engine.replaying.replayer import Replayer
from replay_runner.engine.replaying.sandbox_http_client import for_one_connection
from replay_runner.sandbox.observer import address_of, host_and_port
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction.exchanges import redact_response
from replay_runner.trace.redaction.signatures import signed_by_recipe
from replay_runner.verdict import replies

_RECHECK = 0.25
_TIME_AFTER_REPLY = 2
_TIME_TO_CATCH_UP = 10
"""These two are on the agent's clock, which is skipped while it is idle."""
_TIME_TO_HEAR_THE_END = 5


class InboundDriver:
    """Sends the requests in their recorded order among each other, the agent's own, and its input."""

    def __init__(
        self, recording: Trace, replayer: Replayer, comparer: Comparer, *, as_accepted: bool
    ) -> None:
        """With `as_accepted`, requests that came together are sent in the order of their connections."""
        self._replayer, self._comparer = replayer, comparer
        self._log, self._clock = replayer.log, replayer.clock
        self._requests = replies.inbound(recording)
        self._to_send = list(filter(replies.can_be_sent, self._requests))
        if as_accepted:
            self._to_send = caller_order.as_accepted(self._to_send)
        for request in self._to_send:
            self._clock.order.include(request)
        self._chosen_ports = [fact.value for fact in recording.facts("chosen port")]
        self._end = max((e.ended_at for e in recording.of_type(Http)), default=0)
        self._has_recorded_end = bool(recording.exit and recording.exit.stopped_by != "replay")
        self.ports = AgentPorts(replayer, [replies.port_of(e) for e in self._requests])
        self._connections = CallerConnections(replayer, self._to_send)
        self._calls: list[tuple[Http, asyncio.Task[None]]] = []
        self._tokens: dict[bytes, bytes] = {}
        self._next_input = 0.0
        self._next_request = self._to_send[0].at if self._to_send else math.inf
        self._progress = asyncio.Condition()

    def announce_ports(self) -> None:
        """Has the agent get the recorded ports where it binds port 0. Call it before the run."""
        for value in self._chosen_ports:
            self._log.fact("chosen port", value)  # an accepted replay needs it too
            self._replayer.sandbox.send("keep-port", *map(int, value.split()))

    async def before_input(self, at: float) -> None:
        """Waits for the requests and replies that preceded this input or signal, and holds the rest."""
        async with self._progress:
            self._next_input = at
            self._progress.notify_all()
            await self._progress.wait_for(lambda: self._next_request >= at)
        await self._wait_for_calls(before=at)

    async def _before_request(self, at: float) -> None:
        async with self._progress:
            self._next_request = at
            self._progress.notify_all()
            await self._progress.wait_for(lambda: self._next_input > at or at == math.inf)
        await self._wait_for_calls(before=at)

    async def run(self, end_agent: Callable[[], None]) -> None:
        """`end_agent` is called last, if the trace does not say how the agent ended."""
        if not self._requests:
            return
        clock, has_called = self._clock, False
        for recorded in self._to_send:
            await self._before_request(recorded.at)
            await clock.reach(recorded.at)
            if not (port := await self.ports.find(replies.port_of(recorded))):
                clock.passed(recorded.step)
                continue
            if not has_called:
                clock.lag, has_called = max(0, clock.now() - recorded.at), True
            await clock.settle()  # or two requests would race through the agent
            self._calls.append((recorded, spawn(self._call(recorded, port))))
            clock.arrived(recorded.step, recorded.at)
        await self._before_request(math.inf)
        if self._has_recorded_end:
            return
        if has_called:
            await clock.reach(self._end)
            await clock.until(clock.now() + _TIME_AFTER_REPLY)
            await clock.settle()
        end_agent()

    async def finish(self) -> None:
        """Waits briefly for replies on their way: an agent may exit as soon as it has replied."""
        if calls := [task for _, task in self._calls if not task.done()]:
            await asyncio.wait(calls, timeout=_TIME_TO_HEAR_THE_END)

    async def _wait_for_calls(self, before: float) -> None:
        self._calls = [(sent, task) for sent, task in self._calls if not task.done()]
        if earlier := [task for sent, task in self._calls if sent.finished_at <= before]:
            await asyncio.wait(earlier)

    def _fitted(self, request: Request) -> Request:
        """Returns a request with this run's ids, and the placeholders that its agent was given."""
        notes = self._log.redactor.vault.notes.items()
        named = {PREFIX + key.encode(): note.partition(" ")[0].encode() for key, note in notes}
        changes = {old: new for old, new in named.items() if new.startswith(PREFIX)}
        changes |= self._comparer.substitutions | self._tokens
        return Request(
            method=request.method,
            url=os.fsdecode(rewrite.replace(os.fsencode(request.url), changes)),
            headers=tuple(
                (name, rewrite.replace(value.encode("latin-1"), changes).decode("latin-1"))
                for name, value in request.headers
            ),
            body=Body(rewrite.replace(request.body.read(), changes)),
        )

    async def _call(self, recorded: Http, port: int) -> None:
        log, request = self._log, self._fitted(recorded.request)
        step, at, stand_ins = log.next_step(), log.now(), self._replayer.stand_ins
        head: Response | None = None
        pieces: list[tuple[bytes, float]] = []

        async def hear() -> Ending:
            nonlocal head
            size = 0
            sent = signed_by_recipe(stand_ins.request(request))
            if not recorded.caller:  # the gateway's caller may have spoken any version of HTTP
                sent = for_one_connection(sent, may_be_encoded=True)
            try:
                async with self._connections.taken_for(recorded, port) as connection:
                    async for part in connection.ask(sent, recorded.version or "1.1"):
                        self._clock.note_activity()
                        if isinstance(part, Response):
                            head = part.model_copy(update={"at": log.now()})
                            self._clock.passed(recorded.step, "answered")
                        elif (size := size + len(part)) > limits.BODY_BYTES:
                            pieces.clear()
                            raise limits.body_too_large("a reply of the agent's")
                        else:
                            pieces.append((part, log.now()))
                    head = head and head.model_copy(update={"trailers": connection.trailers})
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
            self._clock.passed(recorded.step)
            with stand_ins.hearing_the_agent():  # a later request may bring a token of its back
                reply = head and redact_response(log.redactor, *decoded(head, pieces))
            host = host_and_port(recorded.address)[0] if recorded.caller else "127.0.0.1"
            replayed = Http(
                step=step, request=request, response=reply,
                ending=ending, address=address_of(host, port), at=at, ended_at=log.now(),
                answered_from=recorded.step, inbound=True, origin=recorded.origin,
                caller=recorded.caller, version=recorded.version,
            )  # fmt: skip
            log.append(replayed)
        # A later request may name an id from this reply.
        if recorded.step != self._to_send[-1].step:
            self._comparer.accept(replies.compare(self._comparer, recorded, replayed))
            self._tokens |= replies.issued_tokens(recorded, replayed)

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
