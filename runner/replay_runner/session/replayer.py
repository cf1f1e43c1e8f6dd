"""The answerer of a replay. It has a trace and a clock, and no way to reach anything."""

import asyncio
import errno
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from replay_mocks import answers
from replay_mocks.codecs import rewrite, websocket
from replay_mocks.exchange import Body, Ending, Exchange, Response
from replay_mocks.matching.judge import Judge
from replay_mocks.matching.matcher import Match, Matcher
from replay_mocks.matching.order import Order
from replay_mocks.matching.rules import download_remedy
from replay_mocks.mcp.stdio import is_launch, is_stdio
from replay_runner.compare.ownership import Ownership
from replay_runner.compare.sight import Sight
from replay_runner.gateway.link import Message
from replay_runner.sandbox.sandbox import Attempt
from replay_runner.session.answerer import CONNECT_ERRORS, LOOKUP_ERRORS, Answerer, Flight
from replay_runner.session.base_urls import BaseUrls
from replay_runner.session.log import RunLog
from replay_runner.session.pacer import Pacer
from replay_runner.session.reachability import Reachability
from replay_runner.session.variant import Pending, Variant
from replay_runner.tasks import spawn
from replay_runner.trace.events import EXHAUSTED
from replay_runner.trace.reader import Trace

_PROMPT_END = 0.01
_BURST = 0.02


class Replayer(Answerer):
    def __init__(
        self,
        log: RunLog,
        on_output: Callable[[int, bytes], None],
        recording: Trace,
        judge: Judge,
        *,
        real_time: bool,
    ) -> None:
        super().__init__(log, on_output)
        self._recording, self._judge, self._real_time = recording, judge, real_time
        ownership = Ownership(recording)
        exchanges = ownership.exchanges
        self._sight = Sight(recording)
        counted = [
            self._sight.of(e) for e in exchanges if not judge.rules.reason_to_skip(e.request.url)
        ]
        self._matcher = Matcher(counted, judge, ownership.spare)
        self._uncounted = [e for e in exchanges if judge.rules.reason_to_skip(e.request.url)]
        self._order = Order(
            [
                e
                for e in counted
                if not (download_remedy(e.request.url) or e.step in ownership.spare)
            ]
        )
        duration = max((event.at for event in recording.events), default=0)
        self.pacer = Pacer(self._order, duration, real_time=real_time)
        self._network = Reachability(recording, ownership, self._matcher)
        self.redacted_bodies = {exchange.request.body.digest for exchange in exchanges}
        self.variant = Variant()
        self._finished_at: dict[int, float] = {}
        self._stalled: set[int] = set()
        self._open: set[int] = set()
        self._serving: dict[Flight, asyncio.Task[None]] = {}
        self._heard: dict[Flight, asyncio.Event] = defaultdict(asyncio.Event)
        self._last_answer: tuple[float, Flight | None] = (0, None)
        self._base_urls = BaseUrls(recording, log)
        self.lag = 0.0
        """How long a server agent took to start, which its recording does not include."""
        self._ends_early = bool(recording.exit and recording.exit.stopped_by == "end")
        self._last_finish = max(
            (e.finished_at for e in counted if e.ending == "complete" and not is_launch(e)),
            default=0,
        )
        self.on_end: Callable[[], None] = lambda: None

    async def give_input(self) -> None:
        for event in self._recording.streams("stdin"):
            await self._input_turn(event.at)
            self.log.stream("stdin", event.body.read())
            self.sandbox.write_input(event.body.read())
        closings = [fact.at for fact in self._recording.facts("stdin closed")]
        for closed_at in closings or [0.0] * bool(self._recording.run.source):
            await self._input_turn(closed_at)
            self.log.fact("stdin closed")
            self.sandbox.end_input()

    async def _input_turn(self, recorded_at: float) -> None:
        while not await self.pacer.turn(recorded_at):
            self.pacer.give_up_before(recorded_at, 0)
        await self.pacer.until(recorded_at)

    def on_input_taken(self) -> None:
        self.pacer.stir()

    def on_lookup(self, lookup: int, name: str) -> None:
        self.pacer.stir()
        if failure := self._network.failure_of_lookup(name):
            self.note(name, failure, protocol="dns")
        self.sandbox.answer_lookup(lookup, LOOKUP_ERRORS[failure] if failure else 0)

    def dial(self, attempt: Attempt) -> None:
        self.pacer.stir()
        failure = self._network.failure_of(attempt)
        if failure == "timed out" and not attempt.blocking:
            self._stalled.add(attempt.id)
            self.sandbox.stall(attempt.id)
        elif failure:
            self.note_connection(attempt.id, failure)
            self.sandbox.decide(attempt.id, CONNECT_ERRORS.get(failure, errno.ECONNREFUSED))
        else:
            self._open.add(attempt.id)
            if attempt.address in self._network.reachable:
                self.log.fact("reachable", attempt.address)
            self.sandbox.decide(attempt.id)

    def on_abandoned(self, attempt_id: int) -> None:
        self._stalled.discard(attempt_id)
        super().on_abandoned(attempt_id)

    def _take_off(self, number: int, stream: int, head: dict[str, Any]) -> Flight:
        flight = super()._take_off(number, stream, head)
        self._base_urls.resolve(flight)
        return flight

    def respond(self, message: Message, flight: Flight | None) -> None:
        self.pacer.stir()
        verb, number = message.verb, message.connection
        if verb == "raw":
            self.on_unreadable(number, "tcp")
        elif verb == "close":
            self._open.discard(number)
            self._note_if_unused(number)
        elif flight is None:
            return
        elif verb == "request" and flight.is_grpc:
            del self.flights[flight.key]
            self.on_unreadable(number, "grpc")
        elif verb == "end" and flight not in self._serving:
            self._find_answer(flight)
        elif verb == "data" and flight.is_upgraded:
            for ping in self.take_frames(flight, "agent", message.data):
                self._send(flight, "data", websocket.server_frame("pong", ping))
            self._heard[flight].set()

    def on_unreadable(self, number: int, protocol: str) -> None:
        self.note_connection(number, "blocked", protocol)
        self.gateway.send("close", number)

    def _note_if_unused(self, number: int) -> None:
        """A connection to somewhere new is an attempt on the world, also with no request on it."""
        if not self.used[number] and self.attempts[number].address not in self._network.reachable:
            self.note_connection(number, "blocked")

    def land(self, flight: Flight, ending: Ending, error: str = "") -> None:
        task = self._serving.pop(flight, None)
        if task and task is not asyncio.current_task():
            task.cancel()
        self._heard.pop(flight, None)
        if flight.answered_from:
            self.pacer.passed(flight.answered_from)
        super().land(flight, ending, error)

    def land_all(self) -> None:
        for number in list(self._stalled):
            self.on_abandoned(number)
        for number in sorted(self._open):
            self._note_if_unused(number)
        super().land_all()

    def break_deadlock(self) -> bool:
        """Ends what the agent may be waiting on. False if there was nothing."""
        if self.variant.is_withholding():
            return False
        waiting = list(self.flights.values())
        for flight in waiting:
            self._send(flight, "drop")
            self.land(flight, "dropped", EXHAUSTED)
        for number in list(self._stalled):
            self.on_abandoned(number)
            self.sandbox.decide(number, errno.ETIMEDOUT)
        silent = [number for number in self._open if not self.used[number]]
        for number in silent:
            self.gateway.send("close", number)
        return bool(waiting or silent)

    def _send(self, flight: Flight, verb: str, data: bytes = b"", **fields: Any) -> None:
        self.pacer.stir()
        self.gateway.send(verb, *flight.key, data, **fields)

    def _find_answer(self, flight: Flight) -> None:
        request = self.request_of(flight)
        if self._judge.rules.reason_to_skip(request.url):
            self._answer_uncounted(flight)
            return
        if self._sight.is_unseen_hook(request):
            self._answer_at_once(flight, answers.made_up(200, {"run": True, "id": flight.step}))
            return
        if self._ends_early and not self._matcher.unused():
            del self.flights[flight.key]
            spawn(self._end_early())
            return
        asked = Exchange(
            request=request, address=flight.address, origin=flight.origin, at=flight.at
        )
        if pending := self.variant.before_matching(flight, asked, self._matcher):
            self._serving[flight] = spawn(self._substitute(flight, pending))
            return
        match = self._matcher.match(self._sight.of(asked))
        flight.answered_from = match.recorded.step if match.recorded else 0
        if pending := self.variant.after_matching(flight, asked, match):
            self.pacer.passed(flight.answered_from)
            self._serving[flight] = spawn(self._substitute(flight, pending))
        elif match.recorded:
            self._serving[flight] = spawn(self._serve(flight, match.recorded))
        else:
            self._missed(flight, asked, match)

    async def _substitute(self, flight: Flight, pending: Pending) -> None:
        response, recorded = await pending
        if recorded:
            recorded = recorded.model_copy(update={"response": response})
            recorded = self._sight.on_the_wire(recorded, self.request_of(flight))
        self._answer_at_once(flight, (recorded and recorded.response) or response, recorded)

    async def _end_early(self) -> None:
        """Once the agent has had, and dealt with, all that a minimized trace holds."""
        await self.pacer.turn(self._last_finish + _PROMPT_END)
        await self.pacer.settle()
        self.on_end()

    async def _serve(self, flight: Flight, recorded: Exchange) -> None:
        recorded = await self._hold(flight, recorded)
        recorded = self._sight.on_the_wire(recorded, self.request_of(flight))
        recorded = self.variant.vary(flight, recorded)
        self._finished_at[recorded.step] = recorded.finished_at
        if recorded.response:
            await self._play_response(flight, recorded, recorded.response)
        if recorded.ending == "dropped":
            await self._reach(flight, recorded, recorded.ended_at)
            self._send(flight, "drop")
            self.land(flight, "dropped", recorded.error)
        elif recorded.ending == "complete":
            if _stayed_open(recorded):
                await self._reach(flight, recorded, recorded.ended_at)
            self._send(
                flight, "end", trailers=recorded.response.trailers if recorded.response else ()
            )
            self.gateway.flush()
            self.land(flight, "complete")

    async def _hold(self, flight: Flight, recorded: Exchange) -> Exchange:
        """Keeps an early request until those before it have come."""
        while True:
            flight.answered_from = recorded.step
            self.pacer.arrived(recorded.step, recorded.at)
            if await self.pacer.turn(recorded.at, recorded.step):
                return recorded
            if earlier := self._matcher.swap_for_earlier(recorded):
                self._order.expect(recorded)
                recorded = earlier
            else:
                self.pacer.give_up_before(recorded.at, recorded.step)

    async def _reach(self, flight: Flight, recorded: Exchange, at: float) -> None:
        """Waits for the point of the recording at which the server did its next thing."""
        while not await self.pacer.turn(at, recorded.step):
            self.pacer.give_up_before(at, recorded.step)
        same_delay = flight.at + at - recorded.at
        await self.pacer.until(same_delay if self._real_time else min(same_delay, at + self.lag))
        if at >= self._finished_at[recorded.step]:
            # Threads that get two answers at once would race; the recording had one come first.
            answered_at, other = self._last_answer
            while other is not flight and answered_at > flight.at:
                await self.pacer.settle()
                if self._last_answer[1] is other:
                    break
                answered_at, other = self._last_answer
            self._last_answer = self.log.now(), flight

    async def _play_response(self, flight: Flight, recorded: Exchange, response: Response) -> None:
        await self._reach(flight, recorded, response.at)
        request = self.request_of(flight)
        answer = answers.prepare(recorded, response, request, self._judge.substitutions)
        self._send_head(flight, response.model_copy(update={"headers": answer.headers}))
        self.pacer.passed(recorded.step, "answered")
        sent = 0
        while sent < len(answer.pieces):
            end = self._end_of_burst(recorded, answer.pieces, sent)
            await self._reach(flight, recorded, answer.pieces[end - 1][1])
            wires = [self._wire(recorded, wire) for wire in answer.wire[sent:end]]
            self._send(flight, "data", b"".join(wires), sizes=list(map(len, wires)))
            now = self.log.now()
            flight.pieces += [(data, now) for data, _ in answer.pieces[sent:end]]
            sent = end
        was_readable = self._network.unreadable.get(flight.address) != "websocket"
        if flight.is_upgraded and flight.protocol == "websocket" and was_readable:
            await self._play_messages(flight, recorded)
        elif flight.is_upgraded:
            self.on_unreadable(flight.key[0], flight.protocol)

    def _end_of_burst(
        self, recorded: Exchange, pieces: list[tuple[bytes, float]], start: int
    ) -> int:
        """Chunks that came close together, with nothing between them, cross the link as one."""
        if self._real_time or is_stdio(recorded):
            return start + 1
        end = bisect_right(pieces, pieces[start][1] + _BURST, start, key=lambda piece: piece[1])
        return start + 1 if self.pacer.is_blocked(pieces[end - 1][1], recorded.step) else end

    async def _play_messages(self, flight: Flight, recorded: Exchange) -> None:
        place = 0
        for message in recorded.messages:
            if message.sender == "server":
                await self._reach(flight, recorded, message.at)
                payload = rewrite.replace(message.body.read(), self._judge.substitutions)
                self._send(flight, "data", websocket.server_frame(message.type, payload))
                flight.messages.append(
                    message.model_copy(update={"body": Body(payload), "at": self.log.now()})
                )
                continue
            place = await self._next_from_agent(flight, place)
            said, place = flight.messages[place], place + 1
            self._matcher.pair_messages(recorded, message, said)
            if said.type == "close" and message.type != "close":
                self._send(flight, "data", websocket.server_frame("close", said.body.read()))
                return

    async def _next_from_agent(self, flight: Flight, place: int) -> int:
        while True:
            if place == len(flight.messages):
                self._heard[flight].clear()
                await self._heard[flight].wait()
            elif flight.messages[place].sender == "agent":
                return place
            else:
                place += 1

    def _wire(self, recorded: Exchange, data: bytes) -> bytes:
        """A last chance to fit a chunk to this run, just before it is sent."""
        return data

    def _missed(self, flight: Flight, asked: Exchange, match: Match) -> None:
        self._answer_at_once(flight, self._miss(asked, match))

    def _miss(self, asked: Exchange, match: Match) -> Response:
        return answers.miss(_miss_message(asked, match))

    def _send_head(self, flight: Flight, response: Response) -> None:
        flight.response = response.model_copy(update={"at": self.log.now()})
        self._send(flight, "head", status=response.status, reason=response.reason,
                   headers=self._base_urls.for_agent(flight, response.headers))  # fmt: skip

    def _answer_uncounted(self, flight: Flight) -> None:
        request = self.request_of(flight)
        route = request.method, request.url.partition("?")[0]
        alike = [
            e for e in self._uncounted
            if e.response and (e.request.method, e.request.url.partition("?")[0]) == route
        ]  # fmt: skip
        if len(alike) > 1:
            self._uncounted.remove(alike[0])
        recorded = alike[0].response if alike and alike[0].ending == "complete" else None
        self._answer_at_once(flight, recorded or answers.made_up(200, {}))

    def _answer_at_once(
        self, flight: Flight, response: Response, recorded: Exchange | None = None
    ) -> None:
        request, bound = self.request_of(flight), self._judge.substitutions if recorded else {}
        answer = answers.prepare(recorded or Exchange(request=request), response, request, bound)
        self._send_head(flight, response.model_copy(update={"headers": answer.headers}))
        if request.method != "HEAD":
            self._send(flight, "data", b"".join(answer.wire), sizes=list(map(len, answer.wire)))
            flight.pieces += [(data, self.log.now()) for data, _ in answer.pieces]
        self._send(flight, "end")
        self.land(flight, "complete")


def _stayed_open(recorded: Exchange) -> bool:
    """A stream may fall silent long before it ends, and a client would reconnect at an early end."""
    headers = recorded.response.headers if recorded.response else ()
    has_length = any(name.lower() == "content-length" for name, _ in headers)
    return not has_length and recorded.ended_at - recorded.finished_at > _PROMPT_END


def _miss_message(asked: Exchange, match: Match) -> str:
    what = f"{asked.request.method} {asked.request.url}"
    if match.times_asked:
        return f"Replay Runner: the recorded answers to {what} are used up."
    return f"Replay Runner: {what} is not in the recording, and a replay sends nothing out."
