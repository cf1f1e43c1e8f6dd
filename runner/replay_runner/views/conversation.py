"""Finds the conversations in a run: which earlier model call each one continues.

A link depends only on the calls nearby, so any step can be looked at without reading the rest.
"""

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from operator import is_

from replay_runner.calls.providers.decode import decode, has_model_path
from replay_runner.calls.providers.memory import Memory
from replay_runner.calls.providers.parts import LINKS
from replay_runner.calls.providers.shape import Message, ModelCall
from replay_runner.calls.providers.stored import finished
from replay_runner.trace.events import Http

INSTRUCTING = ("system", "developer")
_NOT_STORED = ("instructions", "system_instruction")
_REACH = 48
"""How many calls of other conversations may lie between two calls of one."""
_REACH_OF_AN_OPENING = 8
_MOST_BYTES_KEPT = 24 << 20
_TELLING_LENGTH = 40


def content_of(message: Message) -> str:
    if not message.tool_results:
        return message.text
    return message.text + "".join(result.content for result in message.tool_results)


def fingerprint(message: Message) -> int:
    calls = [(call.id, call.name, repr(call.arguments)) for call in message.tool_calls]
    results = [(result.call_id, result.content) for result in message.tool_results]
    return hash((message.role, message.text, *calls, *results, len(message.attachments)))


class Turn:
    """One model call, with all the messages that the model saw."""

    def __init__(self, exchange: Http, call: ModelCall, stored: Sequence[Message] = ()) -> None:
        self.exchange, self.call, self.step = exchange, call, exchange.step
        own = call.messages
        lead = 1 if own and own[0].path in _NOT_STORED else 0
        self.messages = (*own[:lead], *stored, *own[lead:])
        self.stored = range(lead, lead + len(stored))
        """The places of those that the provider kept from earlier calls."""

    @property
    def stored_after(self) -> str:
        """The id of the answer that this call asks the provider to go on from."""
        found = next(filter(None, map(self.call.parameters.get, LINKS)), None)
        return found if isinstance(found, str) else ""

    @property
    def has_unseen_history(self) -> bool:
        names = (*LINKS, "conversation", "cachedContent")
        return not self.stored and any(map(self.call.parameters.get, names))

    @property
    def answer(self) -> Message:
        return Message(role="assistant", text=self.call.text, tool_calls=self.call.tool_calls)

    @cached_property
    def prints(self) -> list[int]:
        return list(map(fingerprint, self.messages))

    def borrow_prints(self, other: "Turn") -> None:
        """Reuses another turn's prints for the message objects that both share, since hashing is slow."""
        count = len(other.messages)
        if count <= len(self.messages) and all(map(is_, self.messages, other.messages)):
            self.prints, self.dialogue = other.prints.copy(), other.dialogue.copy()
            self.instructions = other.instructions.copy()
            for message in self.messages[count:]:
                self.prints.append(mark := fingerprint(message))
                if message.role in INSTRUCTING:
                    self.instructions.append(message.text)
                else:
                    self.dialogue.append(mark)
            return
        known = dict(zip(map(id, other.messages), other.prints, strict=True))
        self.prints = [known.get(id(message)) or fingerprint(message) for message in self.messages]

    @cached_property
    def dialogue(self) -> list[int]:
        """The messages' prints, less system prompts, which hold the time or change on a hand-off."""
        pairs = zip(self.prints, self.messages, strict=True)
        return [mark for mark, message in pairs if message.role not in INSTRUCTING]

    @cached_property
    def instructions(self) -> list[str]:
        return [message.text for message in self.messages if message.role in INSTRUCTING]

    def extends(self, earlier: "Turn") -> bool:
        known = earlier.dialogue
        return bool(known) and self.dialogue[: len(known)] == known

    def repeats_answer_of(self, earlier: "Turn") -> bool:
        said = earlier.call.text.strip()
        asked = [(call.name, call.arguments) for call in earlier.call.tool_calls]
        return any(
            any((call.name, call.arguments) in asked for call in message.tool_calls)
            or (said and not asked and message.text.strip() == said)
            for message in reversed(self.messages)
            if message.role == "assistant"
        )

    def surely_continues(self, earlier: "Turn") -> bool:
        """Whether this call goes on from that very answer, with all the history or a sliding window."""
        if self.extends(earlier):
            return self.repeats_answer_of(earlier)
        latest = next((m for m in reversed(self.messages) if m.role == "assistant"), None)
        asked = earlier.call.tool_calls
        return bool(latest and asked and asked[0].id and latest.tool_calls == asked)

    def kinship(self, earlier: "Turn") -> int:
        """How much speaks for this call continuing that one; 0 if nothing does."""
        shared = len(set(self.dialogue).intersection(earlier.dialogue))
        score = shared + 2 * self.repeats_answer_of(earlier)
        if not score and self.messages and len(self.messages) == len(earlier.messages):
            # Some agents keep their whole history in one message that grows.
            before = earlier.messages[-1].text
            return len(before) >= _TELLING_LENGTH and self.messages[-1].text.startswith(before)
        return score


class Conversations:
    def __init__(self, exchanges: Sequence[Http]) -> None:
        candidates = [e for e in finished(exchanges) if has_model_path(e.request) and not e.inbound]
        self._steps = [exchange.step for exchange in candidates]
        self._candidate: Callable[[int], Http] = candidates.__getitem__
        self._kept: OrderedDict[int, Turn | None] = OrderedDict()
        self._bytes_kept = 0
        self._memory = Memory()
        self._previous: dict[int, int | None] = {}

    @classmethod
    def on_demand(cls, steps: list[int], exchange_at: Callable[[int], Http]) -> "Conversations":
        """Returns conversations that read each of `steps`, the possible model calls, only when needed."""
        made = cls(())
        made._steps, made._candidate = steps, lambda index: exchange_at(steps[index])
        return made

    @cached_property
    def _places(self) -> dict[int, int]:
        return {step: index for index, step in reversed(list(enumerate(self._steps)))}

    def turn(self, step: int) -> Turn | None:
        """Returns a step's turn, or None for a step that is no model call."""
        index = self._places.get(step)
        return None if index is None else self._at(index)

    def before(self, step: int) -> Iterator[Turn]:
        """Yields the turns before a step, the nearest first."""
        return filter(None, map(self._at, reversed(range(bisect_left(self._steps, step)))))

    def after(self, step: int) -> Iterator[Turn]:
        start = bisect_left(self._steps, step + 1)
        return filter(None, map(self._at, range(start, len(self._steps))))

    def previous(self, turn: Turn) -> Turn | None:
        if turn.step not in self._previous:
            found = self._continued_by(turn) or self._replaced_by(turn)
            self._previous[turn.step] = found.step if found else None
        step = self._previous[turn.step]
        return None if step is None else self.turn(step)

    def continued(self, turn: Turn) -> Turn | None:
        """Returns the previous turn, unless the two are separate questions after the same examples."""
        earlier = self.previous(turn)
        is_one = earlier and (
            turn.extends(earlier)
            or turn.dialogue[:1] != earlier.dialogue[:1]
            or turn.repeats_answer_of(earlier)
        )
        return earlier if is_one else None

    def following(self, turn: Turn) -> Turn | None:
        related = (later for later in islice(self.after(turn.step), _REACH) if later.kinship(turn))
        links = ((later, self.previous(later)) for later in related)
        return next((later for later, link in links if link and link.step == turn.step), None)

    def _continued_by(self, turn: Turn) -> Turn | None:
        best: Turn | None = None
        most = 0
        reach = _REACH if len(turn.dialogue) > 1 else _REACH_OF_AN_OPENING
        for earlier in islice(self.before(turn.step), reach):
            if turn.surely_continues(earlier):
                # A nearer call may have had that answer already, as before a retry.
                return best if best and best.repeats_answer_of(earlier) else earlier
            if (score := turn.kinship(earlier)) > most:
                best, most = earlier, score
        return best

    def _replaced_by(self, turn: Turn) -> Turn | None:
        """A history that was swapped for a summary: the same agent, broken off in mid-task."""
        nearby = islice(self.before(turn.step), 3)
        earlier = next((e for e in nearby if e.instructions == turn.instructions), None)
        if not (earlier and turn.instructions and earlier.call.tool_calls):
            return None
        if len(earlier.dialogue) <= max(2, len(turn.dialogue)) or turn.has_unseen_history:
            return None
        goes_on = any(later.kinship(earlier) for later in islice(self.after(turn.step), _REACH))
        return None if goes_on else earlier

    def _at(self, index: int) -> Turn | None:
        if index in self._kept:
            self._kept.move_to_end(index)
            return self._kept[index]
        exchange = self._candidate(index)
        call = decode(exchange, self._memory)
        turn = Turn(exchange, call) if call else None
        if turn and turn.stored_after:
            turn = Turn(exchange, turn.call, self._stored_history(index, turn.stored_after))
        if turn and (neighbour := self._kept.get(index - 1)):
            turn.borrow_prints(neighbour)
        self._kept[index] = turn
        self._bytes_kept += exchange.request.body.size
        while len(self._kept) > 3 * _REACH or (
            self._bytes_kept > _MOST_BYTES_KEPT and len(self._kept) > 3
        ):
            oldest, _ = self._kept.popitem(last=False)
            self._bytes_kept -= self._candidate(oldest).request.body.size
        return turn

    def _stored_history(self, index: int, answer_id: str) -> list[Message]:
        """What the provider holds for a call that sends only its new messages."""
        parts: list[list[Message]] = []
        while answer_id and (source := self._answered_with(answer_id, index)) is not None:
            index, exchange = source, self._candidate(source)
            turn = self._kept.get(index) or ((call := decode(exchange)) and Turn(exchange, call))
            if not turn:
                break
            parts.append([*(m for m in turn.messages if m.path not in _NOT_STORED), turn.answer])
            answer_id = "" if turn.stored else turn.stored_after
        return [message for part in reversed(parts) for message in part]

    def _answered_with(self, answer_id: str, before: int) -> int | None:
        quoted = f'"{answer_id}"'.encode()
        for index in reversed(range(max(0, before - _REACH), before)):
            exchange = self._candidate(index)
            request, response = exchange.request, exchange.response
            # An answer also repeats the id that its own request went on from.
            if response and quoted in response.body.read() and quoted not in request.body.read():
                return index
        return None
