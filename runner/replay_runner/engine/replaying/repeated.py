"""Answers the requests whose number depends on the clock, and keeps a poll to its recorded pace."""

from collections.abc import Sequence

from replay_mocks.exchange import Exchange, Request, Response
from replay_mocks.matching.matcher import Match
from replay_runner.calls import repeats

_MOST_STRETCH = 0.25


class Repeated:
    def __init__(self, exchanges: Sequence[Exchange]) -> None:
        self._beats = repeats.heartbeats(exchanges)
        self._urls = {beats[0].request.url for beats in self._beats.values()}
        self._polls = {e.step: poll for poll in repeats.polls(exchanges) for e in poll}
        self._lead: dict[int, float] = {}

    def answer_to_beat(self, request: Request) -> Response | None:
        beats = request.url in self._urls and self._beats.get(repeats.sameness(request))
        return beats[-1].response if beats else None

    def answer_to_late_poll(self, match: Match) -> Response | None:
        """Returns the last answer again, for a poll whose deadline has not quite come."""
        poll = self._polls.get(match.nearest.step) if match.nearest else None
        surplus = match.times_asked - match.times_recorded
        return poll[-1].response if poll and 0 < surplus <= repeats.leeway(poll) else None

    def due(self, recorded: Exchange, asked_at: float, at: float) -> float | None:
        """Returns when to send what came at `at`, if it answers a poll. Its pace decides its length."""
        if not (poll := self._polls.get(recorded.step)):
            return None
        lead = self._lead.setdefault(poll[0].step, asked_at - recorded.at)
        return min(at + lead, asked_at + at - recorded.at + _MOST_STRETCH)
