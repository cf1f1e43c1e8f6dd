"""Puts a live model's answers in the place of recorded ones, for forks and sweeps alike."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence

from replay_mocks import answers
from replay_mocks.exchange import Exchange, Request, Response
from replay_runner.calls.providers.stored import Fetches
from replay_runner.engine.live.client import Channel
from replay_runner.engine.live.ids import Ids
from replay_runner.engine.live.keys import Refused
from replay_runner.engine.live.stored_responses import StoredResponses, in_foreground
from replay_runner.engine.pending_exchange import PendingExchange
from replay_runner.engine.replaying.clock import ReplayClock

type Ask = Callable[[PendingExchange, Request, Channel], Awaitable[Response]]
"""Makes a model call within the rules and the budget. It raises Refused or ConnectionError."""
type OnFailure = Callable[[PendingExchange, Exception], str]
"""Notes a call that got no answer, and returns why in words."""


class LiveAnswers:
    """For one run."""

    def __init__(
        self, recording: Sequence[Exchange], clock: ReplayClock, ask: Ask, on_failure: OnFailure
    ) -> None:
        self._clock, self._ask, self._on_failure = clock, ask, on_failure
        self._ids, self._stored, self._fetches = Ids(), StoredResponses(), Fetches.among(recording)
        self._failed: set[PendingExchange] = set()

    async def from_model(
        self, pending: PendingExchange, asked: Request, recorded: Exchange | None, channel: Channel
    ) -> Response:
        """Returns the model's answer with the recorded one's ids, or else an error."""
        request = in_foreground(self._ids.for_provider(asked))
        try:
            with self.waiting():
                response = await self._ask(pending, request, channel)
        except (Refused, ConnectionError) as error:
            return self.failure(pending, error)
        channel.remember(request, response)
        if pending not in self._failed:  # a session holds many calls
            pending.answered_by = "model"
        finished = recorded and self._fetches.finished(recorded)
        return self._stored.keep(asked, recorded, self._ids.for_agent(finished, request, response))

    def fetched(self, asked: Request, recorded: Exchange | None) -> Response | None:
        """Answers a request for an answer that was made live. Returns None for any other."""
        return self._stored.fetch(asked, recorded)

    def failure(self, pending: PendingExchange, error: Exception) -> Response:
        """Notes that a live call got no answer, and returns the error for the agent."""
        why = self._on_failure(pending, error)
        self._failed.add(pending)
        # Or the verdict would take this error for an answer.
        pending.answered_from, pending.answered_by = 0, ""
        return answers.miss(
            f"Replay Runner: {why}.", pending.request.url if pending.request else ""
        )

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Has the agent's time pass as it really does, while a real server is at work."""
        self._clock.live_calls += 1
        try:
            yield
        finally:
            self._clock.live_calls -= 1
            self._clock.note_activity()
