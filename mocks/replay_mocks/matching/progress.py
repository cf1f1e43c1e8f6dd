"""Recognises curl's progress meter, whose speeds and number of updates are measured anew."""

import re

_HEAD = "Dload  Upload   Total   Spent    Left"
_AMOUNT = r" {0,6}\d[\d.]{0,6}[kMGTP]?"
_TIME = r" {1,3}[\d:-]{7,8}"
_UPDATE = re.compile(rf"[\r\n]((?:{_AMOUNT}\b){{6}})(?:{_AMOUNT}\b){{2}}(?:{_TIME}){{3}}{_AMOUNT}")
_METER = re.compile(rf"(?:{_UPDATE.pattern})+")


def with_recorded_meters(recorded: str, replayed: str) -> tuple[str, list[tuple[str, str]]]:
    """Returns the replayed text with each recorded meter that ends on the same sizes, and those pairs."""
    if _HEAD not in recorded or _HEAD not in replayed:
        return replayed, []
    olds, pairs = _METER.finditer(recorded), []

    def as_recorded(new: re.Match[str]) -> str:
        old = next(olds, None)
        if not old or old[0] == new[0] or old[1].split() != new[1].split():
            return new[0]
        pairs.append((old[0], new[0]))
        return old[0]

    return _METER.sub(as_recorded, replayed), pairs
