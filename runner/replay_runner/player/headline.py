"""What a run was asked and how it ended, for its own page and for the list of runs."""

import re

from replay_mocks.protocols import protocol_of
from replay_mocks.protocols.wire import is_setup
from replay_runner.calls.tool_runs import model_calls
from replay_runner.trace.events import Http
from replay_runner.trace.index import Summary
from replay_runner.trace.reader import Trace
from replay_runner.views.conversation import Conversations, Turn
from replay_runner.views.text import brief

KINDS = ("recording", "replay", "fork", "accepted", "minimized")
OUTCOMES = ("ok", "failed", "incomplete", "unknown", "unreadable")
_LONGEST_TASK = 160
_TAGGED = re.compile(r"\s*<([\w-]+)>.*?</\1>", re.DOTALL)


def outcome_of(complete: bool, exit_status: int | None, has_failed: bool) -> str:
    """Returns a run's outcome in a word. `has_failed` comes from a source that saw no exit."""
    if has_failed and exit_status is None:
        return "failed"
    if not complete:
        return "incomplete"
    return "unknown" if exit_status is None else "failed" if exit_status else "ok"


def summary_outcome(summary: Summary) -> str:
    if summary.problem:
        return "unreadable"
    return outcome_of(summary.complete, summary.exit_status, "failed" in summary.tags)


def was_cut_short(trace: Trace) -> bool:
    """Whether we stopped the agent at a minimized trace's end, so that its status says nothing."""
    return bool(trace.exit and trace.exit.stopped_by == "end")


def kind_of(summary: Summary) -> str:
    """Returns a trace's role, or "fork" for a replay that is a fork."""
    return "fork" if summary.role == "replay" and summary.fork_at else summary.role


def question_in(turn: Turn) -> str:
    """Returns the start of the last user message, past the tagged notes that agents put before it."""
    text = next((m.text for m in reversed(turn.messages) if m.role == "user" and m.text), "")
    start = 0
    while note := _TAGGED.match(text, start):
        start = note.end()
    return brief(text[start:].strip() or text, _LONGEST_TASK)


def task_of(exchanges: list[Http], conversations: Conversations) -> str:
    """What the user asked, or else the first request, so that a run can be told from the next."""
    of_sessions = (Turn(*made) for e in exchanges if e.messages for made in model_calls([e]))
    first = next(conversations.after(0), None) or next(of_sessions, None)
    if first and (question := question_in(first)):
        return question
    asked = next((exchange for exchange in exchanges if not is_setup(exchange)), None)
    return brief(protocol_of(asked).subject(asked), _LONGEST_TASK) if asked else ""
