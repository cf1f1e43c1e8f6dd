"""What counts as the same failure. Each kind can tell whether another run has it."""

import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from replay_runner.base.errors import InputError
from replay_runner.trace.events import Command, Connection, Event, Exit, FileChange, Http, Stream
from replay_runner.trace.git import RefChange
from replay_runner.trace.outcome import outcome
from replay_runner.trace.reader import Trace
from replay_runner.trace.streams import Signal
from replay_runner.verdict import words
from replay_runner.verdict.findings import subject
from replay_runner.verdict.report import Divergence
from replay_runner.views import tools
from replay_runner.views.conversation import Conversations
from replay_runner.views.file_edits import FileEdits
from replay_runner.views.flags import Flag, Watcher
from replay_runner.workflows.narrowing.attempts import Replays
from replay_runner.workflows.narrowing.reports import Kept

_PYTHON_FRAME = re.compile(r'File "(.*)", line (\d+)')
_NODE_FRAME = re.compile(r"^ +at (?:.*\()?(.*?):(\d+):\d+\)?", re.MULTILINE)
_STEP = re.compile(r"at step \d+")
_NUMBER = re.compile(r"\w*\d\w*")
_GRAVITY = {"duplicated_write": 0, "tool_error": 2}


@dataclass(frozen=True)
class Failure:
    kept: Kept
    last_step: int | None
    """The step of the original after which nothing is needed."""
    is_in: Callable[[Trace], bool]
    """Takes a trace whose `answered_from` are steps of the original."""
    has_place: bool = True
    """False for a crash that another cause could not be told from, as behind a catch-all."""


def without_numbers(text: str) -> str:
    return _NUMBER.sub("#", text)


def _last_words(trace: Trace) -> tuple[tuple[tuple[str, str], ...], str]:
    """The frames of the exception that ended the run, and its message; or else the last line."""
    text = os.fsdecode(trace.stream_bytes("stderr"))
    name = trace.exit.exception if trace.exit else ""
    if not name:
        said = text.strip() or os.fsdecode(trace.stream_bytes("stdout")).strip()
        return (), said.rpartition("\n")[2]
    if "Traceback " in text:
        text = text.rpartition("Traceback ")[2]
        frames = _PYTHON_FRAME.findall(text)
    else:
        frames = _NODE_FRAME.findall(text)[::-1]
    message = re.search(rf"^[ |\[]*({re.escape(name)}\b.*)", text, re.MULTILINE)
    # How the interpreter got to the agent's code differs in a forked process.
    own = [frame for frame in frames[:-1] if f"{trace.run.workspace}/" in frame[0]]
    return (*own, *frames[-1:]), message[1] if message else ""


def _ending(trace: Trace) -> str:
    hung = trace.exit and trace.exit.stopped_by in ("time", "deadlock")
    return "hung" if hung else outcome(trace.exit)


def _crash(recording: Trace, first: Trace) -> Failure | None:
    ended = first.exit
    if not (ended and ended.status) or ended.stopped_by in ("replay", "end"):
        return None
    frames, message = _last_words(first)
    is_steady = not recording.exit or _last_words(recording)[1] == message
    steadied = str if is_steady else without_numbers

    def signature(trace: Trace) -> object:
        found, said = _last_words(trace)
        return _ending(trace), found, steadied(said)

    place = f" at {os.path.basename(frames[-1][0])}:{frames[-1][1]}" if frames else ""
    said = message.removeprefix(ended.exception).lstrip(": ")
    description = outcome(ended) + place + (f": {said}" if said else "")
    step = (recording.exit or ended).step
    kept, wanted = Kept(kind="crash", step=step, description=description), signature(first)
    return Failure(kept, None, lambda trace: signature(trace) == wanted, has_place=bool(frames))


def _flags(trace: Trace) -> Iterator[Flag]:
    """Yields a trace's flags, with the steps of the original."""
    exchanges = trace.of_type(Http)
    origins = {exchange.step: exchange.answered_from for exchange in exchanges}
    edits = FileEdits(trace.of_type(Command), trace.of_type(FileChange))
    watcher, notes = Watcher(Conversations(exchanges), trace.run, edits), tools.Annotations(trace)
    for exchange in exchanges:
        for flag in watcher.flags_at(exchange, notes.of(exchange)):
            earlier = origins.get(flag.earlier_step or 0)
            message = _STEP.sub(f"at step {earlier}", flag.message) if earlier else flag.message
            yield Flag(origins[flag.step], flag.kind, message, earlier)


def _steady(flag: Flag) -> Flag:
    """Returns a flag without numbers, since its message may quote an id that is new in each run."""
    return replace(flag, message=without_numbers(flag.message))


def _flagged(first: Trace, step: int | None) -> Failure | None:
    found = (flag for flag in _flags(first) if flag.step and step in (None, flag.step))
    if not (flag := min(found, key=lambda flag: _GRAVITY.get(flag.kind, 1), default=None)):
        return None
    kept = Kept(kind=flag.kind, step=flag.step, description=flag.message)
    return Failure(kept, flag.step, lambda trace: _steady(flag) in map(_steady, _flags(trace)))


def _meaning(change: RefChange) -> object:
    """Returns what a ref change means, without the ids of commits, which depend on the time."""
    trees = change.paths, *(commit.paths for commit in change.commits)
    contents = [[(each.path, each.mode, each.id) for each in paths] for paths in trees]
    messages = [commit.message for commit in change.commits]
    return change.git_folder, change.ref, change.change, messages, contents, change.body


def _has_event(trace: Trace, event: Event) -> bool:
    if isinstance(event, Http):
        return any(exchange.answered_from == event.step for exchange in trace.of_type(Http))
    if isinstance(event, Stream):
        return event.body.read() in trace.stream_bytes(event.kind)
    if isinstance(event, FileChange):
        states = ((c.path, c.change, c.body) for c in trace.of_type(FileChange))
        return (event.path, event.change, event.body) in states
    if isinstance(event, Connection):
        attempts = ((c.address, c.outcome) for c in trace.of_type(Connection))
        return (event.address, event.outcome) in attempts
    if isinstance(event, Command):
        runs = ((c.arguments, c.folder, c.status) for c in trace.of_type(Command))
        return (event.arguments, event.folder, event.status) in runs
    if isinstance(event, RefChange):
        return _meaning(event) in map(_meaning, trace.of_type(RefChange))
    if isinstance(event, Signal):
        return any(signal.number == event.number for signal in trace.of_type(Signal))
    return outcome(trace.exit) == outcome(event)


def event_at(recording: Trace, step: int) -> Event:
    if event := next((event for event in recording.events if event.step == step), None):
        return event
    raise InputError(f"{recording.id} has no step {step}. `replay show {recording.id}` lists them.")


def _named(recording: Trace, first: Trace, step: int) -> Failure:
    event = event_at(recording, step)
    if failure := _crash(recording, first) if isinstance(event, Exit) else _flagged(first, step):
        return failure
    if not _has_event(first, event):
        raise InputError(
            f"step {step} of {recording.id} does not occur in just that form in a replay, so it "
            "cannot be kept. Name a request of the agent's own."
        )
    description = subject(event) if isinstance(event, Http) else event.kind
    kept = Kept(kind="step", step=step, description=description)
    return Failure(kept, step, lambda trace: _has_event(trace, event))


def in_the_run(recording: Trace, first: Trace, step: int | None) -> Failure | None:
    """Returns the failure at `step`, or else a crash or a flag. `first` reproduced the recording."""
    if step is not None:
        return _named(recording, first, step)
    return _crash(recording, first) or _flagged(first, None)


def _essence(divergence: Divergence) -> object:
    """Returns what must stay of a divergence: the change itself, and not the words around it."""
    old, new = divergence.recorded, divergence.replayed_without_noise or divergence.replayed
    is_edit = divergence.kind == "changed" and isinstance(old, str) and isinstance(new, str)
    values = words.edits(old, new) if is_edit else json.dumps([old, new])
    return divergence.kind, divergence.cause, divergence.subject, divergence.path, values


def of_current_code(recording: Trace, first: Trace, replays: Replays) -> Failure | None:
    """The first divergence of the working tree, at the same step, with the same change."""

    def signature(trace: Trace) -> tuple[int, object, Divergence | None]:
        replayed, report = replays.compared(trace, "current")
        if not report.divergences:
            return 0, None, None
        found = report.divergences[0]
        origins = {exchange.step: exchange.answered_from for exchange in trace.of_type(Http)}
        crash = _last_words(replayed) if found.path == "exit" else None
        step = origins.get(found.step, 0) if found.kind != "extra" else 0
        before = (origin for at, origin in origins.items() if at < found.step)
        return step or -max(before, default=0), (_essence(found), crash), found

    place, essence, found = signature(first)
    if not found:
        return None
    # With no step of its own, it needs the exchange that was due in its place.
    later = (e.answered_from for e in first.of_type(Http) if e.answered_from > -place)
    step = place if place > 0 else min(later, default=recording.events[-1].step)
    what = found.replayed if found.path == "exit" else found.subject or found.path
    kept = Kept(kind="divergence", step=step, description=f"{found.cause}: {what}")
    return Failure(kept, step, lambda trace: signature(trace)[:2] == (place, essence))
