"""Decides whether two numbers are durations that their runs measured."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Self

from replay_mocks.codecs import lazy

_UNITS = {
    1e-9: "ns|nanos|nanoseconds?",
    1e-6: "us|µs|μs|micros|microseconds?",
    1e-3: "ms|msecs?|millis|milliseconds?",
    1: "s|secs?|seconds?",
}
_ANY_UNIT = "|".join(_UNITS.values())
_UNIT_AFTER = lazy.compile(rf" ?({_ANY_UNIT})\b")
_GAP = r"[\s\\\"':=(>~]{0,8}\Z"
_UNIT_BEFORE = lazy.compile(rf"(?:_|\(|(?<=[a-z])(?=[A-Z]))(?i:({_ANY_UNIT}))\)?{_GAP}")
_NAMED_UNIT = rf"(?:[_ (]{{0,2}}(?:{_ANY_UNIT})\)?)?"
# Words that say that the time has passed, and words that may also name a setting or a length.
_PASSED = lazy.compile(
    r"(?:(?<![a-z])(?:wall[ _]?(?:clock[ _]?)?time|elapsed(?:[ _]?time)?|took|time[ _]?taken|"
    r"(?:execution|response)[ _]?time|latency|duration_api)"
    rf"{_NAMED_UNIT}|\b(?:passed|failed|errors?|skipped|deselected|warnings?|ran|collected|done|"
    r"finished|completed?|built|compiled|installed|resolved|prepared|audited|checked|succeeded|"
    rf"exited)\b[^.;:\n]{{0,50}} in|\A(?:real|user|sys)\s+0m){_GAP}",
    re.IGNORECASE,
)
_MAY_HAVE_PASSED = lazy.compile(
    rf"(?:duration|(?<![a-z])(?:run)?time){_NAMED_UNIT}{_GAP}", re.IGNORECASE
)
_SETTING = lazy.compile(
    r"(?:time-?out|timed out|limit|max|deadline|budget|retry|retries|expire|ttl|target|allowed|within|"
    r"will|must|should|estimated?|expected)[\w -]{0,30}" + _GAP,
    re.IGNORECASE,
)
_DURATION_IN_MS = lazy.compile(rf"(?:duration|ttft|time_to)\w*_ms{_GAP}")
_USAGE_REPORT = lazy.compile(r"duration_api_ms|<usage>")
_CONTEXT = 80
_CLOCK_SLACK = 0.01
_MOST_SLOWDOWN, _STALL = 10, 3
_CLOSE_SHARE, _CLOSE_SLACK = 0.8, 0.03
_MOST_CALLS_TRIED = 64
_COMMON_DENOMINATOR = 120
_SHORT_DELAY = 0.1
"""For an answer this near, a replay moves only the wall clock, so the monotonic one shows less."""

type Bounds = tuple[float, float]
type Interval = tuple[float, float]
"""How long the same part of the run took in the recording, and in the replay."""


@lru_cache(1)  # it is asked for each number of one text
def _reports_usage(report: str) -> bool:
    return bool(_USAGE_REPORT.search(report))


@dataclass(frozen=True)
class Label:
    """What the words around a number say that it is."""

    has_passed: bool
    units: tuple[float, ...]

    @classmethod
    def of(cls, before: str, after: str, report: str = "") -> Self | None:
        """Reads a duration's label off the words around a number. `report` is the whole text."""
        before = before[-_CONTEXT:]
        has_passed = bool(
            _PASSED.search(before) or (_DURATION_IN_MS.search(before) and _reports_usage(report))
        )
        if _SETTING.search(before) or not (has_passed or _MAY_HAVE_PASSED.search(before)):
            return None
        if unit := _UNIT_AFTER.match(after) or _UNIT_BEFORE.search(before):
            return cls(has_passed, _scales(unit[1]))
        # "took 3 items" has a unit of another kind.
        is_bare = not re.match(r" ?[^\W\d]|%", after) and not re.search(
            r"(?i)(?:took| in)\W*\Z", before
        )
        return cls(has_passed, (1, 1e-3)) if is_bare else None

    @classmethod
    def of_heading(cls, heading: str) -> Self | None:
        """Reads a label off a column's heading, such as `latency_ms`, or `seconds` alone."""
        if label := cls.of(f"{heading}: ", ""):
            return label
        unit = re.fullmatch(rf"(?i)(?:.*[_ (])?({_ANY_UNIT})\)?|took", heading)
        if not unit or _SETTING.search(f"{heading}: "):
            return None
        return cls(False, _scales(unit[1]) if unit[1] else (1, 1e-3))

    @classmethod
    def of_unit_alone(cls, before: str, number: str, after: str) -> Self | None:
        """Reads a label off the unit alone, as in `ok  shop  0.003s`, where no word names the number."""
        unit = _UNIT_AFTER.match(after)
        if not unit or _SETTING.search(before[-_CONTEXT:]):
            return None
        is_fine = "." in number or max(_scales(unit[1])) < 1
        return cls(True, _scales(unit[1])) if is_fine else None


def _scales(unit: str) -> tuple[float, ...]:
    return tuple(scale for scale, names in _UNITS.items() if re.fullmatch(names, unit.lower()))


def _step(number: str) -> float:
    return 10.0 ** -len(number.partition(".")[2])


def _is_round(number: str) -> bool:
    """Whether a number ends in two zeros, as a setting often does and a measurement seldom."""
    return bool(float(number)) and number.replace(".", "").endswith("00")


def look_like_settings(old: str, new: str, label: Label) -> bool:
    """Whether both are fractions of seconds that people choose, such as 0.25 and 0.2."""
    shares = (float(number) * _COMMON_DENOMINATOR for number in (old, new))
    are_simple = all(abs(share - round(share)) < 1e-6 for share in shares)
    are_short = all(float(number) < 2 or not _has_many_digits(number) for number in (old, new))
    return "." in old + new and label.units[0] == 1 and are_simple and are_short


def _has_many_digits(number: str) -> bool:
    return len(number.replace(".", "").strip("0")) > 2


def are_finer_than_settings(old: str, new: str) -> bool:
    return all("." in number and _has_many_digits(number) for number in (old, new))


def is_a_rate(number: str, after: str) -> bool:
    return "." in number and bool(re.match(r" ?\w{0,12}(?:/s(?:ec)?| per second)\b", after))


def are_measured(
    old: str, new: str, label: Label, longest: Interval, latest: Sequence[Interval]
) -> bool:
    """Whether both numbers fit `longest`, the most that can have passed, or a part that just ended."""
    if _is_round(old) and _is_round(new):
        return False
    for unit in label.units:
        values = float(old) * unit, float(new) * unit
        slack = max(_step(old), _step(new)) * unit + _CLOCK_SLACK
        if max(values) > _MOST_SLOWDOWN * min(values) + _STALL:
            continue
        if label.has_passed and all(
            v <= most + slack for v, most in zip(values, longest, strict=True)
        ):
            return True
        for interval in latest:
            pairs = zip(values, interval, strict=True)
            if all(span * _CLOSE_SHARE - _CLOSE_SLACK <= v <= span + slack for v, span in pairs):
                return "." in old + new or unit < 1  # whole seconds say too little
    return False


def units_if_measured(old: str, new: str, label: Label) -> list[float]:
    """Returns the units in which two numbers look like one measurement, finer than whole seconds."""
    if (_is_round(old) and _is_round(new)) or look_like_settings(old, new, label):
        return []
    least, most = sorted((float(old), float(new)))
    units = (unit for unit in label.units if unit < 1 or "." in old + new)
    return [unit for unit in units if most * unit <= _MOST_SLOWDOWN * least * unit + _STALL]


def bounds_of_calls(exchanges: Sequence[tuple[float, float]], end: float) -> list[Bounds]:
    """Returns the least and the most that an agent can have measured around each call, and around all."""
    if not exchanges:
        return []
    before = [0, *(min(one[1], after[0]) for one, after in pairwise(exchanges))]
    behind = [*(max(one[1], after[0]) for one, after in pairwise(exchanges)), end]
    spans = zip(exchanges, before, behind, strict=True)
    whole = max(finish for _, finish in exchanges) - exchanges[0][0], end
    return [*((finish - start, last - first) for (start, finish), first, last in spans), whole]


def timed_a_call(old: str, new: str, label: Label, calls: Sequence[tuple[Bounds, Bounds]]) -> bool:
    """Whether both numbers fit one call. `calls` is sorted, and whole seconds say too little."""
    for unit in label.units if not (_is_round(old) and _is_round(new)) else ():
        values, slack = (float(old) * unit, float(new) * unit), _step(old) * unit + _CLOCK_SLACK
        count = bisect_right(calls, values[0] + slack, key=lambda call: call[0][0])
        for call in (
            calls[max(count - _MOST_CALLS_TRIED, 0) : count] if "." in old or unit < 1 else ()
        ):
            (least, most), (least_now, most_now) = call
            if not any(
                map(_has_many_digits, (old, new))
            ):  # it may be a setting, so it must fit closely
                most, most_now = (span / _CLOSE_SHARE + _CLOSE_SLACK for span in (least, least_now))
            fits_now = least_now - _SHORT_DELAY - slack <= values[1] <= most_now + slack
            if fits_now and least - slack <= values[0] <= most + slack:
                return True
    return False
