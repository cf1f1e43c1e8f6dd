"""Numbers the model calls of a run's WebSocket sessions, so that each can be read as a step is."""

from collections.abc import Iterator

from replay_runner.calls.providers.responses_socket import as_exchanges
from replay_runner.trace.events import Http
from replay_runner.views.conversation import Conversations, Turn
from replay_runner.views.file_edits import FileEdits


class SessionCalls:
    """It must be given the sessions in order. A conversation may go on from one into the next."""

    def __init__(self, edits: FileEdits) -> None:
        self._calls: dict[int, Http] = {}
        self._times: dict[int, float] = {}
        self.conversations = Conversations.on_demand([], self._calls.__getitem__)
        self.edits = edits.by_time(self._times)
        self.places: dict[int, tuple[int, int]] = {}
        """For each number, the session's step and the call's count in that session."""

    def add(self, session: Http) -> Iterator[Turn]:
        """Returns the turns of a session's calls, each of which has its number as its `step`."""
        last = len(self._calls)
        for count, call in enumerate(as_exchanges(session), 1):
            number = last + count
            self._calls[number] = call.model_copy(update={"step": number})
            self._times[number], self.places[number] = call.at, (session.step, count)
            self.conversations.append(number)
        return self.conversations.after(last)

    def name(self, number: int) -> str:
        step, count = self.places[number]
        return f"step {step}, call {count}"
