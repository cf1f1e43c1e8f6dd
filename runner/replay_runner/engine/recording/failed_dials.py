"""Turns a client's tries at the several addresses of one name into one outcome.

A replay gives a name one address. So a failure counts only if no other address of the name worked.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from replay_runner.engine.answerer import AT_SEVERAL
from replay_runner.engine.recording.names import Lookup
from replay_runner.sandbox.observer import Attempt, is_loopback
from replay_runner.trace.events import Outcome

_TIME_TO_TRY_ANOTHER = 1
_REMEMBERED_SUCCESSES = 64


@dataclass(eq=False)
class _Round:
    first: Attempt
    outcome: Outcome
    detail: str
    at: float
    failed: set[str] = field(default_factory=set)
    timer: asyncio.TimerHandle | None = None


@dataclass(frozen=True)
class _Try:
    attempt: Attempt
    lookup: Lookup | None

    def is_sibling_of(self, other: Attempt) -> bool:
        """Whether a client might dial both for one connection."""
        ours = self.attempt
        if (ours.process, ours.port) != (other.process, other.port):
            return False
        if self.lookup:
            return ours.host == other.host and other.dialled in self.lookup.addresses
        is_other_family = (":" in ours.dialled) != (":" in other.dialled)
        return is_other_family and is_loopback(ours.dialled) == is_loopback(other.dialled)


class FailedDials:
    def __init__(self, note: Callable[..., None], now: Callable[[], float]) -> None:
        self._note, self._now = note, now
        self._rounds: list[_Round] = []
        self._trying: dict[int, _Try] = {}
        self._successes: deque[_Try] = deque(maxlen=_REMEMBERED_SUCCESSES)

    def begin(self, attempt: Attempt, lookup: Lookup | None) -> None:
        self._trying[attempt.id] = _Try(attempt, lookup)

    def forget(self, number: int) -> None:
        self._trying.pop(number, None)

    def _continues(self, tried: _Try, earlier: _Round) -> bool:
        return tried.attempt.dialled not in earlier.failed and tried.is_sibling_of(earlier.first)

    def _round_of(self, tried: _Try) -> _Round | None:
        return next((each for each in self._rounds if self._continues(tried, each)), None)

    def succeed(self, number: int) -> None:
        tried = self._trying.pop(number)
        if earlier := self._round_of(tried):
            self._rounds.remove(earlier)
        self._successes.append(tried)
        self.settle_at(tried.attempt)

    def fail(self, number: int, outcome: Outcome, detail: str = "") -> None:
        tried = self._trying.pop(number)
        attempt = tried.attempt
        for other in (success.attempt for success in self._successes):
            # The client gave up on this address because a later try had got through.
            if (
                other.id > number
                and other.dialled != attempt.dialled
                and tried.is_sibling_of(other)
            ):
                return
        if not (found := self._round_of(tried)):
            self._rounds.append(found := _Round(attempt, outcome, detail, self._now()))
        elif found.outcome == "unreachable":  # as one family is on many machines
            found.outcome, found.detail = outcome, detail
        found.failed.add(attempt.dialled)
        if not attempt.is_watched or (tried.lookup and tried.lookup.addresses <= found.failed):
            self._settle(found)
        else:
            self._wait(found)

    def _wait(self, pending: _Round) -> None:
        if pending.timer:
            pending.timer.cancel()
        loop = asyncio.get_running_loop()
        pending.timer = loop.call_later(_TIME_TO_TRY_ANOTHER, self._expire, pending)

    def _expire(self, pending: _Round) -> None:
        if pending not in self._rounds:
            return
        if any(self._continues(tried, pending) for tried in self._trying.values()):
            self._wait(pending)
        else:
            self._settle(pending)

    def settle_at(self, working: Attempt) -> None:
        """Notes the failures at an address that works now, so that they come before its requests."""
        for pending in list(self._rounds):
            if pending.first.port == working.port and working.dialled in pending.failed:
                self._settle(pending)

    def settle_all(self) -> None:
        for pending in list(self._rounds):
            self._settle(pending)

    def _settle(self, ended: _Round) -> None:
        self._rounds.remove(ended)
        first, several = ended.first, [AT_SEVERAL] if len(ended.failed) > 1 else []
        self._note(
            first.address, ended.outcome, at=ended.at, process=first.process, program=first.program,
            detail=" ".join([ended.detail, *several]).strip(), where=first.where,
        )  # fmt: skip
