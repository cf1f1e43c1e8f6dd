"""Sends the parts of an answer to a replayed agent, and notes them on their flight."""

from collections.abc import Sequence

from replay_mocks import answers
from replay_mocks.exchange import Exchange, Headers, Response
from replay_mocks.matching.comparer import Judge
from replay_runner.engine.answerer import Answerer, Flight
from replay_runner.engine.replaying.base_urls import BaseUrls
from replay_runner.engine.replaying.clock import ReplayClock
from replay_runner.proxy import messages as m


class Responder:
    def __init__(
        self, answerer: Answerer, clock: ReplayClock, judge: Judge, base_urls: BaseUrls
    ) -> None:
        self._answerer, self._log = answerer, answerer.log
        self._clock, self._judge, self._base_urls = clock, judge, base_urls

    def _send(self, part: m.OnStream) -> None:
        self._clock.note_activity()
        self._answerer.gateway.send(part)

    def head(self, flight: Flight, response: Response) -> None:
        flight.response = response.model_copy(update={"at": self._log.now()})
        headers = self._base_urls.for_agent(flight, response.headers)
        self._send(m.ResponseHead(*flight.key, response.status, response.reason, headers))

    def chunks(self, flight: Flight, wire: Sequence[bytes], decoded: Sequence[bytes] = ()) -> None:
        """Only `decoded` goes into the trace."""
        self._send(m.ResponseData(*flight.key, b"".join(wire), list(map(len, wire))))
        now = self._log.now()
        flight.pieces += [(data, now) for data in decoded]

    def end(self, flight: Flight, trailers: Headers = ()) -> None:
        self._send(m.ResponseEnd(*flight.key, trailers))
        self._answerer.gateway.flush()  # the agent need not wait while we write
        self._answerer.land(flight, "complete")

    def drop(self, flight: Flight, error: str) -> None:
        self._send(m.Drop(*flight.key))
        self._answerer.land(flight, "dropped", error)

    def at_once(self, flight: Flight, response: Response, recorded: Exchange | None = None) -> None:
        """`recorded` is the exchange whose ids the response holds, if it is not made up."""
        request = self._answerer.request_of(flight)
        bound = self._answerer.stand_ins.in_answer(
            response, self._judge.substitutions if recorded else {}
        )
        answer = answers.prepare(recorded or Exchange(request=request), response, request, bound)
        self.head(flight, response.model_copy(update={"headers": answer.headers}))
        if request.method != "HEAD":
            self.chunks(flight, answer.wire, [data for data, _ in answer.pieces])
        self.end(flight)
