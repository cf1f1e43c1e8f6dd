"""Tells whether a replay's output has got as far as the recording's had at a cue."""

import re
from collections import Counter
from collections.abc import Iterable

from replay_runner.trace.reader import Trace
from replay_runner.trace.streams import Cue, Position, advanced, offsets_in

_WORD = re.compile(r"[^\W\d]+|\d+|\.")


def _words(lines: Iterable[str]) -> Counter[str]:
    """Counts the words. All numbers are one word, since a time or a count may differ."""
    return Counter("0" if word.isdigit() else word for word in _WORD.findall("\n".join(lines)))


class _ShownWords:
    def __init__(self, rows: int, columns: int) -> None:
        from replay_runner.verdict.display import Display  # pyte is slow to import

        self.display = Display(rows, columns)
        self._scrolled: Counter[str] = Counter()

    def after(self, data: bytes) -> Counter[str]:
        """Feeds `data` to the display, and returns the words that are then on the screen."""
        self.display.feed(data)
        self._scrolled.update(_words(self.display.scrolled))
        self.display.scrolled.clear()
        self._visible = _words(self.display.visible())
        self._visible["?"] = self.display.questions
        return self._visible

    def count(self, word: str) -> int:
        return self._scrolled[word] + self._visible[word]

    def count_beginnings(self, word: str) -> int:
        """Counts the words that begin so: a word being typed may be further on in one run."""
        longer = (count for other, count in self._visible.items() if other.startswith(word))
        return self._scrolled[word] + sum(longer)


class Prompts:
    """Tracks the output that a cue awaits: a pipe's position, or a terminal's words since the last cue."""

    def __init__(self, recording: Trace) -> None:
        streams = recording.run.streams
        self._on_terminal = streams.has_terminal
        self._recorded_output = recording.stream_bytes(streams.shown)
        self._offset, self._shown_up_to = offsets_in(self._recorded_output), 0
        self._recorded = _ShownWords(streams.rows, streams.columns)
        self._replayed = _ShownWords(streams.rows, streams.columns)
        self._unshown = bytearray()
        self._position: Position = 0, 0
        self._awaited: Position = 0, 0
        self._counts: dict[str, int] = {}
        self._missing: dict[str, int] = {}

    def note_output(self, data: bytes) -> None:
        self._position = advanced(self._position, data)
        if self._on_terminal:
            self._unshown += data

    def resize(self, rows: int, columns: int) -> None:
        for side in (self._recorded, self._replayed):
            side.display.set_size(rows, columns)

    def expect(self, cue: Cue) -> None:
        self._awaited = cue.output
        if self._on_terminal:
            end = max(self._shown_up_to, self._offset(cue.output))
            visible = self._recorded.after(self._recorded_output[self._shown_up_to : end])
            counts = {word: self._recorded.count(word) for word in visible}
            self._missing = {w: n for w, n in counts.items() if n > self._counts.get(w, 0)}
            self._shown_up_to, self._counts = end, counts

    def has_come(self) -> bool:
        if not self._on_terminal:
            return self._position >= self._awaited
        self._replayed.after(bytes(self._unshown))
        self._unshown.clear()
        shown = self._replayed
        return all(
            shown.count(word) >= count or shown.count_beginnings(word) >= count
            for word, count in self._missing.items()
        )
