"""Sorts a run's model calls into conversations, and finds the tool call that started each subagent.

A trace does not record that link. A conversation is a subagent's if it opens with text from another
one's tool call, or if its last answer comes back as that call's result.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

from replay_mocks.exchange import Exchange
from replay_runner.calls import cost
from replay_runner.calls.providers.shape import ModelCall, ToolCall
from replay_runner.calls.tool_runs import ModelCalls
from replay_runner.player.headline import question_in
from replay_runner.views import Document
from replay_runner.views.conversation import Turn
from replay_runner.views.text import brief

_CALLS_REMEMBERED = 64
_TELLING_LENGTH = 16
_LONGEST = 200


@dataclass(eq=False)
class _Conversation:
    task: str
    steps: list[int] = field(default_factory=list)
    models: dict[str, None] = field(default_factory=dict)
    costs: list[cost.Cost] = field(default_factory=list)
    answer: str = ""
    started_by: "_Asked | None" = None


class _Asked(NamedTuple):
    by: _Conversation
    step: int
    call: ToolCall

    @property
    def is_open(self) -> bool:
        return self.by.steps[-1] == self.step


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str) and len(value := value.strip()) >= _TELLING_LENGTH:
        yield value


class Agents:
    """It must be given a run's model calls in order."""

    def __init__(self) -> None:
        self._all: list[_Conversation] = []
        self._of_step: dict[int, _Conversation] = {}
        self._asked: deque[_Asked] = deque(maxlen=_CALLS_REMEMBERED)
        self._unpriced: deque[Sequence[tuple[Exchange, ModelCall]]] = deque()

    def add(self, turn: Turn, earlier: Turn | None, answer: ModelCall) -> None:
        """`earlier` is the call that this one goes on from, and `answer` this one without its prompt."""
        if earlier:
            conversation = self._of_step[earlier.step]
            if self._all[-1] is not conversation:
                self._adopt_by_results(conversation, turn)
        else:
            self._all.append(conversation := self._opened_by(turn))
        self._of_step[turn.step] = conversation
        conversation.steps.append(turn.step)
        conversation.models[turn.call.model] = None
        conversation.answer = turn.call.text.strip()
        self._unpriced.append([(turn.exchange, answer)])
        self._asked += [_Asked(conversation, turn.step, call) for call in turn.call.tool_calls]

    def add_session(self, calls: ModelCalls) -> None:
        """Counts the calls of a WebSocket session, which share a step, as one conversation."""
        step = calls[0][0].step
        self._all.append(conversation := self._opened_by(Turn(*calls[0])))
        self._of_step[step] = conversation
        conversation.steps.append(step)
        conversation.models = dict.fromkeys(call.model for _, call in calls)
        conversation.answer = calls[-1][1].text.strip()
        self._unpriced.append(calls)

    def _opened_by(self, turn: Turn) -> _Conversation:
        said = [m.text.strip() for m in turn.messages if m.role == "user" and m.text]
        # A subagent in the background may begin after its call has been answered.
        quoted = [
            (text, asked)
            for asked in reversed(self._asked)
            for text in _texts(asked.call.arguments)
            if any(text in each if asked.is_open else each.endswith(text) for each in said)
        ]
        if not quoted:
            return _Conversation(question_in(turn))
        text, asked = max(quoted, key=lambda pair: len(pair[0]))
        return _Conversation(brief(text, _LONGEST), started_by=asked)

    def _adopt_by_results(self, parent: _Conversation, turn: Turn) -> None:
        children = [
            other
            for other in self._all[-_CALLS_REMEMBERED:]
            if other.steps[0] > parent.steps[-1] and other.answer and not other.started_by
        ]
        calls = [asked for asked in self._asked if asked.by is parent and asked.is_open]
        if not (children and calls):
            return
        results = [result for message in turn.messages for result in message.tool_results]
        for result in results[-len(calls) :]:
            asked = next((each for each in calls if each.call.id == result.call_id), calls[0])
            for child in children:
                is_telling = len(child.answer) >= _TELLING_LENGTH
                text = result.content.strip()
                if child.answer in text if is_telling else child.answer == text:
                    child.started_by = child.started_by or asked

    def price(self) -> Iterator[None]:
        """Prices the calls a step at a time. This is a pass of its own, so that flags need not wait."""
        while self._unpriced:
            calls = self._unpriced.popleft()
            spent = reduce(cost.Cost.plus, (cost.of_call(*each) for each in calls))
            self._of_step[calls[0][0].step].costs.append(spent)
            yield

    def usage(self) -> Document:
        return cost.total(each for talk in self._all for each in talk.costs).model_dump()

    def documents(self) -> list[Document]:
        """The conversations in the order of their first calls. Each is known by that call's step."""
        return [
            {
                "step": each.steps[0],
                "steps": each.steps,
                "parent": asked.by.steps[0] if (asked := each.started_by) else None,
                "started_by": asked and {"step": asked.step, "name": asked.call.name},
                "task": each.task,
                "answer": brief(each.answer, _LONGEST),
                "models": list(filter(None, each.models)),
                "usage": cost.total(each.costs).model_dump(),
                "dollars": [None if spent.guessed else spent.dollars for spent in each.costs],
            }
            for each in self._all
        ]
