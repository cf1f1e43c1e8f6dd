"""Finds the files of worker threads and asyncio tasks that have changed places with requests.

Those race by design, so another order counts only if one of the runs proves that its code enforced
the order. Either one thread or task made both the request and the write, or the one of the two
that came later could not run until the other let it.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence

from replay_mocks.exchange import Exchange
from replay_runner.trace.events import FileChange, Http, Writer
from replay_runner.trace.reader import Trace
from replay_runner.verdict.concurrency import answered_at
from replay_runner.verdict.file_order import Early, Pair
from replay_runner.verdict.findings import place_of
from replay_runner.verdict.report import Place
from replay_runner.verdict.senders import senders_in

_MOST_TRIED = 64


class _Run:
    """One of the two runs. `side` is its place in each pair."""

    def __init__(self, trace: Trace, pairs: Sequence[Pair], side: int) -> None:
        self.side, self.senders = side, senders_in(trace)
        workers = {c.writer.name for c in trace.of_type(FileChange) if c.writer}
        self.has_one_worker = len(workers) == 1
        self._answers = sorted((answered_at(e), e.step) for e in trace.of_type(Http))
        self._sent: dict[str, list[Pair]] = defaultdict(list)
        for pair in sorted(pairs, key=lambda pair: pair[side].step):
            self._sent[self.senders.get(pair[side].step, "")].append(pair)

    def writer_of(self, change: FileChange) -> Writer:
        if change.writer:
            return change.writer
        count = bisect_right(self._answers, (change.written_at, 0))
        step = self._answers[count - 1][1] if count else 0
        return Writer(name=f"{change.process}.0", after_step=step, is_only=True)

    def sent_around(self, sender: str, step: int) -> tuple[list[Pair], list[Pair]]:
        """Returns one sender's nearest requests up to a step, and those after it."""
        pairs = self._sent.get(sender, [])
        count = bisect_right(pairs, step, key=lambda pair: pair[self.side].step)
        return pairs[max(count - _MOST_TRIED, 0) : count][::-1], pairs[count : count + _MOST_TRIED]


def _is_before(change: FileChange, request: Exchange) -> bool:
    if change.writer:
        return change.writer.after_step < request.step
    return change.written_at < request.at


def _proven(
    run: _Run, other: _Run, changes: tuple[FileChange, FileChange]
) -> tuple[list[Pair], list[Pair]]:
    """Returns the requests that one run's code put before a write, and those that it put after it."""
    writer, others = (each.writer_of(changes[each.side]) for each in (run, other))
    before = [pair for release in writer.released_by for pair in run.sent_around(*release)[0]]
    # A thread that takes the first of several workers to finish has waited for none in particular.
    after = (
        run.sent_around(*writer.awaited_by)[1] if writer.awaited_by and run.has_one_worker else []
    )
    if writer.is_only and others.is_only:
        # A pool's thread, or a task that empties a queue, may have had both jobs by chance.
        is_main = not changes[run.side].writer
        for found, own in zip(
            (before, after), run.sent_around(writer.name, writer.after_step), strict=True
        ):
            found += [
                p for p in own if is_main or other.senders.get(p[other.side].step) == others.name
            ]
    return before, after if writer.is_only and others.is_only else []


def early_writes_of_workers(
    traces: tuple[Trace, Trace], pairs: Sequence[Pair], may_write: Callable[[Exchange], bool]
) -> list[Early]:
    olds, news = (
        {
            c.path: c
            for c in t.of_type(FileChange)
            if (c.writer or c.written_at) and c.type != "folder"
        }
        for t in traces
    )
    changes = [(old, news[path]) for path, old in olds.items() if path in news]
    changes = [(old, new) for old, new in changes if old.writer or new.writer]
    if not (changes and all(trace.run.evidence for trace in traces)):
        return []
    recorded, replayed = (_Run(trace, pairs, side) for side, trace in enumerate(traces))
    found: list[Early] = []
    for old, new in changes:
        before, after = _proven(recorded, replayed, (old, new))
        before_now, after_now = _proven(replayed, recorded, (old, new))
        overtaken = (
            p for p in (*before, *after_now) if _is_before(new, p[1]) and not _is_before(old, p[0])
        )
        early = (
            p for p in (*after, *before_now) if _is_before(old, p[0]) and not _is_before(new, p[1])
        )
        if pair := next(overtaken, None):
            place = Place(step=old.step, replay_step=new.step, subject=old.path)
            found.append((place, f"the answer at step {pair[0].step}"))
        elif pair := next((pair for pair in early if may_write(pair[1])), None):
            found.append((place_of(*pair), f"the write to {old.path}"))
    return found
