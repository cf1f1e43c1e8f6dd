"""How a live sweep answers one replay: from the recording until a call differs, and then for real."""

import asyncio
import hashlib
import re
from collections import Counter
from collections.abc import Awaitable

from replay_mocks.exchange import Exchange, Request, Response
from replay_mocks.matching.matcher import Match
from replay_runner.calls.providers.responses_socket import opens_session
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.live import sessions
from replay_runner.engine.live.answers import LiveAnswers
from replay_runner.engine.live.client import Channel, LiveClient
from replay_runner.engine.live.keys import Refused
from replay_runner.engine.pending_exchange import PendingExchange
from replay_runner.engine.replaying.agent_socket import AgentSocket
from replay_runner.engine.replaying.clock import ReplayClock
from replay_runner.engine.replaying.variant import (
    FutureSubstitute,
    Serve,
    Substitute,
    Variant,
    ready,
)
from replay_runner.engine.sandbox_session import SandboxSession
from replay_runner.verdict.behaviour import Lack
from replay_runner.workflows.sweep.live_calls import LiveCalls

_TIMES_AND_UUIDS = re.compile(
    rb"\d\d:\d\d(?::[\d.]++)?|\b1\d{9}[\d.]*+|\b\w{8}(?:-\w{4}){3}-\w{12}\b"
)
_LONGER = 3
_SPARE_CALLS = 10
_LAST_WAIT = 25
"""A stopped worker has 30 seconds to end."""


class LiveReplay(Variant):
    def __init__(self, live: LiveCalls, name: str) -> None:
        """`name` is the same for each replay that may use the same paid answers."""
        self._live, self._calls, self._name = live, live.calls, name
        self._has_parted = False
        self._asked: Counter[str] = Counter()
        self._read: dict[bytes, Exchange] = {}
        """The reads since the last write, whose answers still hold."""
        self._in_flight: set[asyncio.Future[Response]] = set()
        recorded = sum(self._calls.of(e).kind == "model" for e in self._calls.one_by_one)
        self._calls_left = _LONGER * recorded + _SPARE_CALLS
        self._is_past_deciding = False
        self.refused: Lack | None = None
        self.was_kept_waiting = False
        """Whether the agent hung up while we waited out a rate limit."""
        live.has_paused = live.is_over = False

    def attach(self, answerer: Answerer, clock: ReplayClock, session: SandboxSession) -> None:
        self._answerer, self._client = answerer, LiveClient(session.peers["forwarder"])
        recording = list(self._calls.exchanges.values())
        self._answers = LiveAnswers(recording, clock, self._ask_model, self._note_failure)

    def takes_similar(self, asked: Exchange) -> bool:
        """A new read must not use up the answer of one that is still to come."""
        call = self._calls.of(asked)
        return call.kind not in ("http", "mcp", "tool", "service") or call.effect.may_write

    def after_matching(
        self, pending: PendingExchange, asked: Exchange, match: Match
    ) -> FutureSubstitute | None:
        call, options = self._calls.of(asked), self._live.options
        recorded = self._calls.exchanges.get(match.recorded.step) if match.recorded else None
        is_its_own = bool(match.recorded and not match.comparison.real)
        is_its_own &= not (recorded and recorded.borrowed)
        if call.kind == "model":
            self._has_parted |= options.model and not is_its_own
            return self._from_model(pending, recorded) if self._has_parted else None
        if opens_session(asked.request):
            self._has_parted |= options.model and not is_its_own
            is_new = self._has_parted and not match.recorded
            return sessions.accepted(asked.request, self._live_server(None)) if is_new else None
        if fetched := self._answers.fetched(asked.request, recorded):
            pending.answered_by = "model"
            return ready(fetched)
        if call.effect.may_write:
            self._read.clear()
            return None
        if is_its_own:
            self._read |= {call.identity.content: recorded} if recorded else {}
            return None
        earlier = None if recorded else self._read.get(call.identity.content)
        if earlier and earlier.response and earlier.ending == "complete":
            pending.answered_by = "repeat"
            return ready(earlier.response, earlier)
        if options.reads and call.kind == "http":
            return self._from_server(pending)
        self._is_past_deciding |= not match.recorded and call.kind in ("http", "tool", "service")
        return None

    def on_message(
        self, socket: AgentSocket, recorded: Exchange, place: int, *, differs: bool
    ) -> Serve | None:
        if not opens_session(socket.request):
            return None
        self._has_parted |= self._live.options.model and differs and socket.last.type != "close"
        return self._live_server(recorded) if self._has_parted else None

    def _live_server(self, recorded: Exchange | None) -> Serve:
        return sessions.live_server(self._answers, self._client, recorded)

    def _keys(self, request: Request, step: int) -> list[str]:
        """Returns the keys of a paid answer. The second fits though a time in the prompt has moved on."""
        exact = request.url.encode(errors="replace") + request.body.read()
        texts = [exact, *([b"%d " % step + _TIMES_AND_UUIDS.sub(b"#", exact)] if step else ())]
        digests = [hashlib.sha256(text).hexdigest()[:32] for text in texts]
        self._asked.update(digests)
        return [f"{self._name} {digest} {self._asked[digest]}" for digest in digests]

    async def _from_model(self, pending: PendingExchange, recorded: Exchange | None) -> Substitute:
        asked = self._answerer.request_of(pending)
        return Substitute(await self._answers.from_model(pending, asked, recorded, self._client))

    async def _ask_model(
        self, pending: PendingExchange, request: Request, channel: Channel
    ) -> Response:
        keys = self._keys(request, pending.answered_from)
        self._calls_left -= 1
        if self.refused or self._is_past_deciding:
            raise Refused("the run has gone on from an answer that the recording lacks")
        if self._calls_left < 0:
            raise Refused(f"the run has made over {_LONGER} times its recorded model calls")
        asking = self._live.model(channel, self._answerer.log.redactor, request, keys)
        return await self._wait_for(pending, asking)

    async def _from_server(self, pending: PendingExchange) -> Substitute:
        request, redactor = self._answerer.request_of(pending), self._answerer.log.redactor
        asking = self._live.read(self._client, redactor, request)
        try:
            with self._answers.waiting():
                response = await self._wait_for(pending, asking)
        except (Refused, ConnectionError) as error:
            return Substitute(self._answers.failure(pending, error))
        pending.answered_by = "server"
        return Substitute(response)

    def _label(self, pending: PendingExchange) -> str:
        return self._calls.of(Exchange(request=self._answerer.request_of(pending))).label

    def _note_failure(self, pending: PendingExchange, error: Exception) -> str:
        what = "was not sent" if isinstance(error, Refused) else "failed"
        why = f"{self._label(pending)} {what}: {error}"
        self.refused = self.refused or Lack(pending.step, why)
        return why

    async def _wait_for(self, pending: PendingExchange, asking: Awaitable[Response]) -> Response:
        """Returns a live answer. The call goes on if the agent hangs up: it is paid for."""
        task = asyncio.ensure_future(asking)
        self._in_flight.add(task)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            why = f"the agent stopped waiting for the live answer to {self._label(pending)}"
            self.refused = self.refused or Lack(pending.step, why)
            self.was_kept_waiting = self._live.has_paused
            raise

    async def finish(self) -> None:
        """Waits for the answers that are on their way, so that they need not be paid for again."""
        self._live.is_over = True
        if self._in_flight:
            await asyncio.wait(self._in_flight, timeout=_LAST_WAIT)
        for task in self._in_flight:
            if task.done() and not task.cancelled():
                task.exception()  # nobody may have been left to take it
