"""What was added to a conversation, dropped from it or cut short, from one call to the next."""

from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal

from replay_runner.calls.providers.shape import Message
from replay_runner.verdict.words import shared_start
from replay_runner.views.conversation import INSTRUCTING, Turn, content_of

_SHARED_EDGE = 16


@dataclass(frozen=True, slots=True)
class Change:
    state: Literal["kept", "added", "dropped", "shortened", "changed"]
    message: Message
    place: int | None = None
    """In the call's messages; None for one that was dropped."""
    before: Message | None = None


def _is_version_of(new: Message, old: Message) -> bool:
    if new.role != old.role:
        return False
    ids = [
        {call.id for call in m.tool_calls} | {result.call_id for result in m.tool_results}
        for m in (new, old)
    ]
    if any(ids[0] | ids[1]):
        return ids[0] == ids[1]
    if new.role in INSTRUCTING:
        return True
    now, then = list(content_of(new)), list(content_of(old))
    shorter = min(len(now), len(then))
    shared = shared_start(now, then) + shared_start(now[::-1], then[::-1])
    return shorter > 0 and shared >= max(min(_SHARED_EDGE, shorter), 0.6 * shorter)


def _replaced(old: list[Message], new: list[tuple[int, Message]]) -> list[Change]:
    changes: list[Change] = []
    for before in old:
        match = next((n for n, (_, m) in enumerate(new) if _is_version_of(m, before)), None)
        if match is None:
            changes.append(Change("dropped", before))
            continue
        changes += [Change("added", message, place) for place, message in new[:match]]
        (place, message), new = new[match], new[match + 1 :]
        is_cut = len(content_of(message)) < 0.9 * len(content_of(before))
        changes.append(Change("shortened" if is_cut else "changed", message, place, before))
    return changes + [Change("added", message, place) for place, message in new]


def changes_since(earlier: Turn | None, turn: Turn) -> list[Change]:
    """Every message of `turn` in order, with the dropped ones where they used to stand."""
    old, new = earlier.prints if earlier else [], turn.prints
    if new[: len(old)] == old:
        codes = [("equal", 0, len(old), 0, len(old)), ("insert", 0, 0, len(old), len(new))]
    else:
        codes = list(SequenceMatcher(None, old, new).get_opcodes())
    changes: list[Change] = []
    for code, old_start, old_end, start, end in codes:
        now = list(enumerate(turn.messages[start:end], start))
        if code == "equal":
            changes += [Change("kept", message, place) for place, message in now]
        else:
            changes += _replaced(list(earlier.messages[old_start:old_end]) if earlier else [], now)
    return changes
