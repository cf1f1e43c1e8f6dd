"""Caps what live model calls may spend."""

import math
from dataclasses import dataclass, field

from replay_mocks.exchange import Exchange, Request, Response
from replay_runner.calls import cost
from replay_runner.calls.cost import Cost
from replay_runner.engine.live.keys import Refused


@dataclass(frozen=True)
class Caps:
    calls: float = math.inf
    tokens: float = math.inf
    dollars: float = math.inf

    def check(self, spent: Cost) -> None:
        """Refuses the call with which this much would be spent."""
        if spent.calls > self.calls:
            raise Refused(f"the cap of {self.calls} live calls is reached. Raise --max-calls")
        if spent.tokens > self.tokens:
            raise Refused(f"it would pass the cap of {self.tokens} tokens. Raise --max-tokens")
        if spent.dollars > self.dollars:
            raise Refused(f"it would pass the cap of ${self.dollars:g}. Raise --max-cost")


def guess(request: Request) -> Cost:
    """Returns what a call costs before its answer, so that calls in flight count too."""
    return cost.of_exchanges([Exchange(request=request)])


def correction(guessed: Cost, request: Request, response: Response) -> Cost:
    """Returns what is to be added to a guess. A call that the provider refused is still a call."""
    real = cost.of_exchanges([Exchange(request=request, response=response)])
    return (real if real.calls else Cost(calls=1, unpriced=guessed.unpriced)).plus(guessed, -1)


@dataclass
class Budget:
    """The budget of one process."""

    caps: Caps
    spent: Cost = field(default_factory=Cost)

    def reserve(self, request: Request) -> Cost:
        self.caps.check(self.spent.plus(guessed := guess(request)))
        self.spent = self.spent.plus(guessed)
        return guessed

    def settle(self, guessed: Cost, request: Request, response: Response) -> None:
        self.spent = self.spent.plus(correction(guessed, request, response))
