"""Finds the exceptions and the logged errors in what an agent wrote to standard error."""

from dataclasses import dataclass, field
from typing import NamedTuple

from replay_mocks.codecs import lazy
from replay_runner.verdict.sequences import SEQUENCE

_TRACEBACK = lazy.compile(r"(?:Exception Group )?Traceback \(most recent call last\):")
_GROUP_MARGIN = lazy.compile(r" ++[|+] ?")
_FRAME = lazy.compile(r' {2}File "(.*)", line (\d+)(?:, in (.*))?')
_NODE_FRAME = lazy.compile(
    r" {4}at (?:async )?(?:(.*) \()?(?:file://)?([^()]*):(\d+):\d+\)?(?: \{)?"
)
_NODE_ERROR = lazy.compile(r"(?:Uncaught )?\[?\w*(?:Error|Exception)(?::| \[|$)")
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
_LOGGED_ERROR = lazy.compile(
    r"\b(?:ERROR|CRITICAL|FATAL|PANIC)\b|^(?:[\w./-]++: )?(?i:error|fatal|panic)(?:\[\w++\])?:"
    r"|(?i:\b(?:level|levelname|severity)\W{1,4}|\[)(?i:error|critical|fatal|panic)\b"
    r'|"level": ?[56]0\b'  # pino's and bunyan's numbers
)
# Unconfigured logging, console.error() and shells print no level.
_SOUNDS_LIKE_AN_ERROR = lazy.compile(
    r"(?i)\b(?:failed|failure|error|exception|denied|refused|not found|no such|cannot|could not|unable to)\b"
)
_LOWER_LEVEL = lazy.compile(
    r"(?i)\b(?:debug|info|notice|\w*warn(?:ing)?|trace)\b|^\s|^Exception in thread Thread-"
)
_PROGRESS = lazy.compile(r"\r(?:.*?\[\d\d:\d\d[^]]*+\])?")
_LONGEST_LINE = 4096


class Frame(NamedTuple):
    file: str
    line: str
    function: str
    source: str = ""

    def is_same_place(self, other: "Frame") -> bool:
        """Whether both are one statement. An edit above it changes its number, and a renaming its text."""
        has_same_text = self.source == other.source and (
            bool(self.source) or self.function == other.function
        )
        has_same_number = (self.line, self.function) == (other.line, other.function)
        return self.file == other.file and (has_same_text or has_same_number)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f": {self.source}" if self.source else "")


@dataclass
class Failure:
    message: str
    line: int
    """Where it begins in the text, from 0."""
    frames: list[Frame] = field(default_factory=list)
    """From the outermost. A logged error has none."""


def _python_failure(lines: list[str], start: int) -> tuple[Failure, int]:
    """Reads the traceback that begins at a line, and returns the line of its message."""
    frames: list[Frame] = []
    end = start + 1
    while end < len(lines) and lines[end][:1] == " ":
        if found := _FRAME.fullmatch(lines[end]):
            frames.append(Frame(found[1], found[2], found[3] or ""))
        elif frames and not frames[-1].source:
            frames[-1] = frames[-1]._replace(source=lines[end].strip())
        end += 1
    return Failure(lines[end] if end < len(lines) else "", start, frames), end


def _node_failure(lines: list[str], start: int) -> tuple[Failure, int]:
    frames, end = [], start
    while end + 1 < len(lines) and lines[end + 1].startswith("    at "):
        if found := _NODE_FRAME.fullmatch(lines[end := end + 1]):
            frames.append(Frame(found[2], found[3], found[1] or ""))
    return Failure(lines[start], start, frames[::-1]), end


def _without_progress(line: str) -> str:
    """Returns a line without the progress bar that another thread was drawing at its start."""
    line = line.rstrip()
    line = line[max(line.rfind("\r"), 0) :][:_LONGEST_LINE]
    return _PROGRESS.sub("", line, 1) if line[:1] == "\r" else line


def failures_in(text: str) -> list[Failure]:
    """Returns the failures in order. Of a chain of exceptions, it returns the last."""
    lines = [
        _GROUP_MARGIN.sub("", line, 1) if _GROUP_MARGIN.match(line) else line
        for line in map(_without_progress, SEQUENCE.sub("", text).split("\n"))
    ]
    failures: list[Failure] = []
    number = 0
    while number < len(lines):
        line = lines[number]
        if _TRACEBACK.search(line):
            failure, number = _python_failure(lines, number)
            failures.append(failure)
        elif line.startswith(_CHAINED) and failures:
            failures.pop()
        elif _NODE_ERROR.match(line):
            failure, number = _node_failure(lines, number)
            failures.append(failure)
        elif _LOGGED_ERROR.search(line) or (
            _SOUNDS_LIKE_AN_ERROR.search(line) and not _LOWER_LEVEL.search(line)
        ):
            failures.append(Failure(line, number))
        number += 1
    return failures
