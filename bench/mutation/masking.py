"""Replaces the values that one run made up, and keeps how they relate to each other."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from bench.mutation.observing import Run

RANDOM_ID = re.compile(
    r"(?<![0-9a-f])[0-9a-f]{8}(-?)[0-9a-f]{4}\1[47][0-9a-f]{3}\1[89ab][0-9a-f]{3}\1[0-9a-f]{12}(?![0-9a-f])"
    r"|(?<=_)[0-9a-f]{24}\b"  # the scripted model's ids for tool calls and messages
)
_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d([.,]\d+)?")
_MICROSECONDS = len(".000000")


class Mask:
    """Give it all of a run's texts, in a set order."""

    def __init__(self, run: Run, patterns: Sequence[str]) -> None:
        self._run, self._patterns = run, patterns
        self._ids: dict[str, int] = {}
        self._readings: dict[str, datetime] = {}

    def __call__(self, text: str) -> str:
        text = _TIME.sub(self._time, RANDOM_ID.sub(self._id, text))
        for pattern in self._patterns:
            text = re.sub(pattern, "<made up>", text)
        return text

    def _id(self, found: re.Match[str]) -> str:
        """Ids are numbered, so that one which is used again differs from a fresh one."""
        if found[0] in self._run.given:
            return found[0]
        number = self._ids.setdefault(found[0].replace("-", ""), len(self._ids) + 1)
        return f"<id {number} of {len(found[0])} characters>"

    def _time(self, found: re.Match[str]) -> str:
        """A time with the microseconds of an earlier one was computed from it, and keeps its offset."""
        moment, fraction = datetime.fromisoformat(found[0]).replace(tzinfo=UTC), found[2] or ""
        if not (reading := self._readings.get(fraction)):
            if not int(self._run.started) <= moment.timestamp() <= self._run.ended:
                return found[0]
            reading = moment
            if len(fraction) == _MICROSECONDS:
                self._readings[fraction] = moment
        offset = (moment - reading).total_seconds()
        return f"<now{offset:+} s, with {found[1]!r} and {len(fraction)} more characters>"
