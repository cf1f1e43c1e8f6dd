"""The runner's side of the code that it runs inside a replayed agent, and of the calls it holds."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from replay_runner.sandbox import guest
from replay_runner.sandbox.sandbox import Sandbox


def program(modules: Sequence[str], **arguments: str | int) -> bytes:
    """Returns source that runs these modules of `sandbox/guest` as one, and calls their `start`."""
    folder = Path(guest.__file__).parent
    sources = ((folder / f"{name}.py").read_text() for name in ("own_code", *modules))
    lines = [f"exec(compile({source!a}, '<replay>', 'exec'))" for source in sources]
    return "\n".join([*lines, f"start(**{arguments!a})"]).encode()


@dataclass(frozen=True)
class Question:
    """A call that the init holds until it is answered. The verb `guest` asks for the program."""

    sandbox: Sandbox
    id: int
    process: int
    number: int
    """The connection, or the agent's stream, that it is about; or 0."""
    verb: str
    words: tuple[str, ...]

    @classmethod
    def read(cls, sandbox: Sandbox, words: list[str], data: bytes) -> "Question":
        number, process, subject = map(int, words)
        verb, *rest = os.fsdecode(data).split("\0")
        return cls(sandbox, number, process, subject, verb, tuple(rest))

    def answer(self, text: bytes = b"") -> None:
        if self.id:  # a remark has none
            self.sandbox.send("answer", self.id, data=text)
