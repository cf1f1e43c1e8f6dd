"""Where a replay's answers come from. Each source takes a request, or leaves it to the next."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from replay_mocks import answers, hooks
from replay_mocks.exchange import Exchange, Request, Response
from replay_mocks.matching import telemetry
from replay_mocks.matching.matcher import Match, Matcher
from replay_mocks.matching.rules import Rules
from replay_mocks.matching.setups import Setups
from replay_mocks.protocols import protocol_of, server_launched_by, wire_protocol_of
from replay_mocks.protocols.wire import is_setup
from replay_runner.base.tasks import spawn
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.pending_exchange import PendingExchange
from replay_runner.engine.replaying.clock import ReplayClock
from replay_runner.engine.replaying.container_relay import ContainerRelay
from replay_runner.engine.replaying.mcp_mocks import McpMocks
from replay_runner.engine.replaying.playback import PROMPT_END, Playback
from replay_runner.engine.replaying.repeated import Repeated
from replay_runner.engine.replaying.response_writer import ResponseWriter
from replay_runner.engine.replaying.variant import FutureSubstitute, Variant
from replay_runner.verdict.source_mask import SourceMask


class AnswerSource(Protocol):
    def takes(self, pending: PendingExchange, asked: Exchange) -> bool:
        """Answers a request, now or later. Returns False to leave it to the next source."""


def _miss(asked: Exchange, *, is_used_up: bool = False) -> Response:
    protocol = protocol_of(asked)
    what = protocol.subject(asked)
    problem = f"{what} is not in the recording, and a replay sends nothing out"
    if is_used_up:
        problem = f"the recorded answers to {what} are used up"
    return protocol.miss(asked.request, f"Replay Runner: {problem}.")


@dataclass
class HooksVersion:
    """Tells the hooks in which version the recording has its events. That is no step."""

    answerer: Answerer
    recorded: Sequence[Exchange]

    def takes(self, pending: PendingExchange, asked: Exchange) -> bool:
        if is_asked := asked.request.url == f"{hooks.PREFIX}version":
            del self.answerer.pending_exchanges[pending.key]
            version = hooks.version_of(self.recorded)
            self.answerer.reply(pending, answers.made_up(200, {"version": version}))
        return is_asked


@dataclass
class SetupCalls:
    """Answers at once, as a pool's connections keep no order. One that timed out gets no answer."""

    writer: ResponseWriter
    setups: Setups

    def takes(self, pending: PendingExchange, asked: Exchange) -> bool:
        if not is_setup(asked):
            return False
        recorded, _, usual = self.setups.find(asked)
        pending.answered_from = recorded.step if recorded else 0
        pending.answered_by = "repeat" if usual else ""
        if recorded and recorded.ending == "dropped":
            self.writer.drop(pending, recorded.error)
        elif not recorded or recorded.ending == "complete":
            response = recorded.response if recorded else usual
            self.writer.at_once(pending, response or _miss(asked), recorded)
        return True


def _route(request: Request) -> tuple[str, str]:
    return request.method, request.url.partition("?")[0]


@dataclass
class Uncounted:
    """Answers a request outside the verdict: the recorded answers in order, then the last again."""

    writer: ResponseWriter
    rules: Rules
    recorded: list[Exchange]

    def takes(self, pending: PendingExchange, asked: Exchange) -> bool:
        if is_skipped := bool(self.rules.reason_to_skip(asked.request)):
            self.writer.at_once(pending, self._answer(asked))
        return is_skipped

    def _answer(self, asked: Exchange) -> Response:
        if telemetry.is_exported_by_grpc(asked.request):
            return telemetry.GRPC_ANSWER
        route = _route(asked.request)
        alike = [e for e in self.recorded if e.response and _route(e.request) == route]
        if len(alike) > 1:
            self.recorded.remove(alike[0])
        if alike and alike[0].response and alike[0].ending == "complete":
            return alike[0].response
        return _miss(asked) if wire_protocol_of(asked) else answers.made_up(200, {})


@dataclass
class Heartbeats:
    writer: ResponseWriter
    repeated: Repeated

    def takes(self, pending: PendingExchange, asked: Exchange) -> bool:
        if beat := self.repeated.answer_to_beat(asked.request):
            pending.answered_by = "repeat"
            self.writer.at_once(pending, beat)
        return bool(beat)


@dataclass
class UnseenHooks:
    """Lets a hooked function run that an outside source of the trace could not see."""

    writer: ResponseWriter
    mask: SourceMask

    def takes(self, pending: PendingExchange, asked: Exchange) -> bool:
        if is_unseen := self.mask.is_unseen_hook(asked.request):
            self.writer.at_once(pending, answers.made_up(200, {"run": True, "id": pending.step}))
        return is_unseen


@dataclass
class EndOfMinimized:
    """Ends the run once the agent has had, and dealt with, all that a minimized trace holds."""

    answerer: Answerer
    clock: ReplayClock
    matcher: Matcher
    recorded: Sequence[Exchange]
    on_end: Callable[[], None]

    def takes(self, pending: PendingExchange, asked: Exchange) -> bool:
        if is_over := not self.matcher.due:
            del self.answerer.pending_exchanges[pending.key]
            spawn(self._end())
        return is_over

    async def _end(self) -> None:
        answered = (
            e for e in self.recorded if e.ending == "complete" and not server_launched_by(e)
        )
        await self.clock.turn(max((e.finished_at for e in answered), default=0) + PROMPT_END)
        await self.clock.settle()
        self.on_end()


@dataclass
class Matched:
    """The last source: a fork's answer, a container's, the matching recorded one, or an error."""

    writer: ResponseWriter
    clock: ReplayClock
    matcher: Matcher
    mask: SourceMask
    variant: Variant
    playback: Playback
    containers: ContainerRelay
    mcp: McpMocks
    repeated: Repeated
    tasks: dict[PendingExchange, asyncio.Task[None]]
    """Those that are still answering."""

    def takes(self, pending: PendingExchange, asked: Exchange) -> bool:
        if coming := self.variant.before_matching(pending, asked, self.matcher):
            self.tasks[pending] = spawn(self._substitute(pending, coming))
            return True
        match = self.matcher.match(self.mask.of(asked), similar=self.variant.takes_similar(asked))
        pending.answered_from = match.recorded.step if match.recorded else 0
        if coming := self.variant.after_matching(pending, asked, match):
            self.clock.passed(pending.answered_from)
            self.tasks[pending] = spawn(self._substitute(pending, coming))
        elif pending.address in self.containers.ports:
            self.tasks[pending] = spawn(self._ask_container(pending, match.recorded))
        elif match.recorded:
            self.tasks[pending] = spawn(self._play(pending, asked.request, match.recorded))
        else:
            self._answer_unmatched(pending, asked, match)
        return True

    def _answer_unmatched(self, pending: PendingExchange, asked: Exchange, match: Match) -> None:
        if again := self.repeated.answer_to_late_poll(match):
            pending.answered_by = "repeat"
        is_used_up = bool(match.times_asked)
        self.writer.at_once(
            pending, again or self.mcp.miss(asked) or _miss(asked, is_used_up=is_used_up)
        )

    async def _play(self, pending: PendingExchange, request: Request, recorded: Exchange) -> None:
        request = pending.request or request  # a fork may have rewritten it
        self.mcp.live_ids.pair(recorded, request)
        recorded = self.mask.on_the_wire(await self.playback.hold(pending, recorded), request)
        await self.playback.play(pending, self.variant.vary(pending, recorded))

    async def _ask_container(self, pending: PendingExchange, recorded: Exchange | None) -> None:
        if recorded:
            recorded = await self.playback.hold(pending, recorded)
            self.clock.passed(recorded.step)
        await self.containers.relay(pending, recorded)

    async def _substitute(self, pending: PendingExchange, coming: FutureSubstitute) -> None:
        response, recorded, serve = await coming
        if serve:
            self.writer.head(pending, response)
            await self.playback.serve(pending, serve)
            return
        if recorded and pending.request:
            recorded = recorded.model_copy(update={"response": response})
            recorded = self.mask.on_the_wire(recorded, pending.request)
        self.writer.at_once(pending, (recorded and recorded.response) or response, recorded)
