"""Decides whether two timestamps were read from their runs' clocks at the same point."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

DAY = 86400
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?"
PATTERN = (
    r"(?<![\d.])(?:"
    r"\d{4}-\d\d-\d\dT\d\d%3A\d\d%3A\d\d(?:\.\d{1,9})?Z?|"  # as a signed URL has it
    rf"\d{{4}}-\d\d-\d\d(?:[T ]{_TIME}(?:Z|[+-]\d\d:?\d\d)?|[T_ -]\d\d[-._]\d\d[-._]\d\d(?:[-._]\d{{3,6}})?)?"
    r"|20\d{6}[T_-]?\d{6}(?:[._-]?\d{3}(?:\d{3})?)?"
    rf"|{_TIME}(?:\s?[AaPp][Mm]\b)?"
    r"|[12]\d{9}(?:\d{3}){0,3}(?:\.\d{1,9})?"
    r")(?!\d)"
)
_CLOCK_FACE = re.compile(r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?\s?([ap]m)?", re.IGNORECASE)

_SLACK = 0.05
_JITTER = 2
_BARE_NUMBER_REACH = 400 * DAY
_ZONE_STEP = 900


@dataclass(frozen=True)
class Moment:
    """The two runs' clocks at the same point of the run, as Unix times."""

    recorded: float
    replayed: float


@dataclass(frozen=True)
class _Reading:
    seconds: float
    resolution: float
    form: str


def _resolution(text: str) -> float:
    if fraction := re.search(r"[.,](\d+)", text):
        return max(10.0 ** -len(fraction[1]), 0.001)
    return 1 if re.search(r"\d:\d\d:\d\d", text[:19]) else 60


def _read(text: str) -> _Reading | None:
    text = text.replace(",", ".").replace("%3A", ":")
    if face := _CLOCK_FACE.fullmatch(text):
        hour = int(face[1]) % 12 + 12 * (face[4].lower() == "pm") if face[4] else int(face[1])
        seconds = hour * 3600 + int(face[2]) * 60 + float(face[3] or 0)
        return _Reading(seconds, _resolution(text), "face")
    if number := re.fullmatch(r"(\d{10}(?:\d{3})*)(\.\d+)?", text):
        scale = 10 ** (len(number[1]) - 10)
        return _Reading(float(text) / scale, 0.001 if scale > 1 or number[2] else 1, f"unix{scale}")
    try:
        if ":" in text:
            parsed, resolution = datetime.fromisoformat(text), _resolution(text)
        elif len(digits := re.sub(r"\D", "", text)) == 8:
            parsed, resolution = datetime.fromisoformat(text), DAY
        else:
            parsed, resolution = datetime.fromisoformat(f"{digits[:8]}T{digits[8:14]}"), 1
    except ValueError:
        return None
    seconds = parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    return _Reading(seconds, resolution, f"date {parsed.utcoffset()} {resolution // 60}")


def _offsets(value: float, start: float, end: float, unit: float) -> tuple[int, int]:
    """The least and most whole units by which a value can lead a clock read in this span."""
    steps = math.floor(value / unit + 1e-4)
    return steps - math.floor((end + _SLACK) / unit), steps - math.floor((start - _SLACK) / unit)


def _fits_span(old: _Reading, new: _Reading, start: Moment, end: Moment, zone: float) -> bool:
    unit = max(old.resolution, new.resolution)
    recorded, replayed = old.seconds, new.seconds
    if old.form == "face":
        recorded += round((end.recorded - recorded) / DAY) * DAY
        replayed += round((recorded + end.replayed - end.recorded - replayed) / DAY) * DAY
    skew = end.replayed - end.recorded
    drift = abs(skew - (start.replayed - start.recorded))
    if abs(replayed - recorded - skew) > drift + _JITTER + unit:
        return False
    old_low, old_high = _offsets(recorded, start.recorded + zone, end.recorded + zone, unit)
    new_low, new_high = _offsets(replayed, start.replayed + zone, end.replayed + zone, unit)
    low, high = max(old_low, new_low) * unit, min(old_high, new_high) * unit
    if low > high:
        return False
    if old.form.startswith("unix"):
        return abs(low) <= _BARE_NUMBER_REACH
    if unit == DAY:
        return low <= 0 <= high or abs(skew) > _ZONE_STEP
    is_on_the_quarter = not (recorded % _ZONE_STEP and replayed % _ZONE_STEP)
    if old.form == "face" or unit > 1 or is_on_the_quarter:
        # 14:00 and 14:01 are more likely two appointments, unless they are the time somewhere.
        return math.floor(high / _ZONE_STEP) * _ZONE_STEP >= low
    return True


def same_offset(recorded: str, replayed: str, moments: Iterable[Moment], utc_offset: float) -> bool:
    """Whether both clocks, read between the same two moments (latest first), can give these values."""
    old, new = _read(recorded), _read(replayed)
    if old is None or new is None or old.form != new.form:
        return False
    zones = {0.0, utc_offset} if old.resolution == DAY else {0.0}
    spans = pairwise(moments)
    return any(_fits_span(old, new, start, end, zone) for end, start in spans for zone in zones)


def were_made_in_their_runs(recorded: str, replayed: str, start: Moment, now: Moment) -> bool:
    """Whether both are version 7 uuids, each with a time between its run's start and now."""
    spans = (start.recorded, now.recorded), (start.replayed, now.replayed)
    return all(
        uuid[13:15] == "-7"
        and first - _SLACK <= int(uuid[:13].replace("-", ""), 16) / 1000 <= last + _JITTER
        for uuid, (first, last) in zip((recorded, replayed), spans, strict=True)
    )
