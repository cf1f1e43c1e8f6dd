"""A trace with some things left out, and the baseline that its replay makes."""

import dataclasses
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from replay_mocks.exchange import Body
from replay_runner.trace.events import Event, Exit, FileChange, Http, Run
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store
from replay_runner.trace.writer import TraceWriter
from replay_runner.workflows.narrowing import pieces
from replay_runner.workflows.narrowing.pieces import Piece


@dataclass(frozen=True)
class Cuts:
    files: frozenset[str] = frozenset()
    variables: frozenset[str] = frozenset()
    pieces: frozenset[Piece] = frozenset()

    def plus(self, field: str, more: Collection[object]) -> "Cuts":
        return dataclasses.replace(self, **{field: getattr(self, field) | frozenset(more)})


def _finish(writer: TraceWriter, run: Run, like: Trace, events: Iterable[Event]) -> Trace:
    for entry in (run, *like.facts(), *events):
        writer.append(entry)
    writer.close()
    return Trace(writer.folder)


def _write(
    store: Store, like: Trace, events: Iterable[Event], name: str | None = None, **changes: object
) -> Trace:
    """Writes a trace with the files of `like`, these events, and these changes to its run."""
    writer = store.create(name)
    writer.objects.share(like.objects, like.snapshot)
    return _finish(writer, like.run.model_copy(update=changes), like, events)


def renamed(store: Store, trace: Trace, name: str | None) -> Trace:
    return _write(store, trace, trace.events, name) if name else trace


def as_baseline(
    store: Store, replayed: Trace, played: Trace, parent: str, changed: Collection[int] = ()
) -> Trace:
    """Writes a replay of `played` as a baseline. `changed` are the steps whose requests differed.

    Each `answered_from` is carried through, so that it always names a step of `parent`.
    """
    sources = {exchange.step: exchange for exchange in played.of_type(Http)}

    def linked(event: Event) -> Event:
        if not (isinstance(event, Http) and (source := sources.get(event.answered_from))):
            return event
        origin = source.step if played.id == parent else source.answered_from
        borrowed = source.borrowed or event.step in changed
        return event.model_copy(update={"answered_from": origin, "borrowed": borrowed})

    events = map(linked, replayed.events)
    return _write(store, replayed, events, role="minimized", parent=parent, created=time.time())


def ending_at(store: Store, base: Trace, original_step: int) -> Trace | None:
    """Writes a trace without the exchanges that began after that step ended. None if there are none."""
    exchanges = base.of_type(Http)
    needed = [e for e in exchanges if 0 < e.answered_from <= original_step]
    last = max(needed, key=lambda exchange: exchange.answered_from, default=None)
    step, end = (max(e.step for e in needed), last.finished_at) if last else (0, 0)
    later = [e for e in exchanges if e.step > step and e.at >= end and e.answered_from]
    if not later:
        return None
    first = later[0]

    def stays(event: Event) -> bool:
        if isinstance(event, FileChange) and event.written_by:
            return event.after_step < first.step
        return event.step < first.step

    stop = Exit(step=base.events[-1].step, at=first.at, status=137, stopped_by="end")
    return _write(store, base, [*filter(stays, base.events), stop])


class Drafts:
    def __init__(self, store: Store, base: Trace) -> None:
        self._store, self.base = store, base
        self.contents = sorted(base.files(), key=lambda content: content[0].path)
        found = ((exchange, pieces.result_of(exchange)) for exchange in base.of_type(Http))
        self.results = {e.step: result for e, result in found if result and e.answered_from}

    def _events(self, cuts: Cuts) -> Iterator[Event]:
        for event in self.base.events:
            if cuts.pieces and isinstance(event, Http) and event.step in self.results:
                assert event.response
                whole = self.results[event.step][0]
                if (text := whole.without(cuts.pieces)) != whole.text:
                    body, delay = Body(text.encode()), sum(gap for _, gap in event.response.chunks)
                    shorter = {"body": body, "chunks": ((body.size, delay),) if text else ()}
                    response = event.response.model_copy(update=shorter)
                    event = event.model_copy(update={"response": response})
            yield event

    def write(self, cuts: Cuts) -> Trace:
        """Writes a trace with these cuts. Files are packed anew, so that no byte of a cut file stays."""
        run, writer = self.base.run, self._store.create()
        manifest = writer.objects.save(c for c in self.contents if c[0].path not in cuts.files)
        variables = {k: v for k, v in run.environment.items() if k not in cuts.variables}
        run = run.model_copy(update={"snapshot": Body(manifest), "environment": variables})
        return _finish(writer, run, self.base, self._events(cuts))
