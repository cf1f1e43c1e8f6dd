"""A time of modification that a run gave to a file, as a `time set` fact holds it."""

import os
from typing import NamedTuple, Self

_SECOND = 10**9


class SetTime(NamedTuple):
    origin: str
    """`now`, `given`, or `copied` if it was the time of the file that had just been read."""
    nanoseconds: int

    def holds_for(self, status: os.stat_result) -> bool:
        """Whether no later write has replaced it. Some file systems keep no fraction."""
        return self.origin == "now" or status.st_mtime_ns // _SECOND == self.nanoseconds // _SECOND

    def as_fact(self, path: str) -> str:
        """Returns the fact's text. The number is in parts, so that it is not redacted as a card's."""
        seconds, rest = divmod(self.nanoseconds, _SECOND)
        return f"{self.origin} {seconds:#x} {rest:#x} {path}"

    @classmethod
    def of_fact(cls, text: str) -> tuple[str, Self] | None:
        """Returns the path and its time, or None if a part has been erased."""
        try:
            origin, seconds, rest, path = text.split(" ", 3)
            return path, cls(origin, int(seconds, 16) * _SECOND + int(rest, 16))
        except ValueError:
            return None
