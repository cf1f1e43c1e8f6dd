"""Keeps a replay's answers in the order of the recording."""

from bisect import insort
from collections.abc import Iterator, Sequence
from itertools import accumulate

from replay_mocks.exchange import Exchange
from replay_mocks.protocols import server_launched_by, wire_protocol_of


def _phases(exchange: Exchange) -> Iterator[tuple[float, str]]:
    yield exchange.at, "asked"
    if response := exchange.response:
        yield response.at, "answered"
        # A banner, or a subscription's news, shares one connection with the replies.
        if server_launched_by(exchange) or (
            len(response.chunks) > 1 and wire_protocol_of(exchange)
        ):
            gaps = accumulate(gap for _, gap in response.chunks)
            yield from ((response.at + gap / 1e6, f"chunk {n}") for n, gap in enumerate(gaps))
    if exchange.ending in ("complete", "dropped"):
        yield exchange.finished_at, "ended"


class Order:
    """Tracks what is still to come. An event may happen again once all that preceded it has."""

    def __init__(self, recorded: Sequence[Exchange]) -> None:
        moments = [(at, e.step, phase) for e in recorded for at, phase in _phases(e)]
        self._waiting = sorted(moments, reverse=True)
        self._to_come: dict[int, set[str]] = {exchange.step: set() for exchange in recorded}
        for _, step, phase in moments:
            self._to_come[step].add(phase)

    def passed(self, step: int, *phases: str) -> None:
        """Marks these phases of a step as done, or the whole step if none is given."""
        to_come = self._to_come.get(step, set())
        to_come -= set(phases or to_come)

    def include(self, exchange: Exchange) -> None:
        """Adds an exchange that was left out because it might never come, and has come."""
        if exchange.step not in self._to_come:
            for at, phase in _phases(exchange):
                self._await(at, exchange.step, phase)

    def _await(self, at: float, step: int, phase: str) -> None:
        self._to_come.setdefault(step, set()).add(phase)
        insort(self._waiting, (at, step, phase), key=lambda moment: -moment[0])

    def expect(self, exchange: Exchange) -> None:
        """Marks an exchange as not yet asked for after all."""
        self._await(exchange.at, exchange.step, "asked")

    def blocker(self, at: float, own_step: int = 0) -> tuple[float, int] | None:
        """The time and step of the earliest thing that must happen first."""
        while self._waiting and self._waiting[-1][2] not in self._to_come[self._waiting[-1][1]]:
            self._waiting.pop()
        for time, step, phase in reversed(self._waiting):
            if time >= at:
                break
            if step != own_step and phase in self._to_come[step]:
                return time, step
        return None
