"""How a file held a content that it later lost, as a `removed content` or `overwritten content` fact says."""

from typing import NamedTuple, Self


class HeldContent(NamedTuple):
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
