"""Compares the order of two runs' requests. Reads may become concurrent; a write may not come early."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate

from replay_mocks.exchange import Exchange
from replay_mocks.matching.differences import Difference
from replay_mocks.matching.doubts import Doubt
from replay_runner.trace.events import FileChange, Stream
from replay_runner.trace.reader import Trace
from replay_runner.verdict.findings import Findings, place_of, subject
from replay_runner.verdict.report import Divergence, Place, Tolerated

type Pair = tuple[Exchange, Exchange]


def _caller(exchange: Exchange) -> tuple[int, int, int]:
    return exchange.origin.process, exchange.origin.thread, exchange.origin.task


def _is_worker(exchange: Exchange) -> bool:
    return bool(exchange.origin.thread or exchange.origin.task > 1)


def _answered_at(exchange: Exchange) -> float:
    return exchange.response.at if exchange.response else exchange.ended_at


class OrderComparer:
    def __init__(
        self, pairs: Sequence[Pair], may_write: Callable[[Exchange], bool], findings: Findings
    ) -> None:
        self._pairs, self._may_write, self._findings = pairs, may_write, findings
        self._by_finish = sorted(pairs, key=lambda pair: pair[0].finished_at)
        self._finishes = [old.finished_at for old, _ in self._by_finish]
        self._starts = sorted(old.at for old, _ in pairs)
        self._first_of_caller: dict[object, float] = {}
        for old, _ in sorted(pairs, key=lambda pair: pair[0].at):
            self._first_of_caller.setdefault(_caller(old), old.at)

    def compare(self) -> None:
        """Reports changes of order. Exchanges that overlapped in the recording may come in any order."""
        asked = list(accumulate((new.at for _, new in self._by_finish), max))
        answered = list(accumulate((_answered_at(new) for _, new in self._by_finish), max))
        for pair in self._pairs:
            recorded, replayed = pair
            count = bisect_left(self._finishes, recorded.at)
            overtaken, late = (
                bisect_right(asked, t) for t in (_answered_at(replayed), replayed.at)
            )
            unanswered = bisect_right(answered, replayed.at)
            if overtaken < count:
                self._report_swap(self._by_finish[overtaken][0], pair)
            elif unanswered < count and self._is_early_write(pair, unanswered, count):
                continue
            elif late < count:
                reason = f"step {recorded.step} came early, and was held for the steps before it"
                found = _both(self._by_finish[late][0], pair)
                self._findings.tolerated.append(
                    Tolerated.model_validate(found | {"reason": reason})
                )

    def _report_swap(self, first: Exchange, pair: Pair) -> None:
        detail = f"step {pair[0].step} came before step {first.step}"
        more = {"kind": "order", "cause": "order changed", "detail": detail}
        self._findings.divergences.append(Divergence.model_validate(_both(first, pair) | more))

    def _is_early_write(self, pair: Pair, start: int, end: int) -> bool:
        """Reports a write that did not wait for an answer which it followed in the recording."""
        if not self._may_write(pair[1]):
            return False
        for earlier in self._by_finish[start:end]:
            if _answered_at(earlier[1]) > pair[1].at and not self._is_a_race(earlier, pair):
                self._report_early(place_of(*pair), f"the answer at step {earlier[0].step}")
                return True
        return False

    def _report_early(self, place: Place, followed: str) -> None:
        difference = Difference(("order",), f"after {followed}", "before it")
        self._findings.doubt(
            place, difference, Doubt.EARLY_WRITE, "a write began too early", kind="order"
        )

    def _overlapped(self, exchange: Exchange) -> bool:
        begun = bisect_right(self._starts, exchange.finished_at)
        return begun - bisect_left(self._finishes, exchange.at) > 1

    def _is_a_race(self, earlier: Pair, write: Pair) -> bool:
        """Whether the recording shows the two to be independent, so that it had this order by chance."""
        first, second = earlier[0], write[0]
        if _caller(first) == _caller(second):
            # A pooled connection is known by the caller that opened it.
            is_pooled = first.origin.position or second.origin.position
            return bool(is_pooled) and self._overlapped(first) and self._overlapped(second)
        if _is_worker(first) and _is_worker(second):
            return True
        began = [self._first_of_caller[_caller(each)] for each in (first, second)]
        return _is_worker(first) or began[1] < first.finished_at

    def compare_with_input(self, recorded: Trace, replayed: Trace) -> None:
        """Reports the first write that began before the input which the recorded agent had waited for."""
        olds, news = recorded.streams("stdin"), replayed.streams("stdin")
        for pair in self._pairs if olds and replayed.run.role == "replay" else ():
            count = bisect_right(olds, pair[0].at, key=_time)
            had = bisect_right(news, pair[1].at, key=_time)
            if had < count and _lines(news[:had]) < _lines(olds[:count]):
                last = olds[count - 1]
                was_waiting = bisect_right(self._starts, last.at) == bisect_right(
                    self._finishes, last.at
                )
                if was_waiting and not pair[0].origin.thread and self._may_write(pair[1]):
                    self._report_early(place_of(*pair), f"the input at step {last.step}")
                    return

    def compare_with_files(self, recorded: Trace, replayed: Trace) -> None:
        """Reports a file's write that changed places with a request or a deletion of the same thread."""
        news = {change.path: change for change in replayed.of_type(FileChange) if change.written_at}
        files: dict[int, list[tuple[FileChange, FileChange]]] = defaultdict(list)
        for old in sorted(recorded.of_type(FileChange), key=lambda change: change.written_at):
            if old.written_at and old.type != "folder" and old.path in news:
                files[old.process].append((old, news[old.path]))
        own: dict[int, list[Pair]] = defaultdict(list)
        for pair in self._by_finish:
            if not (any(map(_is_worker, pair)) or self._overlapped(pair[0])):
                own[pair[0].origin.process].append(pair)
        for process, changes in files.items():
            # An event loop's tasks write on one thread, each in its own time.
            if not any(e.origin.task > 1 and e.origin.process == process for e, _ in self._pairs):
                self._compare_files_of_thread(changes, own[process])

    def _compare_files_of_thread(
        self, changes: Sequence[tuple[FileChange, FileChange]], pairs: Sequence[Pair]
    ) -> None:
        answers = [[_answered_at(pair[side]) for pair in pairs] for side in (0, 1)]
        latest: tuple[float, str] = 0, ""
        for old, new in changes:
            before, now = (
                bisect_right(answers[0], old.written_at),
                bisect_right(answers[1], new.written_at),
            )
            place = Place(step=old.step, replay_step=new.step, subject=old.path)
            if now < before:
                self._report_early(place, f"the answer at step {pairs[before - 1][0].step}")
            elif write := next((p for p in pairs[before:now] if self._may_write(p[1])), None):
                self._report_early(place_of(*write), f"the write to {old.path}")
            elif old.change == "deleted" and new.written_at < latest[0]:
                self._report_early(place, f"the write to {latest[1]}")
            if old.change != "deleted":
                latest = max(latest, (new.written_at, old.path))


def _time(event: Stream) -> float:
    return event.at


def _lines(events: Sequence[Stream]) -> int:
    return sum(len(event.body.read().splitlines()) for event in events)


def _both(first: Exchange, pair: Pair) -> dict[str, object]:
    place = Place(step=first.step, replay_step=pair[1].step, subject=subject(first))
    return dict(place) | {"recorded": subject(first), "replayed": subject(pair[0])}
