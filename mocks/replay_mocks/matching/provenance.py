"""Whether a value was given to the agent, and so cannot be one that it made up."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from replay_mocks.codecs import rewrite
from replay_mocks.exchange import Exchange
from replay_mocks.matching.observations import Observations
from replay_mocks.matching.value_index import ValueIndex, finder


def is_subsequence(part: Iterable[str], whole: Iterable[str]) -> bool:
    rest = iter(whole)
    return all(line in rest for line in part)


@dataclass
class CommandFacts:
    """A program that the agent started. Times count from the run's start."""

    arguments: tuple[str, ...]
    at: float
    ended_at: float
    output: Callable[[], bytes] = bytes
    is_parallel: bool = False
    """Threads or processes that ran side by side wrote its output."""
    line_writers: Sequence[int] = ()
    """For each line, the process whose main thread wrote it, or 0."""

    @property
    def duration(self) -> float:
        return self.ended_at - self.at

    @cached_property
    def lines(self) -> list[str]:
        return self.output().decode("utf-8", "replace").splitlines()

    def keeps_each_writers_order(self, other: "CommandFacts") -> bool:
        """Whether the other has the lines of each main thread in the order that they have here."""
        lines, others = (
            each.output().decode("utf-8", "replace").split("\n")[:-1] for each in (self, other)
        )
        if len(lines) != len(self.line_writers):
            return False
        by_writer, shared = defaultdict(list), set(others)
        for line, writer in zip(lines, self.line_writers, strict=True):
            if writer and line in shared:
                by_writer[writer].append(line)
        return all(is_subsequence(own, others) for own in by_writer.values())


@dataclass
class RunFacts:
    """What matching needs to know about one of the two runs."""

    clock_start: float = 0
    utc_offset: float = 0
    inputs: Callable[[], Iterable[bytes]] = tuple
    """Its command, environment, standard input and files. Read only if a value differs."""

    unseen_input: str = ""
    """Something that the agent read and no trace holds. Any id may have come from there."""

    has_other_salt: bool = False
    """Its recording's salt was sealed, so one secret may have a placeholder in each run."""

    processes: Mapping[str, str] = field(default_factory=dict)
    """For each process id, a key that the same process has in the other run."""
    commands: Sequence[CommandFacts] = ()
    own_paths: tuple[str, ...] = ()
    """How the paths begin at which it keeps its own state, if it is an installed program."""
    program: object = None
    """Equal in two runs of the very same installed program."""
    exchanges: Sequence[tuple[float, float]] = ()
    """When each began and ended, from the run's start."""
    duration: float = 0
    observations: Observations = field(default_factory=Observations)
    own_ports: Collection[str] = ()
    browsers_uuids: Collection[str] = ()
    """Those in a browser's requests. Its generator is out of our sight."""

    @cached_property
    def ends_and_lengths(self) -> list[tuple[float, float]]:
        return sorted((end, end - start) for start, end in self.exchanges)

    @cached_property
    def given(self) -> ValueIndex:
        return ValueIndex(self.inputs())


def request_text(exchange: Exchange) -> bytes:
    request = exchange.request
    head = "\n".join([request.url, *(value for _, value in request.headers)])
    return head.encode("utf-8", "replace") + b"\n" + request.body.read()


def answer_text(exchange: Exchange) -> bytes:
    if exchange.response is None:
        return b""
    head = "\n".join(value for name, value in exchange.response.headers if name.lower() != "date")
    body = exchange.response.body.read()
    messages = b"\n".join(m.body.read() for m in exchange.messages if m.sender == "server")
    parts = [head.encode("utf-8", "replace"), body, messages]
    return b"\n".join([*parts, *rewrite.reassembled(body), *rewrite.reassembled(messages)])


@dataclass
class Provenance:
    recorded: RunFacts
    replayed: RunFacts
    exchanges: list[Exchange] = field(default_factory=list)
    """The recorded exchanges that have been asked for so far."""
    _answers: ValueIndex = field(default_factory=ValueIndex)
    _ends: list[int] = field(default_factory=lambda: [0])

    @property
    def has_same_installed_agent(self) -> bool:
        return bool(self.recorded.own_paths) and self.recorded.program == self.replayed.program

    def _read_answers(self) -> None:
        for exchange in self.exchanges[len(self._ends) - 1 :]:
            self._answers.add(answer_text(exchange))
            self._ends.append(len(self._answers.text))

    def was_edited(self, number: str) -> bool:
        """Whether one run's input and code hold the number more often than the other's."""
        return self.recorded.given.count_number(number) != self.replayed.given.count_number(number)

    def gave_numbers(self, old: str, new: str) -> bool:
        """Whether a change from one to the other can come from the agent's input or code.

        Any project holds short numbers, so that one is there says little by itself.
        """
        if any(float(number) and self.was_edited(number) for number in (old, new)):
            return True
        before = self.recorded.given
        self._read_answers()
        in_answers = all(float(n) and self._answers.count_number(n) for n in (old, new))
        return in_answers or all(before.count_number(n, with_unit=True) for n in (old, new))

    def gave_word(self, word: str) -> bool:
        self._read_answers()
        texts = self.recorded.given, self.replayed.given, self._answers
        return any(text.has_word(word) for text in texts)

    def is_in_both_runs(self, value: str) -> bool:
        """Whether the replay was given this value of the recording's too."""
        if all(run.given.holds(value, is_time=False) for run in (self.recorded, self.replayed)):
            return True
        return bool(self._answer_with(value, is_time=False))

    def source(self, value: str, *, is_time: bool = False) -> str:
        """Returns where the agent was given this value, or ""."""
        if any(run.given.holds(value, is_time=is_time) for run in (self.recorded, self.replayed)):
            return "the agent's input or code"
        if self.replayed.unseen_input and not is_time:
            return f"{self.replayed.unseen_input}, for all we know"
        return self._answer_with(value, is_time=is_time)

    def _answer_with(self, value: str, *, is_time: bool) -> str:
        self._read_answers()
        if not self._answers.holds(value, is_time=is_time):
            return ""
        found_in = finder(value, is_time=is_time)
        for index, (start, end) in enumerate(pairwise(self._ends)):
            if found_in(self._answers.text[start:end]):
                asked = (request_text(earlier).lower() for earlier in self.exchanges[: index + 1])
                is_echo = any(map(found_in, asked))
                return "" if is_echo else f"the answer at step {self.exchanges[index].step}"
        return ""
