"""Plays a recorded answer, each part when its turn and its time have come."""

import asyncio
from bisect import bisect_right
from collections import defaultdict

from replay_mocks import answers
from replay_mocks.codecs import rewrite, websocket
from replay_mocks.exchange import Body, Exchange, Response, header
from replay_mocks.matching.comparer import Judge
from replay_mocks.matching.matcher import Matcher
from replay_mocks.mcp.calls import is_session_stream
from replay_mocks.mcp.live_ids import LiveIds
from replay_mocks.mcp.stdio import is_launch, is_stdio
from replay_runner.engine.answerer import Answerer, Flight
from replay_runner.engine.replaying.clock import ReplayClock
from replay_runner.engine.replaying.process_ids import ProcessIds
from replay_runner.engine.replaying.reachability import Reachability
from replay_runner.engine.replaying.response_writer import Responder
from replay_runner.engine.replaying.tool_writes import ToolWrites

PROMPT_END = 0.01
_BURST = 0.02


def _stayed_open(recorded: Exchange) -> bool:
    """A stream may fall silent long before it ends, and a client would reconnect at an early end."""
    has_length = recorded.response and header(recorded.response.headers, "content-length")
    return not has_length and recorded.ended_at - recorded.finished_at > PROMPT_END


class Playback:
    def __init__(
        self,
        answerer: Answerer,
        responder: Responder,
        clock: ReplayClock,
        judge: Judge,
        matcher: Matcher,
        network: Reachability,
        live_ids: LiveIds,
        tool_writes: ToolWrites,
        process_ids: ProcessIds,
    ) -> None:
        self._answerer, self._responder, self._clock = answerer, responder, clock
        self._judge, self._matcher, self._network = judge, matcher, network
        self._live_ids, self._tool_writes, self._process_ids = live_ids, tool_writes, process_ids
        self._finished_at: dict[int, float] = {}
        self._heard: dict[Flight, asyncio.Event] = defaultdict(asyncio.Event)
        self._last_answer: tuple[float, Flight | None] = (0, None)

    async def hold(self, flight: Flight, recorded: Exchange) -> Exchange:
        """Keeps an early request until those before it have come. Returns what is to answer it."""
        if is_launch(recorded):  # also during a hooked call, its banner comes before its replies
            self._clock.order.include(recorded)
        while True:
            flight.answered_from = recorded.step
            self._clock.arrived(recorded.step, recorded.at)
            if await self._clock.turn(recorded.at, recorded.step):
                return recorded
            if earlier := self._matcher.swap_for_earlier(recorded):
                self._clock.order.expect(recorded)
                recorded = earlier
            else:
                self._clock.give_up_before(recorded.at, recorded.step)

    async def play(self, flight: Flight, recorded: Exchange) -> None:
        self._finished_at[recorded.step] = recorded.finished_at
        if recorded.response:
            await self._play_response(flight, recorded, recorded.response)
        if flight.is_upgraded:
            await self._play_upgraded(flight, recorded)
        if recorded.ending == "dropped":
            await self._reach(flight, recorded, recorded.ended_at)
            self._responder.drop(flight, recorded.error)
        elif recorded.ending == "complete":
            if _stayed_open(recorded):
                await self._reach(flight, recorded, recorded.ended_at)
            self._responder.end(flight, recorded.response.trailers if recorded.response else ())

    def hear(self, flight: Flight, data: bytes) -> None:
        """Takes what the agent sends on an upgraded connection."""
        for ping in self._answerer.take_frames(flight, "agent", data):
            self._responder.chunks(flight, [websocket.server_frame("pong", ping)])
        if flight in self._heard:
            self._heard[flight].set()

    async def _reach(self, flight: Flight, recorded: Exchange, at: float) -> None:
        """Waits for the point of the recording at which the server did its next thing."""
        clock = self._clock
        await clock.turn_or_give_up(at, recorded.step)
        same_delay = flight.at + at - recorded.at
        await clock.until(same_delay if clock.real_time else min(same_delay, at + clock.lag))
        if at >= self._finished_at[recorded.step]:
            await self._after_other_answers(flight)
        await self._tool_writes.put_due(recorded.step, at, flight.step)

    async def _after_other_answers(self, flight: Flight) -> None:
        """Threads that get two answers at once would race; the recording had one come first."""
        answered_at, other = self._last_answer
        while other is not flight and answered_at > flight.at:
            await self._clock.settle()
            if self._last_answer[1] is other:
                break
            answered_at, other = self._last_answer
        self._last_answer = self._answerer.log.now(), flight

    def _substitutions(self, body: Body) -> rewrite.Replacements:
        bound = self._judge.substitutions
        return bound | ids if (ids := self._process_ids.substitutions(body)) else bound

    async def _play_response(self, flight: Flight, recorded: Exchange, response: Response) -> None:
        await self._reach(flight, recorded, response.at)
        request = self._answerer.request_of(flight)
        changes = self._answerer.stand_ins.in_answer(response, self._substitutions(response.body))
        answer = answers.prepare(recorded, response, request, changes)
        self._responder.head(flight, response.model_copy(update={"headers": answer.headers}))
        self._clock.passed(recorded.step, "answered")
        sent, is_encoded = 0, bool(response.encoding) and not is_session_stream(recorded)
        while sent < len(answer.pieces):
            end = self._end_of_burst(recorded, answer.pieces, sent)
            await self._reach(flight, recorded, answer.pieces[end - 1][1])
            decoded = [self._live_ids.echo(recorded, data) for data, _ in answer.pieces[sent:end]]
            # What may be edited is never encoded.
            wire = answer.wire[sent:end] if is_encoded else decoded
            self._responder.chunks(flight, wire, decoded)
            if is_stdio(recorded):
                self._clock.passed(recorded.step, f"chunk {sent}")
            sent = end

    def _end_of_burst(
        self, recorded: Exchange, pieces: list[tuple[bytes, float]], start: int
    ) -> int:
        """Chunks that came close together, with nothing between them, cross the link as one."""
        if self._clock.real_time or is_stdio(recorded):
            return start + 1
        end = bisect_right(pieces, pieces[start][1] + _BURST, start, key=lambda piece: piece[1])
        return start + 1 if self._clock.order.blocker(pieces[end - 1][1], recorded.step) else end

    async def _play_upgraded(self, flight: Flight, recorded: Exchange) -> None:
        was_readable = self._network.unreadable.get(flight.address) != "websocket"
        if flight.protocol != "websocket" or not was_readable:
            self._answerer.on_unreadable(flight.key[0], flight.protocol)
            return
        place = 0
        for message in recorded.messages:
            if message.sender == "server":
                await self._reach(flight, recorded, message.at)
                payload = rewrite.replace(message.body.read(), self._substitutions(message.body))
                given = self._answerer.stand_ins.data(payload)
                self._responder.chunks(flight, [websocket.server_frame(message.type, given)])
                as_sent = {"body": Body(payload), "at": self._answerer.log.now()}
                flight.messages.append(message.model_copy(update=as_sent))
                continue
            place = await self._next_from_agent(flight, place)
            said, place = flight.messages[place], place + 1
            self._matcher.pair_messages(recorded, message, said)
            if said.type == "close" and message.type != "close":
                self._responder.chunks(flight, [websocket.server_frame("close", said.body.read())])
                return

    async def _next_from_agent(self, flight: Flight, place: int) -> int:
        while place == len(flight.messages) or flight.messages[place].sender != "agent":
            if place < len(flight.messages):
                place += 1
                continue
            try:
                await self._heard[flight].wait()
            finally:
                del self._heard[flight]
        return place
