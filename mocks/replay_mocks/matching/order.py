"""Keeps a replay's answers in the order of the recording."""

from bisect import insort
from collections.abc import Sequence
from typing import Literal

from replay_mocks.exchange import Exchange

type Phase = Literal["asked", "answered", "ended"]


class Order:
    """Whatever happened at some recorded time may happen again once all before it has."""

    def __init__(self, recorded: Sequence[Exchange]) -> None:
        moments: list[tuple[float, int, Phase]] = []
        for exchange in recorded:
            moments.append((exchange.at, exchange.step, "asked"))
            if exchange.response:
                moments.append((exchange.response.at, exchange.step, "answered"))
            if exchange.ending in ("complete", "dropped"):
                moments.append((exchange.finished_at, exchange.step, "ended"))
        self._waiting = sorted(moments, reverse=True)
        self._passed: set[tuple[int, Phase]] = set()

    def passed(self, step: int, *phases: Phase) -> None:
        """With no phases: nothing more will come of this exchange."""
        self._passed.update((step, phase) for phase in phases or ("asked", "answered", "ended"))

    def expect(self, exchange: Exchange) -> None:
        """Takes back that it was asked for."""
        self._passed.discard((exchange.step, "asked"))
        insort(self._waiting, (exchange.at, exchange.step, "asked"), key=lambda moment: -moment[0])

    def blocker(self, at: float, own_step: int = 0) -> tuple[float, int] | None:
        """The time and step of the earliest thing that must happen first."""
        while self._waiting and self._waiting[-1][1:] in self._passed:
            self._waiting.pop()
        for time, step, phase in reversed(self._waiting):
            if time >= at:
                break
            if step != own_step and (step, phase) not in self._passed:
                return time, step
        return None
