"""How a file held a content that it later lost, as the facts about its contents say."""

from typing import NamedTuple, Self

AT_THE_END = 1 << 31
"""The step of what a file held when the run had ended."""


class HeldContent(NamedTuple):
    """The value of a `removed content` or `overwritten content` fact."""

    form: str
    """`whole`, or `digest` if the fact's body only stands for the content."""
    has_stood: bool
    """Whether others had the time to see it."""
    mode: str
    start: float
    writer: str
    path: str

    def as_fact(self) -> str:
        stay = "stood" if self.has_stood else "passed"
        return f"{self.form} {stay} {self.mode} {self.start} {self.writer} {self.path}"

    @classmethod
    def of_fact(cls, text: str) -> Self:
        form, stay, mode, start, writer, path = text.split(" ", 5)
        return cls(form, stay == "stood", mode, float(start), writer, path)


class OpenContent(NamedTuple):
    """The value of an `open content` fact: the steps at which a file held its body, or a start of it."""

    first: int
    last: int
    path: str

    def as_fact(self) -> str:
        return f"{self.first} {self.last} {self.path}"

    @classmethod
    def of_fact(cls, text: str) -> Self:
        first, last, path = text.split(" ", 2)
        return cls(int(first), int(last), path)
