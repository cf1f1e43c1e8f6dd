"""The conversation of a WebSocket session, whose model calls share one step."""

from replay_runner.calls.providers.decode import answer_id
from replay_runner.calls.providers.shape import Message
from replay_runner.calls.tool_runs import model_calls
from replay_runner.trace.events import Http
from replay_runner.views.conversation import Turn


def last_turn(session: Http) -> Turn | None:
    """Returns a session's last model call, with what the provider kept from the calls before it."""
    turns = [Turn(*pair) for pair in model_calls([session])]
    if not turns:
        return None
    by_id = {answer_id(turn.exchange): turn for turn in turns[:-1]}
    parts, link = list[list[Message]](), turns[-1].stored_after
    while link and (earlier := by_id.pop(link, None)):
        parts.append([*(m for m in earlier.messages if m.path != "instructions"), earlier.answer])
        link = earlier.stored_after
    stored = [message for part in reversed(parts) for message in part]
    return Turn(turns[-1].exchange, turns[-1].call, stored)
