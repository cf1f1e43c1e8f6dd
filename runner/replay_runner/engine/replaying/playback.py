"""Plays a recorded answer, each part when its turn and its time have come."""

import asyncio
from bisect import bisect_right
from collections.abc import Container

from replay_mocks import answers
from replay_mocks.codecs import rewrite, websocket
from replay_mocks.exchange import Body, Exchange, Response, SocketMessage, header
from replay_mocks.matching.comparer import Comparer
from replay_mocks.matching.matcher import Matcher
from replay_mocks.mcp.calls import is_session_stream
from replay_mocks.mcp.live_ids import LiveIds
from replay_mocks.protocols import protocol_of, server_launched_by, wire_protocol_of
from replay_runner.calls.providers import responses_socket
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.pending_exchange import PendingExchange
from replay_runner.engine.replaying.agent_socket import AgentSocket
from replay_runner.engine.replaying.clock import ReplayClock
from replay_runner.engine.replaying.process_ids import ProcessIds
from replay_runner.engine.replaying.reachability import Reachability
from replay_runner.engine.replaying.repeated import Repeated
from replay_runner.engine.replaying.response_writer import ResponseWriter
from replay_runner.engine.replaying.tool_writes import ToolWrites
from replay_runner.engine.replaying.variant import Serve, Variant
from replay_runner.trace.events import EXHAUSTED

PROMPT_END = 0.01
_BURST = 0.02
_LONGEST_TIMEOUT = 120
_LARGE = 1 << 20


def _stayed_open(recorded: Exchange) -> bool:
    """Whether a stream fell silent long before it ended. A client would reconnect at an early end."""
    has_length = recorded.response and header(recorded.response.headers, "content-length")
    return (
        not (has_length or wire_protocol_of(recorded))
        and recorded.ended_at - recorded.finished_at > PROMPT_END
    )


class Playback:
    def __init__(
        self,
        answerer: Answerer,
        response_writer: ResponseWriter,
        clock: ReplayClock,
        comparer: Comparer,
        matcher: Matcher,
        network: Reachability,
        live_ids: LiveIds,
        tool_writes: ToolWrites,
        process_ids: ProcessIds,
        repeated: Repeated,
        variant: Variant,
    ) -> None:
        self._repeated, self._variant = repeated, variant
        self._answerer, self._response_writer, self._clock = answerer, response_writer, clock
        self._comparer, self._matcher, self._network = comparer, matcher, network
        self._live_ids, self._tool_writes, self._process_ids = live_ids, tool_writes, process_ids
        self.before_writes: Container[int] = ()
        """The steps whose answers are kept back until the agent rests."""
        self._finished_at: dict[int, float] = {}
        self._sockets: dict[PendingExchange, AgentSocket] = {}
        self._last_answer: tuple[float, PendingExchange | None] = (0, None)

    async def hold(self, pending: PendingExchange, recorded: Exchange) -> Exchange:
        """Keeps an early request until those before it have come. Returns what is to answer it."""
        if server_launched_by(recorded):  # its banner precedes its replies, also in a hooked call
            self._clock.order.include(recorded)
        while True:
            pending.answered_from = recorded.step
            self._clock.arrived(recorded.step, recorded.at)
            if await self._clock.turn(recorded.at, recorded.step):
                return recorded
            if earlier := self._matcher.swap_for_earlier(recorded):
                self._clock.order.expect(recorded)
                recorded = earlier
            else:
                self._clock.give_up_before(recorded.at, recorded.step)

    async def play(self, pending: PendingExchange, recorded: Exchange) -> None:
        self._finished_at[recorded.step] = recorded.finished_at
        if recorded.response:
            await self._play_response(pending, recorded, recorded.response)
        if pending.is_upgraded and (serve := await self._play_upgraded(pending, recorded)):
            self._clock.passed(recorded.step)
            await self.serve(pending, serve)
            return
        if recorded.ending == "dropped":
            await self._reach(pending, recorded, recorded.ended_at)
            self._response_writer.drop(pending, recorded.error)
        elif pending.is_call and pending.answered_by == "variation" and not recorded.response:
            # Database drivers wake several times a second, so their waiting never looks endless.
            await self._clock.until(self._clock.now() + _LONGEST_TIMEOUT)
            self._response_writer.drop(pending, EXHAUSTED)
        elif recorded.ending == "complete":
            if _stayed_open(recorded):
                await self._reach(pending, recorded, recorded.ended_at)
            self._response_writer.end(
                pending, recorded.response.trailers if recorded.response else ()
            )

    def hear(self, pending: PendingExchange, data: bytes) -> None:
        """Takes what the agent sends on an upgraded connection."""
        for ping in self._answerer.take_frames(pending, "agent", data):
            self._response_writer.chunks(pending, [websocket.server_frame("pong", ping)])
        if socket := self._sockets.get(pending):
            socket.heard.set()

    def _socket_of(self, pending: PendingExchange) -> AgentSocket:
        if pending not in self._sockets:
            self._sockets[pending] = AgentSocket(pending, self._answerer, self._response_writer)
        return self._sockets[pending]

    async def serve(self, pending: PendingExchange, serve: Serve) -> None:
        """Leaves a WebSocket to a variant, and ends it when that is done."""
        await serve(self._socket_of(pending))
        self._response_writer.end(pending)

    async def _reach(self, pending: PendingExchange, recorded: Exchange, at: float) -> None:
        """Waits for the point of the recording at which the server did its next thing."""
        clock = self._clock
        await clock.turn_or_give_up(at, recorded.step)
        same_delay = pending.at + at - recorded.at
        if (due := self._repeated.due(recorded, pending.at, at)) is not None:
            await clock.until(due, on_both_clocks=True)
        else:
            await clock.until(same_delay if clock.real_time else min(same_delay, at + clock.lag))
        if at >= self._finished_at[recorded.step]:
            await self._after_other_answers(pending)
        await self._tool_writes.put_due(recorded.step, at, pending.step)

    async def _after_other_answers(self, pending: PendingExchange) -> None:
        """Waits until the agent has dealt with other answers. Threads that get two at once would race."""
        answered_at, other = self._last_answer
        while other is not pending and answered_at > pending.at:
            await self._clock.settle_before_answer()
            if self._last_answer[1] is other:
                break
            answered_at, other = self._last_answer
        self._last_answer = self._answerer.log.now(), pending

    def _substitutions(self, body: Body) -> rewrite.Replacements:
        bound = self._comparer.substitutions
        return bound | ids if (ids := self._process_ids.substitutions(body)) else bound

    async def _play_response(
        self, pending: PendingExchange, recorded: Exchange, response: Response
    ) -> None:
        await self._reach(pending, recorded, response.at)
        if recorded.step in self.before_writes:  # so that a write which does not wait for it shows
            await self._clock.settle_before_answer()
        request = self._answerer.request_of(pending)
        changes = self._answerer.stand_ins.in_answer(response, self._substitutions(response.body))
        answer = answers.prepare(
            recorded, response, request, changes, has_whole_lines=bool(wire_protocol_of(recorded))
        )
        self._response_writer.head(pending, response.model_copy(update={"headers": answer.headers}))
        self._clock.passed(recorded.step, "answered")
        sent, is_encoded = 0, bool(response.encoding) and not is_session_stream(recorded)
        while sent < len(answer.pieces):
            end = self._end_of_burst(recorded, answer.pieces, sent)
            await self._reach(pending, recorded, answer.pieces[end - 1][1])
            decoded = [self._live_ids.echo(recorded, data) for data, _ in answer.pieces[sent:end]]
            # What may be edited is never encoded.
            wire = answer.wire[sent:end] if is_encoded else decoded
            self._response_writer.chunks(pending, wire, decoded)
            if protocol_of(recorded).has_whole_messages:
                self._clock.passed(recorded.step, f"chunk {sent}")
            sent = end
            if response.body.size > _LARGE:
                await asyncio.sleep(
                    0
                )  # so that the link takes each piece, and does not gather them

    def _end_of_burst(
        self, recorded: Exchange, pieces: list[tuple[bytes, float]], start: int
    ) -> int:
        """Returns the end of the chunks that came close together, with nothing between, to send as one."""
        if self._clock.real_time or protocol_of(recorded).has_whole_messages:
            return start + 1
        end = bisect_right(pieces, pieces[start][1] + _BURST, start, key=lambda piece: piece[1])
        return start + 1 if self._clock.order.blocker(pieces[end - 1][1], recorded.step) else end

    async def _play_upgraded(self, pending: PendingExchange, recorded: Exchange) -> Serve | None:
        """Plays a WebSocket until it ends, or until the variant gives what is to answer the rest."""
        was_readable = self._network.unreadable.get(pending.address) != "websocket"
        if pending.protocol != "websocket" or not was_readable:
            self._answerer.on_unreadable(pending.key[0], pending.protocol)
            return None
        socket = self._socket_of(pending)
        for place, message in enumerate(recorded.messages):
            if message.sender == "server":
                await self._reach(pending, recorded, message.at)
                self._send_message(socket, message)
                continue
            said = await socket.receive()
            differs = bool(self._matcher.pair_messages(recorded, message, said).real)
            if serve := self._variant.on_message(socket, recorded, place, differs=differs):
                for owed in responses_socket.owed_at(recorded, place):
                    self._send_message(socket, owed)
                return serve
            if said.type == "close" and message.type != "close":
                self._response_writer.chunks(
                    pending, [websocket.server_frame("close", said.body.read())]
                )
                return None
        if recorded.ending in ("complete", "dropped"):
            return None
        await socket.receive()
        return self._variant.on_message(socket, recorded, len(recorded.messages), differs=True)

    def _send_message(self, socket: AgentSocket, message: SocketMessage) -> None:
        changes = self._substitutions(message.body)
        socket.send(message.type, rewrite.replace(message.body.read(), changes))
