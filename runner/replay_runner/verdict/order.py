"""Compares the order of two runs' requests. Reads may become concurrent; a write may not come early."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate
from statistics import median

from replay_mocks.exchange import Exchange
from replay_mocks.matching.checkpoints import is_written_in_the_background
from replay_mocks.matching.differences import Difference
from replay_mocks.matching.doubts import Doubt
from replay_mocks.protocols import wire_protocol_of
from replay_runner.trace.reader import Trace
from replay_runner.verdict.concurrency import Concurrency, answered_at, most_at_once
from replay_runner.verdict.file_order import FileOrder, Pair
from replay_runner.verdict.findings import Findings, place_of, subject
from replay_runner.verdict.own_state import own_state
from replay_runner.verdict.report import Divergence, Place, Tolerated
from replay_runner.verdict.senders import Senders
from replay_runner.verdict.sessions import compare_sessions
from replay_runner.verdict.worker_order import early_writes_of_workers

_SLOW_ENOUGH_TO_OVERLAP = 0.05


def _both(first: Exchange, pair: Pair) -> dict[str, object]:
    place = Place(step=first.step, replay_step=pair[1].step, subject=subject(first))
    return dict(place) | {"recorded": subject(first), "replayed": subject(pair[0])}


def _is_queued_behind(call: Exchange, earlier: Exchange) -> bool:
    """Whether the server carries a call out after an earlier one, as in a pipeline or a stream."""
    protocol = wire_protocol_of(call)
    is_on_one_connection = call.origin.connection == earlier.origin.connection
    is_later = is_on_one_connection and call.origin.position > earlier.origin.position
    return bool(protocol and is_later and (protocol.keeps_order or call.origin.follows))


def _lines_of_input(trace: Trace) -> tuple[list[float], list[int]]:
    """Returns when each piece of input came, and how many lines had come before and after each."""
    events = trace.streams("stdin")
    counts = accumulate((len(event.body.read().splitlines()) for event in events), initial=0)
    return [event.at for event in events], list(counts)


class OrderComparer:
    def __init__(
        self,
        traces: tuple[Trace, Trace],
        pairs: Sequence[Pair],
        may_write: Callable[[Exchange], bool],
        findings: Findings,
    ) -> None:
        everything = [old for old, _ in pairs]
        pairs = [pair for pair in pairs if not is_written_in_the_background(pair[0].request.url)]
        self._traces, self._pairs = traces, pairs
        self._may_write, self._findings = may_write, findings
        self._in_containers = {fact.value for fact in traces[1].facts("container")}
        self._by_finish = sorted(pairs, key=lambda pair: pair[0].finished_at)
        self._concurrency = Concurrency(traces[0], everything)

    @cached_property
    def _senders(self) -> Senders:
        return Senders(self._traces, self._pairs)

    def compare(self) -> None:
        self._compare_requests()
        calm = [
            pair for pair in self._pairs if pair[0].address not in self._concurrency.busy_servers
        ]
        compare_sessions(calm, self._findings)
        self._compare_how_many_at_once()
        self._compare_with_input()
        if not own_state(*(trace.run for trace in self._traces)):  # or else that order is its own
            files = FileOrder(self._traces, self._by_finish, self._concurrency, self._may_write)
            early = files.early_writes() or early_writes_of_workers(
                self._traces, self._pairs, self._may_write
            )
            for place, followed in early:
                self._report_early(place, f"after {followed}")

    def _report_early(self, place: Place, recorded: str, replayed: str = "before it") -> None:
        difference, cause = Difference(("order",), recorded, replayed), "a write began too early"
        self._findings.doubt(place, difference, Doubt.EARLY_WRITE, cause, kind="order")

    def _compare_requests(self) -> None:
        """Reports changes of order. Exchanges that overlapped in the recording may come in any order."""
        finishes = [old.finished_at for old, _ in self._by_finish]
        asked = list(accumulate((new.at for _, new in self._by_finish), max))
        answered = list(accumulate((answered_at(new) for _, new in self._by_finish), max))
        for pair in self._pairs:
            recorded, replayed = pair
            count = bisect_left(finishes, recorded.at)
            if (overtaken := bisect_right(asked, answered_at(replayed))) < count:
                first = self._by_finish[overtaken][0]
                detail = f"step {recorded.step} came before step {first.step}"
                self._report_order(first, pair, detail)
            elif step := self._not_awaited(pair, bisect_right(answered, replayed.at), count):
                self._report_early(place_of(*pair), f"after the answer at step {step}")
            elif (late := bisect_right(asked, replayed.at)) < count:
                reason = f"step {recorded.step} came early, and was held for the steps before it"
                found = _both(self._by_finish[late][0], pair) | {"reason": reason}
                self._findings.tolerated.append(Tolerated.model_validate(found))

    def _report_order(self, first: Exchange, pair: Pair, detail: str) -> None:
        # Threads that share a pool or a lock take their turns by chance.
        may_be_a_race = wire_protocol_of(first) and wire_protocol_of(pair[0])
        reason = Doubt.SHARED_POOL if Doubt.SHARED_POOL in self._findings.allowed else ""
        is_apart = first.origin.connection != pair[0].origin.connection
        is_unheld = is_apart and first.address in self._in_containers
        if is_unheld and self._concurrency.are_independent(first, pair[0]):
            reason = "a tool container answers the calls of several threads as they come"
        if may_be_a_race and reason:
            found = _both(first, pair) | {"reason": reason}
            self._findings.tolerated.append(Tolerated.model_validate(found))
            return
        more = {"kind": "order", "cause": "order changed", "detail": detail}
        self._findings.divergences.append(Divergence.model_validate(_both(first, pair) | more))

    def _not_awaited(self, pair: Pair, start: int, end: int) -> int:
        """Returns the step of an answer that a write followed in the recording and not now, or 0."""
        for old, new in (
            self._by_finish[start:end] if start < end and self._may_write(pair[1]) else ()
        ):
            is_early = answered_at(new) > pair[1].at and not _is_queued_behind(pair[1], new)
            if is_early and (
                not self._concurrency.are_independent(old, pair[0])
                or self._senders.prove_awaited(old, pair)
            ):
                return old.step
        return 0

    def _compare_how_many_at_once(self) -> None:
        """Reports far more writes at once than the recording had, as when a semaphore is gone."""
        olds = [old for old, _ in self._pairs]
        if not olds or median(e.finished_at - e.at for e in olds) < _SLOW_ENOUGH_TO_OVERLAP:
            return
        before = most_at_once(olds)
        allowed = max(2 * before, before + 2)
        if most_at_once([new for _, new in self._pairs]) > allowed:
            writes = [pair for pair in self._pairs if self._may_write(pair[1])]
            if (now := most_at_once([new for _, new in writes])) > allowed:
                self._report_early(place_of(*writes[before]), f"{before} at once", f"{now} at once")

    def _compare_with_input(self) -> None:
        """Reports the first write that began before the input which the recorded agent had waited for."""
        (old_times, old_lines), (new_times, new_lines) = map(_lines_of_input, self._traces)
        for old, new in self._pairs if self._traces[1].run.role == "replay" else ():
            count = bisect_right(old_times, old.at)
            if new_lines[bisect_right(new_times, new.at)] >= old_lines[count] or old.origin.thread:
                continue
            last = self._traces[0].streams("stdin")[count - 1]
            if not self._concurrency.in_flight(last.at, last.at) and self._may_write(new):
                self._report_early(place_of(old, new), f"after the input at step {last.step}")
                return
