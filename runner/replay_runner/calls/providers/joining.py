"""Joins each tool call of a run to its result.

An id is not enough: some APIs give none, some servers reuse one, clients make up their own,
and every request repeats the results before it. So a result must also be new, and must come
from the conversation that made the call.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from replay_mocks.exchange import Exchange
from replay_runner.calls.providers.shape import Message, ModelCall, ToolCall, ToolResult


@dataclass(eq=False)
class ToolUse:
    call: ToolCall
    asked_in: Exchange
    result: ToolResult | None = None
    returned_in: Exchange | None = None
    """The exchange whose request carries the result; None for the provider's own tools."""


@dataclass(frozen=True)
class _Carried:
    """A result in a request."""

    result: ToolResult
    echo: ToolCall | None
    """The call as that request repeats it."""
    occurrence: int
    """Its place among equal results in the request, from 1."""


class _Turn:
    """One request, as a point in a conversation."""

    def __init__(self, exchange: Exchange, call: ModelCall) -> None:
        self.exchange = exchange
        # System prompts hold the time or change on a hand-off, within one conversation.
        dialogue = [m for m in call.messages if m.role not in ("system", "developer")]
        self.prefixes = [0]
        for message in dialogue:
            calls = tuple((made.name, repr(made.arguments)) for made in message.tool_calls)
            self.prefixes.append(
                hash((self.prefixes[-1], message.text, calls, message.tool_results))
            )
        self.opening = self.prefixes[min(1, len(dialogue))]
        self.counts: Counter[ToolResult] = Counter()
        self.carried = []
        for result, echo in _results_with_echoes(dialogue):
            self.counts[result] += 1
            self.carried.append(_Carried(result, echo, self.counts[result]))

    def already_had(self, carried: _Carried) -> bool:
        return carried.occurrence <= self.counts[carried.result]

    def continues(self, earlier: "_Turn") -> bool:
        length = len(earlier.prefixes)
        return self.prefixes[length - 1 : length] == earlier.prefixes[-1:]


def join(calls: Sequence[tuple[Exchange, ModelCall]]) -> list[ToolUse]:
    """Every tool call, in the order of `calls`, with its result if one came."""
    id_counts = Counter(made.id for _, call in calls for made in call.tool_calls if made.id)
    uses: list[ToolUse] = []
    waiting: dict[ToolUse, _Turn] = {}
    turns: dict[int, _Turn] = {}
    openings: set[int] = set()

    def may_answer(turn: _Turn, carried: _Carried, use: ToolUse) -> bool:
        asked = waiting[use]
        issued = id_counts[carried.result.call_id]
        if issued == 1:
            return use.call.id == carried.result.call_id
        # An id that no model issued is the client's own, and the repeated call must tell.
        call = use.call if issued else use.call.model_copy(update={"id": ""})
        if not _is_result_of(call, carried.result, carried.echo):
            return False
        # A new opening is a history that was trimmed, so it may belong to any conversation.
        is_same_conversation = turn.opening == asked.opening or turn.opening not in openings
        came_later = turn.exchange.at >= (asked.exchange.response or asked.exchange).at
        return is_same_conversation and came_later and not asked.already_had(carried)

    for exchange, call in calls:
        turn = _Turn(exchange, call)
        parent = next((turns[key] for key in reversed(turn.prefixes[:-1]) if key in turns), None)
        for carried in reversed(turn.carried):
            if parent and parent.already_had(carried):
                continue
            candidates = [use for use in reversed(waiting) if may_answer(turn, carried, use)]
            if candidates:
                use = max(candidates, key=lambda use: turn.continues(waiting[use]))
                use.result, use.returned_in = carried.result, exchange
                del waiting[use]
        turns[turn.prefixes[-1]] = turn
        openings.add(turn.opening)

        for made in call.tool_calls:
            uses.append(ToolUse(made, exchange))
            waiting[uses[-1]] = turn
        for result in call.hosted_results:
            for use, asked in waiting.items():
                is_traceable = asked is turn or result.call_id
                if use.call.hosted and is_traceable and _is_result_of(use.call, result):
                    use.result = result
                    del waiting[use]
                    break
    return uses


def _is_result_of(call: ToolCall, result: ToolResult, echo: ToolCall | None = None) -> bool:
    if call.id and result.call_id:
        return call.id == result.call_id
    if echo:
        return call.name == echo.name and (call.arguments or {}) == (echo.arguments or {})
    return call.name == result.name


def _results_with_echoes(messages: list[Message]) -> Iterator[tuple[ToolResult, ToolCall | None]]:
    unanswered: list[ToolCall] = []
    previous_role = ""
    for message in messages:
        if message.tool_calls and previous_role != "assistant":
            unanswered = []
        previous_role = message.role
        unanswered += message.tool_calls
        for result in message.tool_results:
            is_anonymous = not (result.call_id or result.name)
            echo = next((c for c in unanswered if is_anonymous or _is_result_of(c, result)), None)
            if echo:
                unanswered.remove(echo)
            yield result, echo
