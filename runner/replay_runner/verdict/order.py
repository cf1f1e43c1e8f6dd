"""Compares the order of two runs' requests. Reads may become concurrent; a write may not come early."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from statistics import median

from replay_mocks.exchange import Exchange
from replay_mocks.matching.differences import Difference
from replay_mocks.matching.doubts import Doubt
from replay_runner.trace.events import Command, FileChange, Http, Stream
from replay_runner.trace.reader import Trace
from replay_runner.verdict.facts import observations_of
from replay_runner.verdict.findings import Findings, place_of, subject
from replay_runner.verdict.report import Divergence, Place, Tolerated

_EARLY = "a write began too early"
_BUFFER_SIZE = 4096
"""A file that grows by this much at once may only have had its buffer filled."""
_SLOW_ENOUGH_TO_OVERLAP = 0.05

type Pair = tuple[Exchange, Exchange]


def _caller(exchange: Exchange) -> tuple[int, int, int]:
    return exchange.origin.process, exchange.origin.thread, exchange.origin.task


def _is_worker(exchange: Exchange) -> bool:
    return bool(exchange.origin.thread or exchange.origin.task > 1)


def _answered_at(exchange: Exchange) -> float:
    return exchange.response.at if exchange.response else exchange.ended_at


class OrderComparer:
    def __init__(
        self,
        recorded: Trace,
        pairs: Sequence[Pair],
        may_write: Callable[[Exchange], bool],
        findings: Findings,
    ) -> None:
        self._pairs, self._may_write, self._findings = pairs, may_write, findings
        self._by_finish = sorted(pairs, key=lambda pair: pair[0].finished_at)
        self._finishes = [old.finished_at for old, _ in self._by_finish]
        self._starts = sorted(old.at for old, _ in pairs)
        self._beside = _processes_beside_others(recorded, self._starts, self._finishes)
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
        self._findings.doubt(place, difference, Doubt.EARLY_WRITE, _EARLY, kind="order")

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
        if (_is_worker(first) and _is_worker(second)) or first.origin.process in self._beside:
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

    def compare_concurrency(self) -> None:
        """Reports far more writes at once than the recording had, as when a semaphore is gone."""
        olds = [old for old, _ in self._pairs]
        if not olds or median(e.finished_at - e.at for e in olds) < _SLOW_ENOUGH_TO_OVERLAP:
            return
        old = _most_at_once(olds)
        allowed = max(2 * old, old + 2)
        if _most_at_once([new for _, new in self._pairs]) <= allowed:
            return
        writes = [pair for pair in self._pairs if self._may_write(pair[1])]
        if (at_once := _most_at_once([new for _, new in writes])) > allowed:
            difference = Difference(("order",), f"{old} at once", f"{at_once} at once")
            self._findings.doubt(
                place_of(*writes[old]), difference, Doubt.EARLY_WRITE, _EARLY, kind="order"
            )

    def compare_with_files(self, recorded: Trace, replayed: Trace) -> None:
        """Reports a file's write that changed places with a request or a deletion that it could not race."""
        news = {change.path: change for change in replayed.of_type(FileChange) if change.written_at}
        if not news or any(old.origin.task > 1 for old, _ in self._pairs):
            return  # an event loop's tasks write on one thread, each in its own time
        beside = self._beside
        changes = [
            (old, news[old.path])
            for old in sorted(recorded.of_type(FileChange), key=lambda change: change.written_at)
            if old.written_at
            and old.type != "folder"
            and old.path in news
            and old.process not in beside
        ]
        alone = [
            pair
            for pair in self._by_finish
            if not (
                any(map(_is_worker, pair))
                or self._overlapped(pair[0])
                or pair[0].origin.process in beside
            )
        ]
        count = len(self._findings.divergences)
        self._compare_files(changes, alone)
        has_threads = any(not wait.is_main_thread for wait in observations_of(recorded).waits)
        if len(alone) == len(self._pairs) and not (
            has_threads or self._findings.divergences[count:]
        ):
            self._compare_appends(changes, {pair[0].step: pair for pair in alone})

    def _compare_appends(
        self, changes: Sequence[tuple[FileChange, FileChange]], pairs: Mapping[int, Pair]
    ) -> None:
        """Reports a write that no longer follows a line in an open file, such as a journal."""
        for old, new in changes:
            lines = {change.body.read().count(b"\n") for change in (old, new) if old.growth}
            if new.growth is None or len(lines) != 1:
                continue
            grew_before = {step for step, _ in new.growth}
            for step, size in old.growth or ():
                pair = pairs.get(step)
                is_early = pair and size < _BUFFER_SIZE and pair[1].step not in grew_before
                if pair and is_early and self._may_write(pair[1]):
                    self._report_early(place_of(*pair), f"the write to {old.path}")
                    break

    def _compare_files(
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


def _most_at_once(exchanges: Sequence[Exchange]) -> int:
    moments = sorted(
        m for e in exchanges for m in ((e.at, 1), (max(e.at, e.finished_at) + 1e-9, -1))
    )
    return max(accumulate(change for _, change in moments), default=0)


def _processes_beside_others(trace: Trace, starts: list[float], finishes: list[float]) -> set[int]:
    """Returns the agent's children that ran beside a sibling or another's request, and forks of it."""
    commands = trace.of_type(Command)
    started = {command.process for command in commands}
    beside = {
        int(process)
        for process, _, key in (fact.value.partition(" ") for fact in trace.facts("process"))
        if key != "agent" and int(process) not in started
    }
    own = Counter(exchange.origin.process for exchange in trace.of_type(Http))
    parents = {command.parent_step for command in commands}
    latest: dict[int, Command] = {}
    for command in sorted(commands, key=lambda command: command.at):
        if (
            (last := latest.get(command.parent_step))
            and last.ended_at > command.at
            and last.process != command.process
        ):
            beside |= {last.process, command.process}
        if not last or last.ended_at < command.ended_at:
            latest[command.parent_step] = command
        during = bisect_right(starts, command.ended_at) - bisect_left(finishes, command.at)
        if during > own[command.process] and command.step not in parents:
            beside.add(command.process)
    return beside


def _time(event: Stream) -> float:
    return event.at


def _lines(events: Sequence[Stream]) -> int:
    return sum(len(event.body.read().splitlines()) for event in events)


def _both(first: Exchange, pair: Pair) -> dict[str, object]:
    place = Place(step=first.step, replay_step=pair[1].step, subject=subject(first))
    return dict(place) | {"recorded": subject(first), "replayed": subject(pair[0])}
