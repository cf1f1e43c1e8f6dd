"""Compares what two runs sent to one tool container, in a protocol other than HTTP."""

import re
import uuid
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from replay_mocks.matching.comparer import Comparer, Comparison
from replay_mocks.matching.differences import ABSENT, Difference
from replay_runner.trace.events import Connection, Sent
from replay_runner.verdict.findings import Findings
from replay_runner.verdict.report import Place

_MOST_REPORTED = 20
_MOST_TRIED = 16
_PATH = ("sent",)
_UUID_1 = re.compile(r"\b[\da-f]{8}-?[\da-f]{4}-?1[\da-f]{3}-?[89ab][\da-f]{3}-?[\da-f]{12}\b")
_UUID_EPOCH = -12219292800
_CLOCK_SLACK = 5
_SIDE_BY_SIDE = "they came in another order, on connections that were open side by side"


class _Message(NamedTuple):
    sent: Sent
    step: int
    """Its connection's."""


type _Pair = tuple[_Message | None, _Message | None]


@dataclass
class _Outcome:
    unequal: list[_Pair] = field(default_factory=list)
    tolerated: list[tuple[_Pair, list[Difference]]] = field(default_factory=list)


def _in_order(connections: Sequence[Connection]) -> list[_Message]:
    messages = (_Message(sent, c.step) for c in connections for sent in c.sent or ())
    return sorted(messages, key=lambda message: message.sent.at)


def _was_made_between(start: float, end: float, text: str) -> bool:
    return start <= _UUID_EPOCH + uuid.UUID(text).time / 1e7 <= end + _CLOCK_SLACK


def _sent_alone(messages: list[_Message], connections: Sequence[Connection]) -> list[_Message]:
    """The messages of the connections that overlapped none of another thread, task or process."""
    racing: set[int] = set()
    still_open: list[Connection] = []
    for connection in connections:
        still_open = [other for other in still_open if other.ended_at > connection.at]
        for other in still_open:
            if (other.process, other.caller) != (connection.process, connection.caller):
                racing |= {other.step, connection.step}
        still_open.append(connection)
    return [message for message in messages if message.step not in racing]


def _by_connection(messages: list[_Message]) -> dict[tuple[str, ...], list[list[_Message]]]:
    """Each connection's messages, filed under their sorted texts."""
    sequences, alike = defaultdict(list), defaultdict(list)
    for message in messages:
        sequences[message.step].append(message)
    for sequence in sequences.values():
        alike[tuple(sorted(_texts(sequence)))].append(sequence)
    return alike


def _texts(messages: list[_Message]) -> tuple[str, ...]:
    return tuple(message.sent.text for message in messages)


def _come_in_order(some: list[_Message], among: list[_Message]) -> bool:
    rest = iter(_texts(among))
    return all(text in rest for text in _texts(some))


class SentComparer:
    def __init__(self, address: str, comparer: Comparer, findings: Findings) -> None:
        self._address, self._comparer, self._findings = address, comparer, findings
        self._url = f"tcp://{address}"
        self._uuids: dict[str, str] = {}
        """Each pair of bound uuids, both ways."""

    def compare(
        self,
        recorded: Sequence[Connection],
        replayed: Sequence[Connection],
        *,
        may_stop_short: bool,
    ) -> None:
        news = _in_order(replayed)
        olds = self._without_what_may_be_tools(_in_order(recorded), news)
        # How many connections a pool opens, and so sets up, is a matter of timing.
        setups = [
            list({m.sent.text: m for m in side if m.sent.is_setup}.values())
            for side in (olds, news)
        ]
        olds, news = ([m for m in side if not m.sent.is_setup] for side in (olds, news))
        outcome, cause = self._in_turn(olds, news), "message changed"
        if outcome.unequal:
            first, outcome = outcome.unequal[0], self._in_any_order(olds, news)
            if not outcome.unequal:
                as_recorded = {id(new): old for (old, new), _ in outcome.tolerated if old}
                news = [new._replace(sent=as_recorded.get(id(new), new).sent) for new in news]
                if swapped := self._swapped_on_a_connection(olds, news):
                    outcome, cause = _Outcome([swapped]), "order changed"
                elif not _come_in_order(_sent_alone(olds, recorded), news):
                    outcome, cause = _Outcome([first]), "order changed"
                else:
                    note = Difference(_PATH, *self._values(first), _SIDE_BY_SIDE)
                    outcome.tolerated.append((first, [note]))
        step = recorded[0].step
        self._report(self._in_any_order(*setups), "message changed", step, may_stop_short)
        self._report(outcome, cause, step, may_stop_short)

    @staticmethod
    def _without_what_may_be_tools(olds: list[_Message], news: list[_Message]) -> list[_Message]:
        """Leaves out what was sent for a hooked function, unless the replay has sent it too."""
        sure = Counter(m.sent.text for m in olds if not m.sent.may_be_tools)
        surplus, kept = Counter(_texts(news)) - sure, []
        for message in olds:
            if message.sent.may_be_tools:
                surplus[message.sent.text] -= 1
            if not message.sent.may_be_tools or surplus[message.sent.text] >= 0:
                kept.append(message)
        return kept

    def _compare(self, old: _Message, new: _Message) -> Comparison:
        """Compares two messages. No other id binds, since a container may have given it.

        A uuid of version 1, as in a Redis lock, shows by its time that its own run made it.
        """
        start, now = self._comparer.moment(0, 0), self._comparer.moment(old.sent.at, new.sent.at)
        text, bound = new.sent.text, {}
        for was, is_ in zip(_UUID_1.findall(old.sent.text), _UUID_1.findall(text), strict=False):
            if (
                was != is_
                and (self._uuids.get(was, is_), self._uuids.get(is_, was)) == (is_, was)
                and _was_made_between(start.recorded, now.recorded, was)
                and _was_made_between(start.replayed, now.replayed, is_)
            ):
                text, bound[was] = text.replace(is_, was), is_
        comparison = self._comparer.compare(old.sent.text, text, now, path=_PATH, url=self._url)
        for was, is_ in () if comparison.real else bound.items():
            self._uuids |= {was: is_, is_: was}
            reason = "a uuid whose time shows that its own run made it"
            comparison.tolerated.append(Difference(_PATH, was, is_, reason))
        return comparison

    def _matches(self, old: _Message, new: _Message, outcome: _Outcome) -> bool:
        if old.sent.text == new.sent.text:
            return True
        if (comparison := self._compare(old, new)).real:
            return False
        comparison.moment = None
        self._comparer.accept(comparison)
        outcome.tolerated.append(((old, new), comparison.tolerated))
        return True

    def _in_turn(self, olds: list[_Message], news: list[_Message]) -> _Outcome:
        """Compares up to the first difference."""
        outcome = _Outcome()
        for old, new in zip_longest(olds, news):
            if not (old and new and self._matches(old, new, outcome)):
                outcome.unequal.append((old, new))
                break
        return outcome

    def _in_any_order(self, olds: list[_Message], news: list[_Message]) -> _Outcome:
        outcome, shared = _Outcome(), Counter(_texts(olds)) & Counter(_texts(news))

        def unshared(messages: list[_Message]) -> list[_Message]:
            left, found = shared.copy(), []
            for message in messages:
                left[message.sent.text] -= 1
                found += [message] if left[message.sent.text] < 0 else []
            return found

        def outline(message: _Message) -> int:
            return self._comparer.outline(
                _UUID_1.sub("", message.sent.text), path=_PATH, url=self._url
            )

        alike: dict[int, deque[_Message]] = defaultdict(deque)
        for old in unshared(olds):
            alike[outline(old)].append(old)
        extra = []
        for new in unshared(news):
            candidates = alike[outline(new)]
            for index in range(min(len(candidates), _MOST_TRIED)):
                if self._matches(candidates[index], new, outcome):
                    del candidates[index]
                    break
            else:
                extra.append(new)
        missing = sorted((m for left in alike.values() for m in left), key=lambda m: m.sent.at)
        outcome.unequal = list(zip_longest(missing, extra))
        return outcome

    @staticmethod
    def _swapped_on_a_connection(olds: list[_Message], news: list[_Message]) -> _Pair | None:
        """Finds a connection that carried the same messages in both runs, in another order."""
        replayed = _by_connection(news)
        for texts, sequences in _by_connection(olds).items():
            orders = set(map(_texts, sequences))
            for new in replayed.get(texts, ()):
                if _texts(new) not in orders:
                    pairs = zip(sequences[0], new, strict=True)
                    return next(pair for pair in pairs if pair[0].sent.text != pair[1].sent.text)
        return None

    @staticmethod
    def _values(pair: _Pair) -> tuple[object, object]:
        old, new = (message.sent.text if message else ABSENT for message in pair)
        return old, new

    def _report(self, outcome: _Outcome, cause: str, step: int, may_stop_short: bool) -> None:
        def place(old: _Message | None, new: _Message | None) -> Place:
            steps = old.step if old else step, new.step if new else None
            return Place(step=steps[0], replay_step=steps[1], subject=self._address)

        for pair, differences in outcome.tolerated:
            self._findings.tolerate(place(*pair), differences)
        for old, new in outcome.unequal[:_MOST_REPORTED]:
            at, difference = place(old, new), Difference(_PATH, *self._values((old, new)))
            if old and new:
                self._findings.changed(at, difference, cause)
            elif new:
                self._findings.changed(at, difference, "message not in the recording", kind="extra")
            elif not may_stop_short:
                self._findings.changed(at, difference, "message not sent", kind="missing")
