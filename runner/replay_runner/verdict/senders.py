"""Which thread or asyncio task sent each request, and what that proves about their order."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from replay_mocks.exchange import Exchange
from replay_mocks.protocols import server_launched_by, wire_protocol_of
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from replay_runner.verdict.concurrency import answered_at, unanswered_together
from replay_runner.verdict.file_order import Pair

_TIME_TO_TAKE_A_JOB = 0.05


def senders_in(trace: Trace) -> dict[int, str]:
    """Returns, by step, who sent each request of which that is known."""
    words = (word for fact in trace.facts("senders") for word in fact.value.split())
    named = dict(word.partition("=")[::2] for word in words)
    by_sender = defaultdict(list)
    for exchange in trace.of_type(Http):
        origin = exchange.origin
        is_plain = origin.program.startswith("python") and not (origin.thread or origin.task)
        main = f"{origin.process}.0" if is_plain and not server_launched_by(exchange) else "?"
        by_sender[named.get(str(exchange.step), main)].append(exchange)
    # A thread with two requests at once runs an event loop whose tasks we cannot tell apart.
    return {
        exchange.step: sender
        for sender, exchanges in by_sender.items()
        if sender != "?" and not unanswered_together(exchanges)
        for exchange in exchanges
    }


class SentRequests:
    """The paired requests of each sender. A side is 0 for the recording, and 1 for the replay."""

    def __init__(self, traces: tuple[Trace, Trace], pairs: Sequence[Pair]) -> None:
        self._senders = [senders_in(trace) for trace in traces]
        self._sent: dict[tuple[int, str], list[Pair]] = defaultdict(list)
        for side in (0, 1):
            for pair in sorted(pairs, key=lambda pair: answered_at(pair[side])):
                self._sent[side, self.sender_of(side, pair)].append(pair)

    def sender_of(self, side: int, pair: Pair) -> str:
        """Returns "" if it is not known."""
        return self._senders[side].get(pair[side].step, "")

    def between(self, side: int, sender: str, start: float, end: float) -> list[Pair]:
        """Returns those of a sender that were answered in this time."""
        pairs = self._sent.get((side, sender), [])
        first, last = (
            bisect_right(pairs, at, key=lambda p: answered_at(p[side])) for at in (start, end)
        )
        return pairs[first:last]


class Senders:
    """Tells whose call is whose where several callers share a pool of connections."""

    def __init__(self, traces: tuple[Trace, Trace], pairs: Sequence[Pair]) -> None:
        self._old, self._new = map(senders_in, traces)
        self._before: dict[int, Exchange] = {}
        """For each replayed step, the recorded form of the request that its sender made before."""
        latest: dict[str | None, Exchange] = {}
        for old, new in sorted(pairs, key=lambda pair: pair[1].step):
            if (sender := self._new.get(new.step)) in latest:
                self._before[new.step] = latest[sender]
            latest[sender] = old

    def prove_awaited(self, first: Exchange, pair: Pair) -> bool:
        """Whether one recorded task or main thread awaited `first`, and then sent the pair's request."""
        second, sender = pair[0], self._old.get(pair[0].step, "")
        protocol = wire_protocol_of(first)
        if sender != self._old.get(first.step) or (protocol and not protocol.is_awaited(first)):
            return False
        thread, _, task = sender.partition(".")
        # A pool's thread may have had both jobs by chance.
        if (task == "0" and thread != str(second.origin.process)) or pair[1].step not in self._new:
            return False
        # So may a task that empties a queue, if the one that has the job now came free as it did.
        before = self._before.get(pair[1].step)
        return not (
            before
            and self._old.get(before.step) != sender
            and answered_at(before) > answered_at(first) - _TIME_TO_TAKE_A_JOB
        )
