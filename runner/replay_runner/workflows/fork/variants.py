"""How a fork answers: from the recording, an edit, an override, an earlier answer, or the model."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from replay_mocks import answers
from replay_mocks.codecs import jsonrpc
from replay_mocks.exchange import Exchange, Request
from replay_mocks.matching.matcher import Match, Matcher
from replay_mocks.server.http_mock import fields_of
from replay_mocks.server.overrides import HttpRule, McpRule, Rules
from replay_runner.calls.call import Call, Calls
from replay_runner.engine.answerer import Answerer, PendingExchange
from replay_runner.engine.live.budget import Budget
from replay_runner.engine.live.client import LiveClient
from replay_runner.engine.live.ids import Ids
from replay_runner.engine.live.keys import Refused
from replay_runner.engine.live.policy import LiveCallPolicy
from replay_runner.engine.live.stored_responses import StoredResponses, in_foreground
from replay_runner.engine.replaying.clock import ReplayClock
from replay_runner.engine.replaying.variant import FutureSubstitute, Substitute, Variant, ready
from replay_runner.engine.sandbox_session import SandboxSession
from replay_runner.trace.events import Run, Variation
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.workflows.fork import edits
from replay_runner.workflows.fork.rewriting import Rewriting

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
        self._ids = Ids()
        self._stored = StoredResponses(plan.calls.exchanges.values())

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
        if self._plan.live:
            self._outside = LiveClient(session.peers["forwarder"])

    def before_matching(
        self, pending: PendingExchange, asked: Exchange, matcher: Matcher
    ) -> FutureSubstitute | None:
        self._matcher, call = matcher, self._calls.of(asked)
        earlier = self._answered.get(call.identity.content) if self._has_parted else None
        if not (earlier and self._may_repeat(call)) or self._stored.fetch(asked.request, None):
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
            return self._ask_model(pending, *self._plan.live)
        if fetched := self._stored.fetch(asked.request, recorded):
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
        varied = self._plan.edit(recorded, self._answerer.request_of(pending))
        if varied.response is None:  # nothing else is to wait for it
            self._clock.passed(recorded.step)
        return varied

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

    async def _ask_model(
        self, pending: PendingExchange, policy: LiveCallPolicy, budget: Budget
    ) -> Substitute:
        asked = self._answerer.request_of(pending)
        self._clock.live_calls += 1
        try:
            request = policy.check(in_foreground(self._ids.for_provider(asked)))
            outgoing, reserved = policy.with_keys(request), budget.reserve(request)
            response = await self._outside.ask(outgoing, policy.keys, self._answerer.log.redactor)
        except (Refused, ConnectionError) as error:
            why = "was not made" if isinstance(error, Refused) else "failed"
            self._plan.refusals.append(f"a live call {why}: {error}")
            message = f"Replay Runner: {self._plan.refusals[-1]}."
            pending.answered_from = (
                0  # or the verdict would take this error for the recorded answer
            )
            return Substitute(answers.miss(message, asked.url))
        finally:
            self._clock.live_calls -= 1
            self._clock.note_activity()
        budget.settle(reserved, request, response)
        pending.answered_by = "model"
        recorded = self._calls.exchanges.get(pending.answered_from)
        response = self._ids.for_agent(self._stored.finished(recorded), request, response)
        return Substitute(self._stored.keep(asked, recorded, response))
