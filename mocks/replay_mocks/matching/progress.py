"""Recognises progress bars and curl's meter, whose speeds and number of updates are measured anew."""

import re
from collections.abc import Callable

from replay_mocks.codecs import lazy

_HEAD = "Dload  Upload   Total   Spent    Left"
_AMOUNT = r" {0,6}\d[\d.]{0,6}[kMGTP]?"
_TIME = r" {1,3}[\d:-]{7,8}"
_UPDATE = lazy.compile(
    rf"[\r\n]((?:{_AMOUNT}\b){{6}})(?:{_AMOUNT}\b){{2}}(?:{_TIME}){{3}}{_AMOUNT}"
)
_METER = lazy.compile(rf"(?:{_UPDATE.pattern})+")
# A line that is drawn over and over, each time with a share of the whole or tqdm's count.
_FRAME = r"\r(?=[^\r\n]{0,400}?(?:\d%|\d/\d|\d\w{0,12} \[\d\d:\d\d))[^\r\n]{1,400}+"
_BAR = lazy.compile(rf"(?:{_FRAME}(?:\r {{0,400}}+(?=\r))?){{2,}}+")
_SPEED = lazy.compile(
    r"(?<=\[)[\d:]{5,8}(?:<[\d:?]{1,8})?, {1,6}[\d.?]{1,12} ?\w{0,12}/\w{1,12}"  # tqdm's
)


def _last_frame(bar: str) -> str:
    return _SPEED.sub("", bar.rstrip("\r ").rpartition("\r")[2])


def with_recorded_bars(recorded: str, replayed: str) -> tuple[str, list[tuple[str, str]]]:
    """Returns the replayed text with each recorded bar whose last frame is the same, and those pairs."""
    if "\r" not in recorded or _HEAD in recorded:
        return replayed, []
    return _with_recorded(_BAR, recorded, replayed, lambda bar: _last_frame(bar[0]))


def with_recorded_meters(recorded: str, replayed: str) -> tuple[str, list[tuple[str, str]]]:
    """Returns the replayed text with each recorded meter that ends on the same sizes, and those pairs."""
    if _HEAD not in recorded or _HEAD not in replayed:
        return replayed, []
    return _with_recorded(_METER, recorded, replayed, lambda meter: meter[1].split())


def _with_recorded(
    pattern: re.Pattern[str], recorded: str, replayed: str, end: Callable[[re.Match[str]], object]
) -> tuple[str, list[tuple[str, str]]]:
    olds, pairs = pattern.finditer(recorded), []

    def as_recorded(new: re.Match[str]) -> str:
        old = next(olds, None)
        if not old or old[0] == new[0] or end(old) != end(new):
            return new[0]
        pairs.append((old[0], new[0]))
        return old[0]

    return pattern.sub(as_recorded, replayed), pairs
