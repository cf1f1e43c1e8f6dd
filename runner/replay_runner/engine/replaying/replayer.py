"""The answerer of a replay. It has a trace and a clock, and no way to reach anything."""

import asyncio
import errno
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise

from replay_mocks.exchange import Ending, Exchange
from replay_mocks.matching.comparer import Comparer
from replay_mocks.matching.matcher import Matcher
from replay_mocks.matching.rules import download_remedy
from replay_mocks.matching.setups import Setups
from replay_mocks.protocols import GRPC, protocol_of, wire_protocol_of
from replay_mocks.protocols.wire import is_setup
from replay_runner.base.config import ToolSettings
from replay_runner.calls.call import Calls
from replay_runner.calls.ownership import Ownership
from replay_runner.engine.answerer import CONNECT_ERRORS, LOOKUP_ERRORS, Answerer
from replay_runner.engine.children import Children
from replay_runner.engine.conversations.serving import Serving
from replay_runner.engine.log import RunLog
from replay_runner.engine.pending_exchange import PendingExchange
from replay_runner.engine.replaying import answer_sources as sources
from replay_runner.engine.replaying.addresses import Addresses
from replay_runner.engine.replaying.base_urls import BaseUrls
from replay_runner.engine.replaying.clock import ReplayClock
from replay_runner.engine.replaying.container_pipes import ContainerPipes
from replay_runner.engine.replaying.container_relay import ContainerRelay
from replay_runner.engine.replaying.continues import Continues
from replay_runner.engine.replaying.hang_ups import HangUps
from replay_runner.engine.replaying.mcp_mocks import McpMocks
from replay_runner.engine.replaying.mock_exits import MockExits
from replay_runner.engine.replaying.playback import Playback
from replay_runner.engine.replaying.process_ids import ProcessIds
from replay_runner.engine.replaying.reachability import Reachability
from replay_runner.engine.replaying.repeated import Repeated
from replay_runner.engine.replaying.response_writer import ResponseWriter
from replay_runner.engine.replaying.sandbox_http_client import SandboxHttpClient
from replay_runner.engine.replaying.scheduler import Scheduler
from replay_runner.engine.replaying.tool_writes import ToolWrites
from replay_runner.engine.replaying.variant import Variant
from replay_runner.proxy import messages as m
from replay_runner.proxy.link import Link
from replay_runner.proxy.messages import Message
from replay_runner.proxy.standing import Standing
from replay_runner.sandbox.observer import Attempt, Spawn
from replay_runner.sandbox.sandbox import Sandbox
from replay_runner.trace.events import EXHAUSTED, Http, Outcome
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction.stand_ins import StandIns
from replay_runner.verdict.source_mask import SourceMask

_ERROR_NUMBERS = {name: number for number, name in errno.errorcode.items()}


class Replayer(Answerer):
    """Answers the agent from a recording."""

    def __init__(
        self,
        log: RunLog,
        on_output: Callable[[int, bytes], None],
        on_end: Callable[[], None],
        recording: Trace,
        comparer: Comparer,
        tools: ToolSettings,
        variant: Variant,
        process_ids: ProcessIds,
        stand_ins: StandIns,
        *,
        real_time: bool,
    ) -> None:
        """`on_end` is called when the agent goes past the end of a minimized trace."""
        super().__init__(log, on_output)
        self.stand_ins = stand_ins
        self._recording, self.variant = recording, variant
        mask, self._base_urls = SourceMask(recording), BaseUrls(recording, log)
        ownership, is_skipped = Ownership(recording), comparer.rules.reason_to_skip
        self.exchanges.known_requests = {e.request.body.digest for e in ownership.exchanges}
        if log.redactor.is_as_recorded:
            self.exchanges.known_answers = {
                e.response.body.digest for e in ownership.exchanges if e.response
            }
        uncounted: list[Exchange] = [e for e in ownership.exchanges if is_skipped(e.request)]
        counted = [mask.of(e) for e in ownership.exchanges if not is_skipped(e.request)]
        repeated = Repeated(() if recording.run.source else counted)
        counted = [e for e in counted if not repeated.answer_to_beat(e.request)]
        self._matcher = matcher = Matcher(counted, comparer, ownership.spare)
        self._network = Reachability(recording, ownership, matcher)
        self._addresses = Addresses(recording)
        awaited = (e for e in counted if e.step not in ownership.spare)
        self.clock = clock = ReplayClock(
            Scheduler(
                [exchange for exchange in awaited if not download_remedy(exchange.request.url)],
                max((event.at for event in recording.events), default=0),
                real_time=real_time,
            ),
            # The init cannot see whether a container is at work, so nothing may be skipped.
            sees_everything=not tools.containers,
        )
        self.client, self.children = SandboxHttpClient(self), Children(self, tools.mcp)
        self._setups = Setups(ownership.setups, comparer)
        self._conversations = Serving(self, (*ownership.setups, *ownership.exchanges))
        self._response_writer = writer = ResponseWriter(
            self, self._conversations, clock, comparer, self._base_urls
        )
        self._hang_ups = HangUps(recording, log, clock, self._conversations)
        self._containers = ContainerRelay(self, writer, self.client, tools.containers)
        for address in {e.address for e in ownership.exchanges if protocol_of(e) is GRPC}:
            self._containers.ports.pop(address, None)  # the trace answers there
        self._pipes = ContainerPipes(self, recording, self._match_piped)
        self._mcp = McpMocks(self, writer, comparer, recording.of_type(Http))
        self._mock_exits = MockExits(self, clock, recording)
        self._playback = Playback(
            self, writer, clock, comparer, matcher, self._network, self._mcp.live_ids,
            ToolWrites(self, clock, comparer, recording), process_ids, repeated, variant,
        )  # fmt: skip
        self._serving: dict[PendingExchange, asyncio.Task[None]] = {}
        is_minimized = recording.exit and recording.exit.stopped_by == "end"
        self._sources: list[sources.AnswerSource] = [
            sources.HooksVersion(self, recording.of_type(Http)),
            sources.SetupCalls(writer, self._setups),
            sources.Uncounted(writer, comparer.rules, uncounted),
            sources.Heartbeats(writer, repeated),
            sources.UnseenHooks(writer, mask),
            *([sources.EndOfMinimized(self, clock, matcher, counted, on_end)] if is_minimized else []),
            sources.Matched(
                writer, clock, matcher, mask, variant, self._playback, self._containers, self._mcp,
                repeated, self._serving,
            ),
        ]  # fmt: skip
        self._spoke_http = {e.address for e in recording.of_type(Http) if not wire_protocol_of(e)}
        self._continues = Continues(ownership.exchanges)
        self._stalled: set[int] = set()
        self._open: set[int] = set()
        self._unanswered_hellos: set[int] = set()

    def watch_for_early_writes(self) -> None:
        """Keeps back the answer to each write, and the one before it, until all that can happen has."""
        calls = Calls(self._recording)
        pairs = pairwise(calls.exchanges.values())
        self._playback.before_writes = {
            exchange.step
            for one, after in pairs
            if one.finished_at <= after.at and calls.of(after).effect.may_write
            for exchange in (one, after)
        }

    def on_input_taken(self) -> None:
        self.clock.note_activity()

    def on_spawn(self, child: Spawn) -> None:
        """Mocks a recorded child. Any other runs with no way out, and is mocked if it speaks MCP."""
        self.clock.note_activity()
        self.children.tap(child, is_replay=True, address=self._mcp.take_session(child.command))

    def on_owner(self, process: int, tap: int) -> None:
        self.children.nearest_tap[process] = tap

    def attach(self, sandbox: Sandbox, proxy: Link) -> None:
        super().attach(sandbox, proxy)
        for host, port in self._addresses.to_announce():
            sandbox.send("recorded", port, data=os.fsencode(host))

    def on_lookup(self, lookup: int, name: str) -> None:
        self.clock.note_activity()
        if failure := self._network.failure_of_lookup(name):
            self.note(name, failure, protocol="dns")
        code, address = LOOKUP_ERRORS[failure] if failure else 0, self._addresses.given_to(name)
        self.sandbox.send("resolved", lookup, code, data=address.encode())

    def on_connect(self, attempt: Attempt) -> None:
        super().on_connect(replace(attempt, host=self._addresses.host_of(attempt)))

    def accepts_name(self, attempt: Attempt, claimed: str) -> bool:
        return self._addresses.supports(attempt, claimed)

    def dial(self, attempt: Attempt) -> None:
        self.clock.note_activity()
        if port := self._containers.ports.get(attempt.address):
            self._dial_container(attempt, port)
        elif repeated := self._network.repeated_failure(attempt):
            self.noted.add(attempt.id)
            self._fail(attempt, repeated.outcome, repeated.detail)
        elif failure := self._network.failure_of(attempt):
            self._fail(attempt, *failure)
        else:
            self._open.add(attempt.id)
            if attempt.address in self._network.reachable:
                self.log.fact("reachable", attempt.address)
            self.sandbox.decide(attempt.id)
            self._conversations.greet(attempt.id)

    def _fail(self, attempt: Attempt, outcome: Outcome, detail: str) -> None:
        if outcome == "timed out" and not attempt.blocking:
            self._stalled.add(attempt.id)
            self.sandbox.stall(attempt.id)
            return
        self.note_connection(attempt.id, outcome, detail=detail)
        usual = CONNECT_ERRORS.get(outcome, errno.ECONNREFUSED)
        self.sandbox.decide(attempt.id, _ERROR_NUMBERS.get(detail.partition(" ")[0], usual))

    def pass_proxy(self, number: int, host: str, port: int) -> None:
        proxy = self.proxies.get(number, self.attempts[number])
        if proxy.address not in self._network.reachable and not self._recording.run.source:
            self.on_blocked(proxy.address, "tcp", proxy.process, proxy.program)
        # A trace in format 1 holds such requests under the proxy's address.
        is_new = replace(proxy, host=host, port=port).address not in self._network.reachable
        if not (is_new and proxy.address in self._spoke_http):
            super().pass_proxy(number, host, port)

    def on_tunnel(self, number: int, host: str) -> None:
        if not (failure := self._network.failure_of(self.attempts[number])):
            super().on_tunnel(number, host)
            return
        self.note_connection(number, failure[0], detail=failure[1])
        status = failure[1].rpartition(" ")[2]
        refusal = f"HTTP/1.1 {status if status.isdecimal() else 502} Refused\r\n\r\n"
        self.proxy.send(m.NotTunnelled(number, data=refusal.encode()))
        self.proxy.send(m.Close(number))

    def on_hello(self, number: int) -> None:
        attempt = self.attempts[number]
        standing = self._addresses.standing_at(attempt)
        failure = self._network.failure_of_handshake(attempt)
        if failure and failure.outcome == "timed out":
            self._unanswered_hellos.add(number)
        elif failure and failure.outcome in ("refused", "opaque"):
            outcome: Outcome = "refused" if failure.outcome == "refused" else "blocked"
            self.note_connection(number, outcome, "tls", failure.detail)
            self.proxy.send(m.Close(number))
        else:
            # A sandbox gives every client the machine's roots, and this one did not have them.
            if failure and (standing.scope, standing.flaw) == ("machine", "-"):
                standing = Standing("own", standing.anchor)
            self.proxy.send(m.Certify(number, standing.with_one_bundle()))

    def _dial_container(self, attempt: Attempt, port: int) -> None:
        """Connects to a tool container. An address that was recorded as HTTP is read as HTTP."""
        if attempt.address in self._spoke_http:
            self.sandbox.decide(attempt.id)
        else:
            self._pipes.connect(attempt, port)

    def on_abandoned(self, attempt_id: int) -> None:
        self._stalled.discard(attempt_id)
        super().on_abandoned(attempt_id)

    def on_proxy(self, message: Message) -> None:
        if isinstance(message, m.RequestHead | m.Raw):
            self.sandbox.read_waiting()  # or its answer could overtake the report of its source line
        self.clock.note_activity()
        self.clock.when_known(partial(self._take, message))

    def _take(self, message: Message) -> None:
        if self._pipes.takes(message) or self.client.takes(message):
            return
        if not self._conversations.from_client(message):
            super().on_proxy(message)
        if isinstance(message, m.Secured) and message.connection in self._open:
            self._conversations.greet(message.connection)

    def _begin_exchange(self, head: m.RequestHead) -> PendingExchange:
        pending = super()._begin_exchange(head)
        self._base_urls.resolve(pending)
        return pending

    def respond(self, message: Message, pending: PendingExchange | None) -> None:
        number = message.connection
        if isinstance(message, m.Raw):
            self.on_unreadable(number, "tcp")
        elif isinstance(message, m.Close):
            self._open.discard(number)
            if number in self._unanswered_hellos:
                self.note_connection(number, "timed out", "tls")
            self._note_if_unused(number)
        elif isinstance(message, m.ClientEnded):
            self._mock_exits.end(number)
        elif pending is None:
            return
        elif isinstance(message, m.RequestEnd) and pending not in self._serving:
            asked = self._asked(pending)
            next(source for source in self._sources if source.takes(pending, asked))
        elif isinstance(message, m.RequestData) and pending.is_upgraded:
            self._playback.hear(pending, message.data)

    def on_expect(self, pending: PendingExchange) -> None:
        decision = self._continues.decide(pending)
        if decision == "continue":
            self.send_continue(pending)
        elif decision == "answer":
            self.respond(m.RequestEnd(*pending.key), pending)

    def on_unreadable(self, number: int, protocol: str, problem: str = "") -> None:
        self.note_connection(number, "blocked", protocol, problem)
        self.proxy.send(m.Close(number))

    def _note_if_unused(self, number: int) -> None:
        """Notes an unused connection to somewhere new as blocked: it is still an attempt on the world."""
        if not self.used[number] and self.attempts[number].address not in self._network.reachable:
            self.note_connection(number, "blocked")

    def finish_exchange(self, pending: PendingExchange, ending: Ending, error: str = "") -> None:
        task = self._serving.pop(pending, None)
        if task and task is not asyncio.current_task():
            task.cancel()
        if pending.answered_from:
            self.clock.passed(pending.answered_from)
        if pending.is_call and ending == "complete":
            self._hang_ups.after(pending)
        super().finish_exchange(pending, ending, error)

    def finish_all(self) -> None:
        for number in list(self._stalled):
            self.on_abandoned(number)
        for number in sorted(self._open):
            self._note_if_unused(number)
        self._pipes.connections.log_all()
        self._mock_exits.cancel()
        super().finish_all()

    def break_deadlock(self) -> bool:
        """Ends what the agent may be waiting on. False if there was nothing."""
        if self.variant.is_withholding():
            return False
        waiting = list(self.pending_exchanges.values())
        for pending in waiting:
            self._response_writer.drop(pending, EXHAUSTED)
        for number in list(self._stalled):
            self.on_abandoned(number)
            self.sandbox.decide(number, errno.ETIMEDOUT)
        silent = [number for number in self._open if not self.used[number]]
        for number in silent:
            self.proxy.send(m.Close(number))
        return bool(waiting or silent)

    def _asked(self, pending: PendingExchange) -> Exchange:
        request = self.request_of(pending)
        return Exchange(
            request=request, address=pending.address, origin=pending.origin, at=pending.at
        )

    def _match_piped(self, pending: PendingExchange) -> None:
        """Notes which recorded call a tool container is answering."""
        asked = self._asked(pending)
        recorded = (
            self._setups.find(asked)[0] if is_setup(asked) else self._matcher.match(asked).recorded
        )
        pending.answered_from = recorded.step if recorded else 0
