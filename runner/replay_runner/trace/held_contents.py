"""How a file held a content that it later lost, as the facts about its contents say."""

from typing import NamedTuple, Self

AT_THE_END = 1 << 31
"""The look at what a file held when the run had ended."""
ROW_COLUMNS = "replay row", "replay first look", "replay last look"
"""What the body of an `open file` fact adds to each row. A row with no id gets a negative one."""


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
    """The value of an `open content` fact: the looks at which a file held its body, or a start of it."""

    first: int
    last: int
    path: str

    def as_fact(self) -> str:
        return f"{self.first} {self.last} {self.path}"

    @classmethod
    def of_fact(cls, text: str) -> Self:
        first, last, path = text.split(" ", 2)
        return cls(int(first), int(last), path)


class Look(NamedTuple):
    """A moment at which the open files were read. The `looks` fact lists them, and they count from 1."""

    step: int
    is_answer: bool
    """Whether the step's answer was about to be given. Otherwise its request had just begun."""

    def as_word(self) -> str:
        return str(-self.step if self.is_answer else self.step)

    @classmethod
    def of_word(cls, word: str) -> Self:
        return cls(abs(int(word)), word.startswith("-"))


class OpenFile(NamedTuple):
    """The value of an `open file` fact. A database has the rows that it lost in the fact's body."""

    first: int
    last: int
    """The looks that read it."""
    sole_writer: int
    """The process whose main thread wrote it and made all of that process's requests, or 0."""
    is_whole: bool
    """False if a limit cut its history short."""
    path: str

    def as_fact(self) -> str:
        extent = "whole" if self.is_whole else "part"
        return f"{self.first} {self.last} {self.sole_writer} {extent} {self.path}"

    @classmethod
    def of_fact(cls, text: str) -> Self:
        first, last, writer, extent, path = text.split(" ", 4)
        return cls(int(first), int(last), int(writer), extent == "whole", path)
