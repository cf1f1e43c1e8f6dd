"""Decides whether two timestamps were read from their runs' clocks at the same point."""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

from replay_mocks.matching.observations import Observations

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

_ULID_LENGTH, _FROM_CROCKFORD = 26, str.maketrans("jkmnpqrstvwxyz", "ijklmnopqrstuv")
_SLACK = 0.05
_JITTER = 2
_BARE_NUMBER_REACH = 400 * DAY
_ZONE_STEP = 900
_FINEST = 0.001
_LATEST_SPANS, _SAMPLED_SPANS, _MOST_READINGS = 8, 32, 200
_FIRST_READINGS, _LAST_READINGS = 64, 2
_SAME_POINT, _SAME_POINT_OF_FINE_TIMES = 100, 500
"""By how many milliseconds a reading may part from where its run's clock is expected."""


@dataclass(frozen=True, order=True)
class Moment:
    """The two runs' clocks at the same point of the run, as Unix times."""

    recorded: float
    replayed: float


type Span = tuple[Moment, Moment]


@dataclass(frozen=True)
class _Reading:
    seconds: float
    resolution: float
    form: str


def _resolution(text: str) -> float:
    if fraction := re.search(r"[.,](\d+)", text):
        return max(10.0 ** -len(fraction[1]), _FINEST)
    return 1 if re.search(r"\d:\d\d:\d\d", text[:19]) else 60


@lru_cache(4096)
def _read(text: str) -> _Reading | None:
    text = text.replace(",", ".").replace("%3A", ":")
    if face := _CLOCK_FACE.fullmatch(text):
        hour = int(face[1]) % 12 + 12 * (face[4].lower() == "pm") if face[4] else int(face[1])
        seconds = hour * 3600 + int(face[2]) * 60 + float(face[3] or 0)
        return _Reading(seconds, _resolution(text), "face")
    if number := re.fullmatch(r"(\d{10}(?:\d{3})*)(\.\d+)?", text):
        scale = 10 ** (len(number[1]) - 10)
        return _Reading(
            float(text) / scale, _FINEST if scale > 1 or number[2] else 1, f"unix{scale}"
        )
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


def fine_times_in(text: str, utc_offset: float) -> Iterator[float]:
    """Yields the Unix time that each timestamp with a fraction of a second may stand for."""
    for found in re.findall(PATTERN, text):
        if (time := _read(found)) and time.form != "face" and time.resolution < 1:
            yield from (time.seconds, time.seconds - utc_offset)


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


def _spans_to_try(old: _Reading, now: Moment, passed: Sequence[Moment], zone: float) -> list[Span]:
    """Returns the latest spans, the first, those that hold the value, and a sample of the others."""
    last = len(passed) - 1
    indexes = [*range(last, max(last - _LATEST_SPANS, -1), -1), 0]
    for value in (old.seconds, old.seconds - zone):
        index = bisect_right(passed, value, key=lambda moment: moment.recorded)
        indexes += range(max(index - 2, 0), min(index + 1, last))
    indexes += range(last, 0, -(last // _SAMPLED_SPANS + 1))
    return [(passed[i], passed[i + 1] if i < last else now) for i in dict.fromkeys(indexes)]


def same_offset(
    recorded: str, replayed: str, now: Moment, passed: Sequence[Moment], utc_offset: float
) -> bool:
    """Whether both clocks, read between the same two moments, can give these values."""
    old, new = _read(recorded), _read(replayed)
    if old is None or new is None or old.form != new.form:
        return False
    zones = {0.0, utc_offset} if old.resolution == DAY else {0.0}
    spans = _spans_to_try(old, now, passed, utc_offset)
    return any(_fits_span(old, new, start, end, zone) for start, end in spans for zone in zones)


def _readings_to_try(
    old: _Reading,
    seen: Observations,
    now: Moment,
    passed: Sequence[Moment],
    zone: float,
    *,
    is_at_end: bool,
) -> Iterator[int]:
    """Yields the readings that a value may come from. The more are tried, the more fit by chance."""
    readings, value = seen.readings or [], round(old.seconds * 1000)

    def between(start: float, end: float) -> list[int]:
        return readings[bisect_left(readings, start) : bisect_right(readings, end)]

    for shown in {value, value - zone * 1000}:
        if old.form == "face":
            shown += round((passed[-1].recorded * 1000 - shown) / 1000 / DAY) * DAY * 1000
        yield from between(shown - 1, shown + old.resolution * 1000)[-_MOST_READINGS:]
    if old.resolution == _FINEST:  # such as an expiry, which is whole seconds ahead
        yield from seen.readings_by_millisecond.get(value % 1000, [])[-_MOST_READINGS:]
        yield from between(passed[-3:][0].recorded * 1000, now.recorded * 1000)[-_MOST_READINGS:]
        yield from between(-math.inf, passed[:2][-1].recorded * 1000)[-_MOST_READINGS:]
    if is_at_end and old.resolution > _FINEST:
        yield from readings[:: len(readings) // _MOST_READINGS + 1]


def shift_between(recorded: str, replayed: str) -> float:
    old, new = _read(recorded), _read(replayed)
    return round(new.seconds - old.seconds, 3) if old and new else math.nan


def _last_readings(seen: Observations, before: float) -> list[int]:
    count = bisect_right(seen.readings or [], before * 1000)
    return (seen.readings or [])[max(count - _LAST_READINGS, 0) : count][::-1]


def _shows(value: _Reading, reading: int, zone: float) -> bool:
    """Whether a value is a reading itself, in UTC or in the run's zone."""
    ahead = [reading + shift - round(value.seconds * 1000) for shift in (0, zone)]
    if value.form == "face":
        ahead = [each % (DAY * 1000) for each in ahead]
    return any(0 <= each < value.resolution * 1000 for each in ahead)


def _are_one_early_reading(
    old: _Reading, new: _Reading, seen: tuple[Observations, Observations], zone: float
) -> bool:
    """Whether each reading that may be the recorded value is, in its turn of the replay, the replayed one.

    A busy machine may slow a start before that reading in one run, and after it in the other.
    """
    olds, news = ((each.readings or [])[: _FIRST_READINGS + 1] for each in seen)
    turns = [turn for turn, reading in enumerate(olds) if _shows(old, reading, zone)]
    is_early = bool(turns) and turns[-1] < min(_FIRST_READINGS, len(news))
    return is_early and all(_shows(new, news[turn], zone) for turn in turns)


def come_from_readings(
    texts: tuple[str, str],
    seen: tuple[Observations, Observations],
    now: Moment,
    passed: Sequence[Moment],
    utc_offset: float,
    *,
    is_at_end: bool,
) -> bool:
    """Whether each value lies equally far from a reading, the two made at one point of the runs."""
    old, new = map(_read, texts)
    assert old and new
    theirs, unit = seen[1].readings or [], round(max(old.resolution, new.resolution) * 1000)
    lead = round((new.seconds - old.seconds) * 1000)
    if old.form == "face":
        lead = (lead + DAY * 500) % (DAY * 1000) - DAY * 500
    zone = utc_offset * 1000
    slack = _SAME_POINT_OF_FINE_TIMES if old.resolution == _FINEST else _SAME_POINT
    # Whole seconds are easily one apart, so readings before a request are paired by their turn.
    lasts = map(_last_readings, seen, (now.recorded, now.replayed))
    if any(
        (b + zone) // unit - (a + zone) // unit == lead / unit for a, b in zip(*lasts, strict=False)
    ):
        return True
    if _are_one_early_reading(old, new, seen, zone):
        return True
    for reading in _readings_to_try(old, seen[0], now, passed, utc_offset, is_at_end=is_at_end):
        index = bisect_right(passed, reading / 1000, key=lambda moment: moment.recorded)
        ends = passed[max(index - 1, 0)], passed[index] if index < len(passed) else now
        if reading > now.recorded * 1000 + _SAME_POINT:
            continue
        skews = [(moment.replayed - moment.recorded) * 1000 for moment in ends]
        start = (reading + zone) // unit * unit - zone + lead
        low = max(start - 1, reading + min(skews) - slack)
        high = min(start + unit, reading + max(skews) + slack)
        if bisect_left(theirs, low) < bisect_right(theirs, high):
            return True
    return False


def _time_in(uuid: str) -> float:
    if len(uuid) == _ULID_LENGTH:
        return int(uuid[:10].lower().translate(_FROM_CROCKFORD), 32) / 1000
    digits = uuid.replace("-", "")
    if digits[12] == "1":  # it counts from the calendar reform, in tenths of a microsecond
        return int(digits[13:16] + digits[8:12] + digits[:8], 16) / 1e7 - 12219292800
    if digits[12] == "6":
        return int(digits[:12] + digits[13:16], 16) / 1e7 - 12219292800
    return int(digits[:12], 16) / 1000 if digits[12] == "7" else -math.inf


def were_made_in_their_runs(recorded: str, replayed: str, start: Moment, now: Moment) -> bool:
    """Whether both are uuids or ULIDs that hold a time, each between its run's start and now."""
    spans = (start.recorded, now.recorded), (start.replayed, now.replayed)
    return all(
        first - _SLACK <= _time_in(uuid) <= last + _JITTER
        for uuid, (first, last) in zip((recorded, replayed), spans, strict=True)
    )


def are_measured_spans(recorded: str, replayed: str, start: Moment, now: Moment) -> bool:
    """Whether both are as Python prints a difference of two times, and fit into their runs so far."""
    lengths = now.recorded - start.recorded, now.replayed - start.replayed
    for text, length in zip((recorded, replayed), lengths, strict=True):
        span = _read(text) if re.fullmatch(r"\d:\d\d:\d\d\.\d{6}(?<!0000)", text) else None
        if not (span and span.seconds <= length + _SLACK):
            return False
    return True
