"""Tells spinners and counters from the rest of a screen, by how their rows were redrawn."""

import re
from collections.abc import Iterable, Iterator

from replay_runner.verdict.screen_words import Words, words_of

type Redraws = Iterable[tuple[str, str]]
"""Each text of a row, with the one that took its place."""
type Outline = tuple[Words, Words]
"""The words of a row before and after one that is left out."""

_LONGEST_ROW = 200
_LEAST_FRAMES = 3
_FRAME = re.compile(r"(\s*)([^\w\s]) (.+)")
_TIME = re.compile(
    r"\b(?:\d+(?:\.\d+)? ?(?:ms|s|m|h)\b(?: \d+[ms]\b)*|\d\d?(?::\d\d){1,2}\b(?: [AP]M\b)?)"
)
_LABEL = re.compile(r"\A[^\W\d][\w'-]*(?=\u2026|\.\.\.| for <time>)")
_LABEL_ALONE = words_of("<word>")


def outlines_of(words: Words) -> Iterator[Outline]:
    return ((words[:n], words[n + 1 :]) for n in range(min(len(words), _LONGEST_ROW)))


def _shape(words: Words) -> Words:
    return tuple("0" if word[-1].isdigit() else word for word in words)


class Spinners:
    """Finds spinners: signs at the start of a row that were seen to give way to other signs."""

    def __init__(self, redraws: Redraws, *, picks_words: bool) -> None:
        self._picks_words = picks_words
        signs: dict[Words, set[str]] = {}
        for pair in redraws:
            old, new = map(_FRAME.fullmatch, pair)
            if old and new and old[2] != new[2] and (key := self._key(old)) == self._key(new):
                signs.setdefault(key, set()).update(old[2], new[2])
        turning = {key: seen for key, seen in signs.items() if len(seen) >= _LEAST_FRAMES}
        self._rows = set(turning)
        if picks_words and any(key[:1] == _LABEL_ALONE for key in turning):
            self._rows.add(_LABEL_ALONE)  # it may be drawn only once before its counters join it
        # A dash or a star may as well begin an item of a list.
        self._signs = {sign for seen in turning.values() for sign in seen if not sign.isascii()}
        self._all_signs = set().union(*turning.values())

    def _without_chance(self, text: str) -> str:
        text = _TIME.sub("<time>", text)
        return _LABEL.sub("<word>", text) if self._picks_words else text

    def _key(self, frame: re.Match[str]) -> Words:
        return _shape(words_of(self._without_chance(frame[3])))

    def plain(self, row: str) -> str:
        frame = _FRAME.fullmatch(row)
        if not frame or frame[2] not in self._all_signs:
            return row
        if frame[2] in self._signs or self._key(frame) in self._rows:
            return f"{frame[1]}{frame[2]} {self._without_chance(frame[3])}"
        return row


class Movement:
    """Which rows were seen to move by themselves."""

    def __init__(self, redraws: Redraws) -> None:
        self._spinners: set[Words] = set()
        self._counters: set[Outline] = set()
        self._beginnings: set[str] = set()
        self._counted_on: set[str] = set()
        for before, after in redraws:
            old, new = words_of(before), words_of(after)
            if after.startswith(before):
                self._beginnings.add(before)
            elif old == new:
                self._spinners.add(old)
            elif len(old) == len(new):
                changed = [n for n, word in enumerate(old) if word != new[n]]
                if len(changed) == 1 or _shape(old) == _shape(new):
                    self._counters |= {(_shape(old[:n]), _shape(old[n + 1 :])) for n in changed}
                    self._counted_on.add(before)

    def counts(self, outline: Outline) -> bool:
        return (_shape(outline[0]), _shape(outline[1])) in self._counters

    def was_unfinished(self, row: str) -> bool:
        return row in self._beginnings

    def moves(self, row: str) -> bool:
        """Whether a row moves by itself. A counter at the value at which it came to rest does not."""
        words = words_of(row)
        return not words or words in self._spinners or row in self._counted_on
