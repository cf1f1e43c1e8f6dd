"""How a fork answers: from the recording, an edit, an override, an earlier answer, or the model."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from replay_mocks.codecs import jsonrpc
from replay_mocks.exchange import Exchange, Request, Response
from replay_mocks.matching.matcher import Match, Matcher
from replay_mocks.server.http_mock import fields_of
from replay_mocks.server.overrides import HttpRule, McpRule, Rules
from replay_runner.calls.call import Call, Calls
from replay_runner.calls.providers.responses_socket import opens_session
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.live import sessions
from replay_runner.engine.live.answers import LiveAnswers
from replay_runner.engine.live.budget import Budget
from replay_runner.engine.live.client import Channel, LiveClient
from replay_runner.engine.live.keys import Refused
from replay_runner.engine.live.policy import LiveCallPolicy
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
from replay_runner.trace.events import Run, Variation
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.workflows.fork import edits
from replay_runner.workflows.fork.rewriting import Rewriting
from replay_runner.workflows.fork.socket_retries import RecordedAnswers

type Edit = Callable[[Exchange, Request], Exchange]


@dataclass
class Plan:
    """It holds for every run of one fork."""

    calls: Calls
    variation: Variation
    edit: Edit | None = None
    """Of the exchange at the fork's step."""
    repeats_writes: bool = False
    """A write that is sent again gets its answer again, where otherwise it would be held."""
    rewriting: Rewriting = field(default_factory=Rewriting)
    variables: Mapping[str, str] = field(default_factory=dict)
    arguments: Sequence[str] = ()
    overrides: Sequence[McpRule | HttpRule] = ()
    live: tuple[LiveCallPolicy, Budget] | None = None
    begins_at: float = 0
    """The recorded time from which it holds. A WebSocket session can be open across it."""
    times_edited: int = 0
    refusals: list[str] = field(default_factory=list)
    used_overrides: set[int] = field(default_factory=set)


class Fork(Variant):
    def __init__(self, plan: Plan) -> None:
        self._plan, self._calls, self._at = plan, plan.calls, plan.variation.at
        self._overrides = Rules(plan.overrides)
        self._answered: dict[bytes, Exchange] = {}
        self._written: dict[str, Exchange] = {}
        self._edited: PendingExchange | None = None
        self._has_parted = False
        self._retries = RecordedAnswers(plan.calls, plan.begins_at)

    def describe(self, run: Run, redactor: Redactor) -> Run:
        plan = self._plan
        redactor.learn_variables([*plan.variables.items(), *os.environ.items()])
        redactor.learn_command((*run.command[:1], *plan.arguments))
        variables = {name: redactor.text(value) for name, value in plan.variables.items()}
        return run.model_copy(
            update={
                "variation": plan.variation,
                "environment": run.environment | variables,
                "command": (*run.command, *map(redactor.text, plan.arguments)),
            }
        )

    def attach(self, answerer: Answerer, clock: ReplayClock, session: SandboxSession) -> None:
        self._answerer, self._clock = answerer, clock
        recording = list(self._calls.exchanges.values())
        self._answers = LiveAnswers(recording, clock, self._ask_model, self._note_failure)
        if self._plan.live:
            self._outside = LiveClient(session.peers["forwarder"])

    def before_matching(
        self, pending: PendingExchange, asked: Exchange, matcher: Matcher
    ) -> FutureSubstitute | None:
        self._matcher, call = matcher, self._calls.of(asked)
        earlier = self._answered.get(call.identity.content) if self._has_parted else None
        if not (earlier and self._may_repeat(call)) or self._answers.fetched(asked.request, None):
            return None
        alike = (e for e in matcher.unused() if e.request.url == earlier.request.url)
        recorded = self._calls.of(earlier).identity.content
        if any(
            self._calls.of(self._calls.exchanges.get(e.step, e)).identity.content == recorded
            for e in alike
        ):
            return None  # the recording asked it again too
        return self._override(pending, asked, call) or self._repeat(pending, earlier)

    def _may_repeat(self, call: Call) -> bool:
        if call.kind == "other" or (call.kind == "model" and self._plan.live):
            return False
        is_held = call.kind == "approval" or (
            call.effect.may_write and not call.effect.looks_like_a_read
        )
        return self._plan.repeats_writes or not is_held

    def _repeat(self, pending: PendingExchange, earlier: Exchange) -> FutureSubstitute | None:
        if not earlier.response or earlier.ending != "complete":
            return None
        pending.answered_from, pending.answered_by = earlier.step, "repeat"
        return ready(earlier.response, earlier)

    def after_matching(
        self, pending: PendingExchange, asked: Exchange, match: Match
    ) -> FutureSubstitute | None:
        call, recorded = self._calls.of(asked), match.recorded
        if recorded:
            self._answered[call.identity.content] = self._calls.exchanges.get(
                recorded.step, recorded
            )
            if call.effect.may_write:
                self._written[call.route] = self._answered[call.identity.content]
        if not self._is_past_the_fork(match):
            return None
        self._has_parted = True
        if call.kind == "model":
            pending.request = self._plan.rewriting.of(asked.request)
        if recorded and recorded.step == self._at and self._plan.edit:
            return None
        if coming := self._override(pending, asked, call):
            return coming
        if call.kind == "model" and self._plan.live:
            return self._from_model(pending)
        if opens_session(asked.request):
            serve = None if recorded else self._server_of(None)
            return sessions.accepted(asked.request, serve) if serve else None
        if fetched := self._answers.fetched(asked.request, recorded):
            pending.answered_by = "model"
            return ready(fetched)
        # A retry may differ in more than its key: in a timestamp, for one.
        near = self._calls.exchanges.get(match.nearest.step) if match.nearest else None
        if near and self._plan.repeats_writes and self._calls.of(near).label == call.label:
            return self._repeat(pending, near)
        if not recorded and self._plan.repeats_writes and call.route in self._written:
            return self._repeat(pending, self._written[call.route])
        return None

    def _is_past_the_fork(self, match: Match) -> bool:
        if match.recorded:
            return match.recorded.step >= self._at
        waiting = (self._calls.exchanges.get(e.step) for e in self._matcher.unused())
        is_early = any(
            e.step < self._at and self._calls.of(e).kind == "model" for e in waiting if e
        )
        return self._has_parted or not is_early

    def vary(self, pending: PendingExchange, recorded: Exchange) -> Exchange:
        if recorded.step != self._at or not self._plan.edit:
            return recorded
        pending.answered_by, self._edited, self._has_parted = "variation", pending, True
        self._plan.times_edited += 1
        varied = self._plan.edit(recorded, self._answerer.request_of(pending))
        if varied.response is None:  # nothing else is to wait for it
            self._clock.passed(recorded.step)
        return varied

    def on_message(
        self, socket: AgentSocket, recorded: Exchange, place: int, *, differs: bool
    ) -> Serve | None:
        is_early = any(m.at < self._plan.begins_at for m in recorded.messages[place : place + 1])
        is_to_be_cut = socket.pending is self._edited and recorded.ending == "dropped"
        if is_early or is_to_be_cut or not opens_session(socket.request):
            return None
        self._has_parted = True
        is_out_of_turn = self._plan.repeats_writes and (differs or socket.pending is self._edited)
        if self._plan.live or is_out_of_turn:
            return self._server_of(self._calls.exchanges.get(recorded.step))
        self._plan.rewriting.change_last(socket)
        return None

    def _server_of(self, recorded: Exchange | None) -> Serve | None:
        """Returns what answers a session's calls after the fork, unless the recording does in turn."""
        if self._plan.live:
            rewrite = self._plan.rewriting.change_last
            return sessions.live_server(self._answers, self._outside, recorded, rewrite)
        return self._retries.serve if self._plan.repeats_writes else None

    def is_withholding(self) -> bool:
        pending = self._edited
        return bool(
            pending and pending.key in self._answerer.pending_exchanges and not pending.response
        )

    def _override(
        self, pending: PendingExchange, asked: Exchange, call: Call
    ) -> FutureSubstitute | None:
        def fits(rule: McpRule | HttpRule) -> bool:
            if isinstance(rule, HttpRule):
                return call.kind != "mcp" and rule.fits(fields_of(asked.request))
            return bool(
                call.message and rule.fits(call.message["method"], jsonrpc.params(call.message))
            )

        if (rule := self._overrides.take(fits)) is None:
            return None
        pending.answered_by = "override"
        self._plan.used_overrides.add(self._plan.overrides.index(rule))
        if isinstance(rule, HttpRule):
            return ready(rule.response())
        return ready(edits.rpc_reply(asked, call, rule.outcome(call.definition or {}) or {}))

    async def _from_model(self, pending: PendingExchange) -> Substitute:
        asked = self._answerer.request_of(pending)
        recorded = self._calls.exchanges.get(pending.answered_from)
        return Substitute(await self._answers.from_model(pending, asked, recorded, self._outside))

    async def _ask_model(self, _: PendingExchange, request: Request, channel: Channel) -> Response:
        assert self._plan.live
        policy, budget = self._plan.live
        request = policy.check(channel.with_history(request))
        outgoing, reserved = policy.with_keys(request), budget.reserve(request)
        response = await channel.ask(outgoing, policy.keys, self._answerer.log.redactor)
        budget.settle(reserved, request, response)
        return response

    def _note_failure(self, _: PendingExchange, error: Exception) -> str:
        what = "was not made" if isinstance(error, Refused) else "failed"
        self._plan.refusals.append(f"a live call {what}: {error}")
        return self._plan.refusals[-1]
