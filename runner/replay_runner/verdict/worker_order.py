"""Finds the files of worker threads and asyncio tasks that have changed places with requests.

Those race by design, so another order counts only on one of two proofs. Either one thread or task
made both the request and the write, in both runs. Or, in the run that has the write last, its
thread could not run until the request's sender let it, after the request.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from replay_mocks.exchange import Exchange
from replay_mocks.protocols import server_launched_by
from replay_runner.trace.events import FileChange, Http, Writer
from replay_runner.trace.reader import Trace
from replay_runner.verdict.concurrency import answered_at, unanswered_together
from replay_runner.verdict.file_order import Early, Pair
from replay_runner.verdict.findings import place_of
from replay_runner.verdict.report import Place

_MOST_TRIED = 64


def _senders(trace: Trace) -> dict[int, str]:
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


class _Run:
    """One of the two runs. `side` is its place in each pair."""

    def __init__(self, trace: Trace, pairs: Sequence[Pair], side: int) -> None:
        self.side, self.senders = side, _senders(trace)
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

    def sent_by(self, sender: str, last_step: int) -> list[Pair]:
        """Returns the last requests of one sender up to a step, the latest first."""
        pairs = self._sent.get(sender, [])
        count = bisect_right(pairs, last_step, key=lambda pair: pair[self.side].step)
        return pairs[max(count - _MOST_TRIED, 0) : count][::-1]


def _is_before(change: FileChange, request: Exchange) -> bool:
    if change.writer:
        return change.writer.after_step < request.step
    return change.written_at < request.at


def _moved(run: _Run, other: _Run, changes: tuple[FileChange, FileChange]) -> Iterator[Pair]:
    """Yields the requests that a write had to follow in one run, and came before in the other."""
    writer, others = (each.writer_of(changes[each.side]) for each in (run, other))
    followed = [pair for release in writer.released_by for pair in run.sent_by(*release)]
    if writer.is_only and others.is_only:
        own = run.sent_by(writer.name, writer.after_step)
        followed += [p for p in own if other.senders.get(p[other.side].step) == others.name]
    return (pair for pair in followed if _is_before(changes[other.side], pair[other.side]))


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
        if pair := next(_moved(recorded, replayed, (old, new)), None):
            place = Place(step=old.step, replay_step=new.step, subject=old.path)
            found.append((place, f"the answer at step {pair[0].step}"))
        elif pair := next(
            (p for p in _moved(replayed, recorded, (old, new)) if may_write(p[1])), None
        ):
            found.append((place_of(*pair), f"the write to {old.path}"))
    return found
