"""Says which changed texts differ only in their wording."""

import json
import re
from collections.abc import Container, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

from replay_runner.base.loose_json import parse
from replay_runner.calls import choices
from replay_runner.calls.providers.responses_socket import answers_in
from replay_runner.calls.providers.shape import ModelCall
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from replay_runner.verdict.report import Divergence

_WORD = re.compile(r"\w+(?:[.,]\d+)*")


def wording_test(patterns: Sequence[str]) -> choices.IsWording:
    return lambda name: any(fnmatchcase(name, pattern) for pattern in patterns)


def field_of(path: str) -> str:
    return re.sub(r"\[\d+\]", "", path).rpartition(".")[2]


def _answers(trace: Trace) -> dict[int, list[ModelCall]]:
    made = (e for e in trace.of_type(Http) if not e.inbound)
    said = {e.step: [call for call in answers_in(e) if not call.error] for e in made}
    return {step: calls for step, calls in said.items() if calls}


def _words(text: str) -> set[str]:
    return {*_WORD.findall(text), *choices.numbers_in(text)}


def _words_on_the_wire(trace: Trace, answers: Container[int]) -> set[str]:
    answered = [e for e in trace.of_type(Http) if e.step in answers]
    bodies = [e.response.body.read() for e in answered if e.response]
    bodies += (m.body.read() for e in answered for m in e.messages if m.sender == "server")
    return {word for body in bodies for word in _words(body.decode(errors="replace"))}


class Wording:
    """The rules for a baseline and its replay."""

    def __init__(self, recorded: Trace, replayed: Trace, declared: Sequence[str]) -> None:
        self._traces, self.is_declared_name = (recorded, replayed), wording_test(declared)
        self.is_live = any(e.answered_by == "model" for e in replayed.of_type(Http))

    @cached_property
    def answers(self) -> list[dict[int, list[ModelCall]]]:
        """Each run's model calls that were answered, by step."""
        return list(map(_answers, self._traces))

    @cached_property
    def _said(self) -> list[list[ModelCall]]:
        return [[call for calls in run.values() for call in calls] for run in self.answers]

    @cached_property
    def _replies(self) -> list[list[str]]:
        """Each run's answers that call no tool and are sentences, the longest first."""
        texts = ((c.text.strip() for c in run if not c.tool_calls) for run in self._said)
        return [sorted(filter(choices.is_sentence, run), key=len, reverse=True) for run in texts]

    @cached_property
    def _own_words(self) -> list[set[str]]:
        """For each run, the words and numbers that its model may have put where the other's did not."""
        if not self.is_live:
            return [set(), set()]
        texts = [{call.text for call in run} for run in self._said]
        wire = list(map(_words_on_the_wire, self._traces, self.answers))  # ids and counts of tokens
        return [
            _words(" ".join(texts[side] - texts[1 - side])) | (wire[side] - wire[1 - side])
            for side in (0, 1)
        ]

    def is_declared(self, found: Divergence) -> bool:
        """Whether `wording` names the whole write or the output, or else the field of two texts."""
        are_texts = isinstance(found.recorded, str) and isinstance(found.replayed, str)
        return self.is_declared_name(found.subject) or (
            are_texts and self.is_declared_name(field_of(found.path))
        )

    def _facts(self, output: str) -> set[str]:
        """Returns the numbers in some output, and all in its JSON that is no prose."""
        documents = map(
            parse, (part.encode(errors="replace") for part in (output, *output.splitlines()))
        )
        facts = (
            json.dumps(choices.facts_in(document, self.is_declared_name), ensure_ascii=False)
            for document in documents
            if isinstance(document, dict | list)
        )
        return {*choices.numbers_in(output), *_words(" ".join(facts))}

    def is_in_output(self, old: str, new: str) -> bool:
        """Whether output has the same facts, apart from those that a live model gave otherwise."""
        was, now = self._facts(old), self._facts(new)
        return was - now <= self._own_words[0] and now - was <= self._own_words[1]

    def is_only_relayed(self, found: Divergence, *, is_file: bool) -> bool:
        """Whether a write differs only in a live reply that it passes on whole, with the same numbers."""
        old, new = (value or "" for value in (found.recorded, found.replayed))
        if not (self.is_live and isinstance(old, str) and isinstance(new, str)):
            return False
        rests = []
        for text, replies in zip((old, new), self._replies, strict=True):
            lines = {line.strip() for reply in replies for line in reply.splitlines()}
            are_its_lines = is_file and {n.strip() for n in text.splitlines()} <= {"", *lines}
            for reply in replies:
                text = text.replace(reply, "\0")
            rests.append("\0" if are_its_lines else text.strip())
        has_same_numbers = choices.numbers_in(old) == choices.numbers_in(new)
        return has_same_numbers and rests[0] == rests[1] and "\0" in rests[0]
