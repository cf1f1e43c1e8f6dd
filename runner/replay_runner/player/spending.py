"""Adds up the tokens of model calls."""

from dataclasses import dataclass
from typing import Self

from replay_runner.views import Document
from replay_runner.views.conversation import Turn


@dataclass
class Spending:
    calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    unreported: int = 0
    """The calls that were answered with no usage."""

    @classmethod
    def of(cls, turn: Turn) -> Self:
        if not (usage := turn.call.usage):
            return cls(calls=1, unreported=int(not turn.call.error))
        return cls(1, usage.input_tokens or 0, usage.cached_tokens or 0, usage.output_tokens or 0)

    def __iadd__(self, other: "Spending") -> Self:
        for name, value in vars(other).items():
            vars(self)[name] += value
        return self

    def document(self) -> Document:
        return dict(vars(self))
