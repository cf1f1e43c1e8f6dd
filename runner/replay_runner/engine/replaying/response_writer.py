"""Sends the parts of an answer to a replayed agent, and notes them on the pending exchange."""

from collections.abc import Sequence

from replay_mocks import answers
from replay_mocks.exchange import Exchange, Headers, Response
from replay_mocks.matching.comparer import Comparer
from replay_mocks.matching.telemetry import trailers_for
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.conversations.serving import Serving
from replay_runner.engine.pending_exchange import PendingExchange
from replay_runner.engine.replaying.base_urls import BaseUrls
from replay_runner.engine.replaying.clock import ReplayClock
from replay_runner.proxy import messages as m


class ResponseWriter:
    def __init__(
        self,
        answerer: Answerer,
        serving: Serving,
        clock: ReplayClock,
        comparer: Comparer,
        base_urls: BaseUrls,
    ) -> None:
        self._answerer, self._serving, self._log = answerer, serving, answerer.log
        self._clock, self._comparer, self._base_urls = clock, comparer, base_urls

    def _send(self, part: m.OnStream) -> None:
        self._clock.note_activity()
        self._serving.to_client(part)

    def head(self, pending: PendingExchange, response: Response) -> None:
        pending.response = response.model_copy(update={"at": self._log.now()})
        headers = self._base_urls.for_agent(pending, response.headers)
        self._send(m.ResponseHead(*pending.key, response.status, response.reason, headers))

    def chunks(
        self, pending: PendingExchange, wire: Sequence[bytes], decoded: Sequence[bytes] = ()
    ) -> None:
        """Sends `wire` to the agent. Only `decoded` goes into the trace."""
        self._send(m.ResponseData(*pending.key, b"".join(wire), list(map(len, wire))))
        now = self._log.now()
        pending.pieces += [(data, now) for data in decoded]

    def end(self, pending: PendingExchange, trailers: Headers = ()) -> None:
        self._send(m.ResponseEnd(*pending.key, trailers))
        self._answerer.proxy.flush()  # the agent need not wait while we write
        self._answerer.finish_exchange(pending, "complete")

    def drop(self, pending: PendingExchange, error: str) -> None:
        self._send(m.Drop(*pending.key))
        self._answerer.finish_exchange(pending, "dropped", error)

    def at_once(
        self, pending: PendingExchange, response: Response, recorded: Exchange | None = None
    ) -> None:
        """Sends a whole response. `recorded` is the exchange whose ids it holds, unless it is made up."""
        request = self._answerer.request_of(pending)
        bound = self._answerer.stand_ins.in_answer(
            response, self._comparer.substitutions if recorded else {}
        )
        answer = answers.prepare(recorded or Exchange(request=request), response, request, bound)
        self.head(pending, response.model_copy(update={"headers": answer.headers}))
        if request.method != "HEAD":
            self.chunks(pending, answer.wire, [data for data, _ in answer.pieces])
        self.end(pending, trailers_for(request))
