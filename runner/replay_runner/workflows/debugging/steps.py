"""The steps at which a replay can be stopped."""

from collections.abc import Callable

from replay_mocks.protocols import server_launched_by
from replay_mocks.protocols.wire import is_setup
from replay_runner.base.errors import InputError
from replay_runner.trace.events import Command, Connection, Event, Exit, FileChange, Http, Stream
from replay_runner.trace.git import RefChange
from replay_runner.trace.reader import Trace
from replay_runner.views import documents, text
from replay_runner.views.trace import summary_of

_FAILED_AT_ONCE = ("refused", "unreachable", "name not found", "lookup failed")
_LISTED_EACH_WAY = 8


def _is_made_by_the_agent(event: Event) -> bool:
    match event:
        case Http():
            return not (event.inbound or is_setup(event) or server_launched_by(event))
        case Stream():
            return event.kind != "stdin"
        case Connection():
            return event.outcome in _FAILED_AT_ONCE
    return isinstance(event, Command)


def suits_a_debugger(event: Event) -> bool:
    if isinstance(event, FileChange):
        return bool(event.where)
    return bool(event.exception) if isinstance(event, Exit) else _is_made_by_the_agent(event)


def is_on_the_way_back(event: Event) -> bool:
    """A file's step is numbered as the run ends, and output with no line may be a terminal's echo."""
    is_unplaced = isinstance(event, FileChange) or (isinstance(event, Stream) and not event.where)
    return suits_a_debugger(event) and not is_unplaced


def suits_a_shell(event: Event) -> bool:
    return isinstance(event, FileChange | RefChange | Exit) or _is_made_by_the_agent(event)


def find(recording: Trace, step: int, suits: Callable[[Event], bool]) -> Event:
    """Returns the event of a step. Raises InputError, naming the nearest steps that would do."""
    event = next((event for event in recording.events if event.step == step), None)
    if event and suits(event):
        return event
    usable = [event.step for event in recording.events if suits(event)]
    nearest = [n for n in usable if n < step][-1:] + [n for n in usable if n > step][:1]
    problem = (
        f"a replay cannot stop at {in_words(recording, step)}"
        if event
        else f"{recording.id} has no step {step}"
    )
    remedy = f"Try step {' or '.join(map(str, nearest))}" if nearest else "Leave out --at"
    raise InputError(f"{problem}. {remedy}; `replay show {recording.id} --all` lists the steps.")


def in_words(recording: Trace, step: int) -> str:
    event = documents.trace_document(recording, step)["events"][0]
    return f"step {step} ({event['kind']}): {summary_of(event)}"


def listing(recording: Trace, step: int) -> str:
    """Returns a table of the steps around this one at which a debugger can stop."""
    usable = {event.step for event in recording.events if suits_a_debugger(event)}
    events = [e for e in documents.trace_document(recording)["events"] if e["step"] in usable]
    place = sum(event["step"] < step for event in events)
    rows = [
        (
            "->" if event["step"] == step else "  ",
            str(event["step"]),
            text.one_line(summary_of(event), 70),
            text.one_line(event.get("where", "")),
        )
        for event in events[max(0, place - _LISTED_EACH_WAY) : place + _LISTED_EACH_WAY + 1]
    ]
    return "\n".join(text.table(rows))
