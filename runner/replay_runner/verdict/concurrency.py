"""What a recording shows of the work that ran side by side, and so had its order by chance."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

from replay_mocks.exchange import Exchange
from replay_mocks.protocols import server_launched_by, wire_protocol_of
from replay_runner.trace.events import Command, Http
from replay_runner.trace.reader import Trace

_NEAR = 16
_AT_ONCE = 0.05


def caller_of(exchange: Exchange) -> tuple[int, int, int]:
    return exchange.origin.process, exchange.origin.thread, exchange.origin.task


def is_of_a_worker(exchange: Exchange) -> bool:
    """Whether a thread or a task other than the main one sent it."""
    return bool(exchange.origin.thread or exchange.origin.task > 1)


def answered_at(exchange: Exchange) -> float:
    return exchange.response.at if exchange.response else exchange.ended_at


def unanswered_together(exchanges: Sequence[Exchange]) -> set[int]:
    """Returns the steps that awaited their answers beside another. A replay notes their ends late."""
    starts, answers = sorted(e.at for e in exchanges), sorted(map(answered_at, exchanges))
    return {
        exchange.step
        for exchange in exchanges
        if bisect_right(starts, answered_at(exchange)) - bisect_left(answers, exchange.at) > 1
    }


def most_at_once(exchanges: Sequence[Exchange]) -> int:
    moments = [(e.at, False) for e in exchanges] + [
        (max(e.at, e.finished_at), True) for e in exchanges
    ]
    return max(accumulate(-1 if is_end else 1 for _, is_end in sorted(moments)), default=0)


def _calls_beside_other_work(exchanges: Sequence[Exchange]) -> dict[str, list[float]]:
    """Returns, for each database and the like, when a call to it was open beside one on another connection.

    Their pools hide which thread or task sent a call, so that overlap is the only sign of several.
    """
    found: dict[str, list[float]] = {}
    latest: Exchange | None = None
    for exchange in sorted(exchanges, key=lambda exchange: exchange.at):
        is_beside = latest and latest.finished_at > exchange.at
        if latest and is_beside and latest.origin.connection != exchange.origin.connection:
            for address in {e.address for e in (latest, exchange) if wire_protocol_of(e)}:
                found.setdefault(address, []).append(exchange.at)
        is_later = not latest or exchange.finished_at > latest.finished_at
        if is_later and not server_launched_by(exchange):
            latest = exchange
    return found


class Concurrency:
    def __init__(self, recorded: Trace, exchanges: Sequence[Exchange]) -> None:
        # A subscription lasts as long as its connection, and is no work.
        exchanges = [e for e in exchanges if e.ending == "complete" or not wire_protocol_of(e)]
        self.busy_servers = _calls_beside_other_work(exchanges)
        self._starts = sorted(exchange.at for exchange in exchanges)
        self._finishes = sorted(exchange.finished_at for exchange in exchanges)
        self._active: dict[object, tuple[float, float]] = {}
        """When each caller began its first request and its last."""
        for exchange in sorted(exchanges, key=lambda exchange: exchange.at):
            first, _ = self._active.get(caller_of(exchange), (exchange.at, 0))
            self._active[caller_of(exchange)] = first, exchange.at
        facts = ((f.value.partition(" "), f.at) for f in recorded.facts("handshake"))
        self._handshakes = {int(words[0]): (float(words[2]), end) for words, end in facts}
        """When each connection's TLS began and was ready, if other requests were open meanwhile."""
        self.racing_processes = set(self._racing_processes(recorded))
        """The agent's forks, and its children that ran beside a sibling or another's request."""

    def in_flight(self, start: float, end: float) -> int:
        return bisect_right(self._starts, end) - bisect_left(self._finishes, start)

    def overlapped(self, exchange: Exchange) -> bool:
        return self.in_flight(exchange.at, exchange.finished_at) > 1

    def ran_alone(self, exchange: Exchange) -> bool:
        is_racing = is_of_a_worker(exchange) or exchange.origin.process in self.racing_processes
        return not (is_racing or self.overlapped(exchange))

    def _are_among_several(self, first: Exchange, second: Exchange) -> bool:
        """Whether a server of theirs had calls beside other work between the two, or a few steps off."""
        if not self.busy_servers:
            return False
        begin = self._starts[max(bisect_left(self._starts, first.at) - _NEAR, 0)]
        end = self._starts[min(bisect_left(self._starts, second.at) + _NEAR, len(self._starts) - 1)]
        moments = (self.busy_servers.get(exchange.address, []) for exchange in (first, second))
        return any(bisect_left(each, begin) < bisect_right(each, end) for each in moments)

    def _was_connecting(self, first: Exchange, second: Exchange) -> bool:
        """Whether `second` was held up only by a TLS handshake, which went on while `first` was open."""
        start, end = self._handshakes.get(second.origin.connection, (math.inf, 0))
        is_held_up = not second.origin.position and second.at - end < _AT_ONCE
        return is_held_up and start < answered_at(first) and end > first.at

    def are_independent(self, first: Exchange, second: Exchange) -> bool:
        """Whether `second` is shown not to have waited for `first`, although it came after."""
        protocol = wire_protocol_of(first)
        if protocol and not protocol.is_awaited(first):
            return True
        if self._are_among_several(first, second) or self._was_connecting(first, second):
            return True
        if caller_of(first) == caller_of(second):
            # A pooled connection is known by the caller that opened it, and only Python's tasks show.
            is_shared = first.origin.position or second.origin.position
            is_shared = is_shared or not first.origin.program.startswith("python")
            return bool(is_shared) and self.overlapped(first) and self.overlapped(second)
        if is_of_a_worker(second) or second.origin.process in self.racing_processes:
            was_under_way = (
                self._active.get(caller_of(second), (second.at, 0))[0] < first.finished_at
            )
            return was_under_way or not self.ran_alone(first)
        return (
            not self.ran_alone(first)
            and self._active.get(caller_of(first), (0, first.at))[1] > second.at
        )

    def _racing_processes(self, trace: Trace) -> Iterator[int]:
        commands = sorted(trace.of_type(Command), key=lambda command: command.at)
        started, parents = {c.process for c in commands}, {c.parent_step for c in commands}
        for process, _, key in (fact.value.partition(" ") for fact in trace.facts("process")):
            if key != "agent" and int(process) not in started:
                yield int(process)
        own = Counter(exchange.origin.process for exchange in trace.of_type(Http))
        last_to_end: dict[int, Command] = {}
        for command in commands:
            last = last_to_end.setdefault(command.parent_step, command)
            if last.ended_at > command.at and last.process != command.process:
                yield from (last.process, command.process)
            if last.ended_at < command.ended_at:
                last_to_end[command.parent_step] = command
            is_beside = self.in_flight(command.at, command.ended_at) > own[command.process]
            if is_beside and command.step not in parents:
                yield command.process
