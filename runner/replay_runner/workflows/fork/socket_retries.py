"""Answers a WebSocket session's calls after a fault, when they no longer come in the recorded turn."""

from functools import cached_property

from replay_mocks import answers
from replay_mocks.exchange import Response
from replay_runner.calls.call import Calls
from replay_runner.calls.providers import responses_socket
from replay_runner.calls.providers.responses_socket import SocketCall
from replay_runner.engine.live import sessions
from replay_runner.engine.replaying.agent_socket import AgentSocket


class RecordedAnswers:
    """For one run, over all its connections."""

    def __init__(self, calls: Calls, fault_at: float) -> None:
        self._calls, self._fault_at = calls, fault_at
        self._due = 0

    @cached_property
    def _recorded(self) -> list[tuple[SocketCall, Response]]:
        """The calls that had not been answered in full before the fault, in order."""
        made = (
            (exchange, call)
            for session in self._calls.exchanges.values()
            for call in responses_socket.calls_in(session)
            if (exchange := responses_socket.as_http(session, call)).ended_at >= self._fault_at
        )
        in_order = sorted(made, key=lambda pair: pair[0].at)
        return [(call, exchange.response) for exchange, call in in_order if exchange.response]

    async def serve(self, socket: AgentSocket) -> None:
        if not socket.pending.answered_from:
            socket.pending.answered_by = "repeat"
        await sessions.serve_calls(socket, self._answer)

    async def _answer(self, asked: SocketCall | None) -> Response | None:
        """Returns the answer to the same call, or to one with its input, or else to the one that is due.

        A retry on a new connection often holds the whole conversation, and so equals none.
        """
        if asked is None:
            return None
        bodies = [call.body for call, _ in self._recorded]
        places = [*range(self._due, len(bodies)), *reversed(range(self._due))]
        same = (n for n in places if bodies[n] == asked.body)
        alike = (n for n in places if bodies[n].get("input") == asked.body.get("input"))
        place = next(same, next(alike, self._due))
        if place == len(bodies):
            return answers.miss("Replay Runner: the recording has no answer to this call.")
        self._due = max(self._due, place + 1)
        return self._recorded[place][1]
