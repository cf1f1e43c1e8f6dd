"""Finds the writes to files that have changed places with requests, or with each other."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from replay_mocks.exchange import Exchange
from replay_runner.trace.events import Command, FileChange, Http
from replay_runner.trace.held_contents import HeldContent, OpenContent
from replay_runner.trace.reader import Trace
from replay_runner.trace.sqlite_pages import is_database
from replay_runner.verdict.concurrency import (
    Concurrency,
    answered_at,
    is_of_a_worker,
    unanswered_together,
)
from replay_runner.verdict.facts import observations_of
from replay_runner.verdict.findings import place_of
from replay_runner.verdict.report import Place
from replay_runner.verdict.timers import CLOCK_SLACK

_BUFFER_SIZE = 4096
"""A file that grows by this much at once may only have had its buffer filled."""
_TIME_TO_WAKE = 0.5

type Pair = tuple[Exchange, Exchange]
type Early = tuple[Place, str]
"""A write that came early, and what it followed in the recording."""


class _Steps:
    """What woke a recorded event loop. Its tasks write on one thread, each in its own time."""

    def __init__(
        self, recorded: Trace, exchanges: Sequence[Exchange], concurrency: Concurrency
    ) -> None:
        self._concurrency = concurrency
        self._starts = sorted(exchange.at for exchange in exchanges)
        self._answers = sorted(exchange.finished_at for exchange in exchanges)
        timers = (wait.end - recorded.run.clock_start for wait in observations_of(recorded).waits)
        self._others = sorted([*timers, *(c.ended_at for c in recorded.of_type(Command))])

    def are_in_line(self, write: float) -> bool:
        """Whether a write followed an answer, or led to a request, with nothing else going on."""
        if self._concurrency.in_flight(write, write):
            return False
        answered, asked = bisect_right(self._answers, write), bisect_right(self._starts, write)
        is_woken = self._was_woken(
            self._answers[answered - 1] if answered else 0, write + CLOCK_SLACK
        )
        return not is_woken or (
            asked < len(self._starts)
            and not self._was_woken(write + CLOCK_SLACK, self._starts[asked] + CLOCK_SLACK)
        )

    def _was_woken(self, start: float, end: float) -> bool:
        return bisect_right(self._others, start) < bisect_right(self._others, end)


class _Awaited:
    """Finds the request of another thread that a main thread had waited for. A join is in no log."""

    def __init__(self, trace: Trace, requests: Sequence[Exchange]) -> None:
        self._requests = requests
        self._answers = sorted((answered_at(request), n) for n, request in enumerate(requests))
        timers = (
            w.end - trace.run.clock_start for w in observations_of(trace).waits if w.is_main_thread
        )
        self._others = sorted(
            [
                *timers,
                *(c.ended_at for c in trace.of_type(Command)),
                *map(answered_at, trace.of_type(Http)),
            ]
        )

    def before(self, write: float) -> int | None:
        """Returns the number of the request whose answer alone can have woken the writer just then."""
        if not (count := bisect_right(self._answers, (write, len(self._answers)))):
            return None
        answered, number = self._answers[count - 1]
        wakers = bisect_right(self._others, write) - bisect_right(
            self._others, self._requests[number].at
        )
        return number if wakers == 1 and write - answered < _TIME_TO_WAKE else None


class FileOrder:
    def __init__(
        self,
        traces: tuple[Trace, Trace],
        pairs: Sequence[Pair],
        concurrency: Concurrency,
        may_write: Callable[[Exchange], bool],
    ) -> None:
        """`pairs` are in the order in which the recorded ones ended."""
        self._recorded, self._pairs, self._may_write = traces[0], pairs, may_write
        self._traces = traces
        self._of_threads = [
            (old, new)
            for old, new in pairs
            if old.origin.thread and new.origin.thread and not concurrency.overlapped(old)
            and old.origin.process not in concurrency.racing_processes
        ]  # fmt: skip
        self._has_tasks = any(old.origin.task > 1 for old, _ in pairs)
        self._alone = [
            (old, new)
            for old, new in pairs
            if not (old.origin.thread or new.origin.thread or concurrency.overlapped(old))
            and old.origin.process not in concurrency.racing_processes
            and (self._has_tasks or not is_of_a_worker(new))
        ]
        olds, news = (
            {c.path: c for c in trace.of_type(FileChange) if c.written_at and c.type != "folder"}
            for trace in traces
        )
        self._changes = [
            (old, news[old.path])
            for old in sorted(olds.values(), key=lambda change: change.written_at)
            if old.path in news and old.process not in concurrency.racing_processes
        ]
        if self._has_tasks and self._changes:
            # On a busy machine the tasks of a replay may catch up with each other.
            together = unanswered_together([new for _, new in pairs])
            self._alone = [pair for pair in self._alone if pair[1].step not in together]
            steps = _Steps(self._recorded, [old for old, _ in pairs], concurrency)
            self._changes = [
                pair for pair in self._changes if steps.are_in_line(pair[0].written_at)
            ]

    def early_writes(self) -> list[Early]:
        if not self._changes:
            return []
        return list(self._by_last_write()) or list(self._by_growth()) or list(self._by_joins())

    def _by_joins(self) -> Iterator[Early]:
        """Yields each file that has changed places with the write of a thread that its writer waited for."""
        writes = [pair for pair in self._of_threads if self._may_write(pair[1])]
        if not writes:
            return
        olds, news = (
            _Awaited(trace, [pair[side] for pair in writes])
            for side, trace in enumerate(self._traces)
        )
        for old, new in self._changes:
            if (n := olds.before(old.written_at)) is not None and new.written_at < writes[n][1].at:
                place = Place(step=old.step, replay_step=new.step, subject=old.path)
                yield place, f"the answer at step {writes[n][0].step}"
            elif (n := news.before(new.written_at)) is not None and old.written_at < writes[n][
                0
            ].at:
                yield place_of(*writes[n]), f"the write to {old.path}"

    def _by_last_write(self) -> Iterator[Early]:
        pairs, latest = self._alone, (0.0, "")
        olds, news = ([answered_at(pair[side]) for pair in pairs] for side in (0, 1))
        for old, new in self._changes:
            before, now = bisect_right(olds, old.written_at), bisect_right(news, new.written_at)
            place = Place(step=old.step, replay_step=new.step, subject=old.path)
            if now < before:
                yield place, f"the answer at step {pairs[before - 1][0].step}"
            elif write := next((p for p in pairs[before:now] if self._may_write(p[1])), None):
                yield place_of(*write), f"the write to {old.path}"
            elif old.change == "deleted" and new.written_at < latest[0]:
                yield place, f"the write to {latest[1]}"
            if old.change != "deleted":
                latest = max(latest, (new.written_at, old.path))

    def _by_growth(self) -> Iterator[Early]:
        """Yields each write that no longer follows a commit, or a line in an open file."""
        # Any thread may write to those, so the agent must have only one.
        has_threads = any(not w.is_main_thread for w in observations_of(self._recorded).waits)
        if has_threads or self._has_tasks or len(self._alone) < len(self._pairs):
            return
        by_step = {pair[0].step: pair for pair in self._pairs}
        rewritten = {path for trace in self._traces for path in _rewritten(trace)}
        for old, new in self._changes:
            if not old.growth or new.growth is None:
                continue
            # A file that is written anew grows or not by chance.
            is_unsteady = old.path in rewritten or _lines(old) != _lines(new)
            if is_unsteady and not is_database(old.body.read()):
                continue
            grew_before = {step for step, _ in new.growth}
            pairs = (by_step.get(step) for step, size in old.growth if size < _BUFFER_SIZE)
            moved = (pair for pair in pairs if pair and pair[1].step not in grew_before)
            if write := next((pair for pair in moved if self._may_write(pair[1])), None):
                yield place_of(*write), f"the write to {old.path}"


def _rewritten(trace: Trace) -> Iterator[str]:
    """Yields the paths whose content was overwritten, by opening them again or in place."""
    yield from (HeldContent.of_fact(f.value).path for f in trace.facts("overwritten content"))
    texts = (fact for fact in trace.facts("open content") if fact.body.size)
    versions = Counter(OpenContent.of_fact(fact.value).path for fact in texts)
    yield from (path for path, count in versions.items() if count > 1)


def _lines(change: FileChange) -> int:
    return change.body.read().count(b"\n")
