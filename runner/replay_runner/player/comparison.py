"""Two runs side by side: the verdict's report, with their steps aligned."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator

from replay_runner.player.episode import Episode
from replay_runner.trace.events import Command, Connection, Event, FileChange, Http, Stream
from replay_runner.trace.git import RefChange
from replay_runner.trace.reader import Trace
from replay_runner.verdict import words
from replay_runner.verdict.compare import compare
from replay_runner.verdict.report import Report
from replay_runner.views import Document

type Pair = tuple[int | None, int | None]


def _subject(event: Event) -> object:
    if isinstance(event, Http):
        return event.request.method, event.request.url
    if isinstance(event, FileChange):
        return event.kind, event.path
    if isinstance(event, Command):
        return event.kind, event.arguments[:1]
    if isinstance(event, RefChange):
        return event.kind, event.git_folder, event.ref
    return event.kind, event.address if isinstance(event, Connection) else ""


def _content(event: Event) -> object:
    if isinstance(event, Http):
        return _subject(event), event.request.body.digest
    if isinstance(event, Command):
        return event.kind, event.arguments, event.folder
    return _subject(event), event.body.digest if isinstance(event, Stream | FileChange) else b""


def _stated_pairs(recorded: Trace, replayed: Trace, report: Report) -> Iterator[Pair]:
    """What the replay and the verdict say. None on one side: that step has no partner."""
    for divergence in report.divergences:
        if divergence.kind == "missing" and divergence.replay_step is None:
            yield divergence.step, None
        elif divergence.kind in ("extra", "blocked"):
            yield None, divergence.replay_step
        elif divergence.kind == "changed":
            places = (divergence, *divergence.echoes)
            yield from ((place.step, place.replay_step) for place in places if place.replay_step)
    if replayed.run.parent == recorded.id:
        yield from ((e.answered_from, e.step) for e in replayed.of_type(Http) if e.answered_from)


def _aligned(recorded: Trace, replayed: Trace, report: Report) -> list[Pair]:
    left = {event.step: event for event in recorded.events}
    right = {event.step: event for event in replayed.events}
    partners: dict[int, int] = {}
    for old, new in _stated_pairs(recorded, replayed, report):
        if old is None or new is None:
            left.pop(old or 0, None)
            right.pop(new or 0, None)
        elif old in left and new in right and left[old].kind == right[new].kind:
            partners[left.pop(old).step] = right.pop(new).step
    keys: tuple[Callable[[Event], object], ...] = _content, _subject
    for key in keys:
        waiting: dict[object, deque[int]] = defaultdict(deque)
        for step, event in right.items():
            waiting[key(event)].append(step)
        for step, event in list(left.items()):
            if queue := waiting.get(key(event)):
                partners[left.pop(step).step] = right.pop(queue.popleft()).step
    # A step of the replay alone stands after the partner of the step before it.
    back, anchor = {new: old for old, new in partners.items()}, 0
    extras: dict[int, list[Pair]] = defaultdict(list)
    for event in replayed.events:
        anchor = back.get(event.step, anchor)
        if event.step not in back:
            extras[anchor].append((None, event.step))
    pairs = extras[0]
    for event in recorded.events:
        pairs += [(event.step, partners.get(event.step)), *extras.get(event.step, ())]
    return pairs


def comparison(recorded: Trace, replayed: Trace) -> Document:
    for trace in (recorded, replayed):
        trace.verify()
    report = compare(recorded, replayed)
    first, second = Episode(recorded), Episode(replayed)
    run, is_child = replayed.run, replayed.run.parent == recorded.id
    return {
        "report": report.model_dump(),
        "relation": run.model_dump(include={"role", "variation"}) if is_child else None,
        "diffs": [
            words.segments(words.as_text(found.recorded), words.as_text(found.replayed))
            for found in report.divergences
        ],
        "rows": [
            {"recorded": old and first.row(old), "replayed": new and second.row(new)}
            for old, new in _aligned(recorded, replayed, report)
        ],
    }
