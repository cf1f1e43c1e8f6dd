"""Word-level differences between two texts."""

import json
import re
from difflib import SequenceMatcher
from typing import Any

_WORDS = re.compile(r"\w+|\s+|[^\w\s]")
_MOST_WORDS_ALIGNED = 3000
_SHOWN = 60


def as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def shared_start(first: list[str], second: list[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def segments(recorded: str, replayed: str) -> list[tuple[str, str]]:
    """Cuts both texts into pairs of pieces that are equal where nothing changed."""
    old, new = _WORDS.findall(recorded), _WORDS.findall(replayed)
    head = shared_start(old, new)
    tail = shared_start(old[head:][::-1], new[head:][::-1])
    old_middle, new_middle = old[head : len(old) - tail], new[head : len(new) - tail]
    pairs = [(old_middle, new_middle)]
    if max(len(old_middle), len(new_middle)) <= _MOST_WORDS_ALIGNED:
        codes = SequenceMatcher(None, old_middle, new_middle).get_opcodes()
        pairs = [(old_middle[a:b], new_middle[c:d]) for _, a, b, c, d in codes]
    merged: list[tuple[str, str]] = []
    for before, after in [(old[:head],) * 2, *pairs, (old[len(old) - tail :],) * 2]:
        pair = "".join(before), "".join(after)
        # A lone space between two changed words makes one change, not two.
        if pair[0] != pair[1] and len(merged) > 1 and merged[-1][0] == merged[-1][1] == " ":
            space, earlier = merged.pop(), merged.pop()
            pair = earlier[0] + space[0] + pair[0], earlier[1] + space[1] + pair[1]
        if any(pair):
            merged.append(pair)
    return merged


def edits(recorded: Any, replayed: Any) -> frozenset[tuple[str, str]]:
    pairs = segments(as_text(recorded), as_text(replayed))
    return frozenset((old.strip(), new.strip()) for old, new in pairs if old != new)


def _short(value: object) -> str:
    text = as_text(value)
    return (text[: _SHOWN - 1] + "…" if len(text) > _SHOWN else text) or "(nothing)"


def short_change(old: Any, new: Any, *, whole: bool = False) -> str:
    """Returns `old → new` in a line. Of prose it shows the first words that changed, unless `whole`."""
    if isinstance(old, str) and isinstance(new, str) and " " in old and not whole:
        old, new = next(((a, b) for a, b in segments(old, new) if a != b), (old, new))
    return f"{_short(old)} → {_short(new)}"
