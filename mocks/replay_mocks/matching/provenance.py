"""Whether a value was given to the agent, and so cannot be one that it made up."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from replay_mocks.codecs import rewrite
from replay_mocks.exchange import Exchange


@dataclass
class RunFacts:
    """What matching needs to know about one of the two runs."""

    clock_start: float = 0
    utc_offset: float = 0
    inputs: Callable[[], Iterable[bytes]] = tuple
    """Its command, environment, standard input and files. Read only if a value differs."""

    unseen_input: str = ""
    """Something that the agent read and no trace holds. Any id may have come from there."""

    @cached_property
    def given(self) -> bytes:
        return b"\0".join(self.inputs()).lower()


def request_text(exchange: Exchange) -> bytes:
    request = exchange.request
    head = "\n".join([request.url, *(value for _, value in request.headers)])
    return head.encode("utf-8", "replace") + b"\n" + request.body.read()


def _answer_text(exchange: Exchange) -> bytes:
    if exchange.response is None:
        return b""
    head = "\n".join(value for name, value in exchange.response.headers if name.lower() != "date")
    body = exchange.response.body.read()
    messages = b"\n".join(m.body.read() for m in exchange.messages if m.sender == "server")
    parts = [head.encode("utf-8", "replace"), body, messages]
    return b"\n".join([*parts, *rewrite.reassembled(body), *rewrite.reassembled(messages)]).lower()


def finder(value: str, *, is_time: bool) -> Callable[[bytes], bool]:
    needle = value.lower().encode("utf-8", "replace")
    if is_time:
        # 10:15 inside 10:15:42 is another value.
        whole = re.compile(rb"(?<![\d:])(?<!\dt)" + re.escape(needle) + rb"(?![:.]?\d)")
        return lambda text: needle in text and bool(whole.search(text))
    spellings = {needle, needle.replace(b"-", b"")}
    if re.fullmatch(rb"[0-9a-f]{32}", needle):
        cuts = (needle[:8], needle[8:12], needle[12:16], needle[16:20], needle[20:])
        spellings.add(b"-".join(cuts))
    if re.fullmatch(rb"[0-9a-f]{32}", digits := needle.replace(b"-", b"")):
        spellings.add(bytes.fromhex(digits.decode()).lower())  # as a database keeps it
    return lambda text: any(spelling in text for spelling in spellings)


@dataclass
class Provenance:
    recorded: RunFacts
    replayed: RunFacts
    exchanges: list[Exchange] = field(default_factory=list)
    """The recorded exchanges that have been asked for so far."""
    _answers: list[bytes] = field(default_factory=list)

    def source(self, value: str, *, is_time: bool = False) -> str:
        """Where the agent was given this value, or ""."""
        found_in = finder(value, is_time=is_time)
        if found_in(self.recorded.given) or found_in(self.replayed.given):
            return "the agent's input or code"
        if self.replayed.unseen_input and not is_time:
            return f"{self.replayed.unseen_input}, for all we know"
        self._answers += map(_answer_text, self.exchanges[len(self._answers) :])
        for index, answer in enumerate(self._answers):
            if found_in(answer):
                asked = (request_text(earlier).lower() for earlier in self.exchanges[: index + 1])
                is_echo = any(map(found_in, asked))
                return "" if is_echo else f"the answer at step {self.exchanges[index].step}"
        return ""
