"""Works out what a terminal showed for a stream of output."""

import codecs
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from inspect import signature

import pyte
from pyte.screens import Margins, wcwidth

from replay_runner.verdict.sequences import SEQUENCE

# pyte's own parser draws the text of sequences that it does not know, and fails on some.
_TOKEN = re.compile(
    SEQUENCE.pattern + r"|(?P<text>[^\x00-\x1f\x7f]++)|(?P<control>[\x00-\x1f\x7f])"
)
_UNFINISHED = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+|[]PX^_][^\x07\x1b]{0,8192}+\x1b?|[ -/]*+)\Z")
_QUESTION = re.compile(
    r"\x1b\[(?:[>=]?0?c|\??\d+n|>0?q|\?u|\??\d+\$p|1[468]t)|\x1b\].*;\?(?:\x07|\x1b\\)"
)
_NUMBERS = re.compile(r"\d{0,5}(?:;\d{0,5})*")
_ALTERNATE_SCREEN = {"47", "1047", "1049"}
_IGNORED = "mnc"  # colours, and questions to the terminal
_LARGEST = 1000
_CSI = {
    final: (name, len(signature(getattr(pyte.Screen, name)).parameters) - 1)
    for final, name in (pyte.Stream.csi | {"s": "save_cursor", "u": "restore_cursor"}).items()
    if final not in _IGNORED
}


@dataclass
class _Row:
    """What is known of one row of the screen, which it keeps as it scrolls."""

    text: str = ""
    before: str = ""
    """Its last text that was not blank."""
    is_held: bool = False
    continues: bool = False


class Display(pyte.Screen):
    """A screen that remembers what scrolled away, and each text that a row held for a while."""

    def __init__(self, rows: int, columns: int) -> None:
        self.scrolled: list[str] = []
        self.shown: dict[str, None] = {}
        """Every text that a row had, and that was drawn over or taken away."""
        self.held: dict[str, None] = {}
        """Those that were there at an input, or when their whole screen was taken away."""
        self.redrawn: dict[tuple[str, str], None] = {}
        """Each text with the one that took its place in the same row."""
        self.questions = 0
        """How often the terminal was asked something, such as where its cursor is."""
        self._rows: dict[int, _Row] = defaultdict(_Row)
        self._unfinished_line = self._unparsed = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._drawn_to: tuple[int, int] | None = None
        self._is_drawing = False
        self._main: tuple[dict[int, _Row], dict[int, object], tuple[int, int]] | None = None
        super().__init__(*_bounded(rows, columns)[::-1])

    def feed(self, data: bytes) -> None:
        text = self._unparsed + self._decoder.decode(data)
        unfinished = _UNFINISHED.search(text, max(0, len(text) - 8200))
        end = unfinished.start() if unfinished else len(text)
        self._unparsed = text[end:]
        for token in _TOKEN.finditer(text, 0, end):
            self.questions += bool(_QUESTION.fullmatch(token[0]))
            if token["text"]:
                self.draw(token["text"])
            elif token["final"]:
                self._control_sequence(token["parameters"], token["final"])
            elif name := pyte.Stream.basic.get(token["control"]):
                getattr(self, name)()
            elif token["escape"] == "c":
                self._clear()
                self.reset()
                self._note_rows()
            elif name := pyte.Stream.escape.get(token["escape"]):
                getattr(self, name)()

    def hold(self) -> None:
        """Notes that what is on the screen now was there to be read."""
        self._note_rows()
        for row in self._rows.values():
            row.is_held = bool(row.text)

    def set_size(self, rows: int, columns: int) -> None:
        """Grows the screen, and never shrinks it: what a smaller one would cut off was shown anyway."""
        rows, columns = _bounded(rows, columns)
        self.lines, self.columns = max(rows, self.lines), max(columns, self.columns)
        self.margins = None

    def visible(self) -> list[str]:
        """The lines on the screen. One that ran over several rows is whole."""
        lines = [self._unfinished_line]
        for y in range(self.lines):
            lines[-1] += self._text_of(y)
            if not self._rows[y].continues:
                lines[-1] = lines[-1].rstrip()
                lines.append("")
        return lines

    def finish(self) -> list[str]:
        """Returns the lines that are left to read, from the first that scrolled away."""
        self._leave_alternate_screen()
        self._note_rows()
        lines = [*self.scrolled, *self.visible()]
        while lines and not lines[-1]:
            lines.pop()
        return lines

    def draw(self, data: str) -> None:
        if not data.isascii():  # at any other character of no width, pyte drops the rest
            data = "".join(c for c in data if wcwidth(c) > 0 or unicodedata.combining(c))
        self._before_change()
        self._is_drawing = True
        super().draw(data)
        self._is_drawing = False
        self._drawn_to = self.cursor.y, self.cursor.x

    def index(self) -> None:
        top, bottom = self.margins or Margins(0, self.lines - 1)
        self._rows[self.cursor.y].continues = self._is_drawing
        if self.cursor.y == bottom:
            self._scroll(top, bottom, 1)
        else:
            self.cursor_down()

    def reverse_index(self) -> None:
        top, bottom = self.margins or Margins(0, self.lines - 1)
        if self.cursor.y == top:
            self._scroll(top, bottom, -1)
        else:
            self.cursor_up()

    def _control_sequence(self, parameters: str, final: str) -> None:
        if parameters.startswith("?") and final in "hl":
            modes = set(parameters[1:].split(";"))
            if modes & _ALTERNATE_SCREEN:
                (self._enter_alternate_screen if final == "h" else self._leave_alternate_screen)()
            if "7" in modes:
                (self.set_mode if final == "h" else self.reset_mode)(7, private=True)
        if final in _IGNORED or not _NUMBERS.fullmatch(parameters):
            return
        numbers = [int(number or 0) for number in parameters.split(";")]
        top, bottom = self.margins or Margins(0, self.lines - 1)
        if final in "STLM":
            count = min(numbers[0] or 1, self.lines) * (1 if final in "SM" else -1)
            start = top if final in "ST" else self.cursor.y
            if top <= start <= bottom:
                self._scroll(start, bottom, count, keeps=final == "S")
        elif final == "J" and numbers[0] == 3:
            self.held |= dict.fromkeys(filter(None, self.scrolled))
            self.shown |= self.held
            self.scrolled.clear()
        elif final in _CSI and not (final in "JK" and numbers[0] > 2):
            if final == "J" and (numbers[0] == 2 or (self.cursor.y, self.cursor.x) == (0, 0)):
                self._clear()
            if final in "JKPX@":
                # Erasing what is left of an old text, behind a new one, is a part of drawing it.
                is_to_the_right = final in "PX@" or numbers[0] == 0
                (self._before_change if is_to_the_right else self._note_rows)()
                self._rows[self.cursor.y].continues = False
            name, arity = _CSI[final]
            getattr(self, name)(*numbers[: 1 if final in "JKhl" else arity])
            if final == "J":
                for y in self.dirty:
                    self._rows[y].continues = False

    def _scroll(self, top: int, bottom: int, count: int, *, keeps: bool = True) -> None:
        """Scrolls the rows from `top` to `bottom`, upwards if `count` is positive."""
        self._note_rows()
        order = range(top, bottom + 1)[:: 1 if count > 0 else -1]
        for y in order[: abs(count)]:
            row = self._rows[y]
            if keeps and count > 0 and top == 0 and not self._main:
                self._unfinished_line += self._text_of(y)
                if not row.continues:
                    self.scrolled.append(self._unfinished_line.rstrip())
                    self._unfinished_line = ""
                continue
            row.is_held |= keeps and count > 0
            self._retire(row)
        for y in order:
            if top <= y + count <= bottom:
                self.buffer[y], self._rows[y] = self.buffer[y + count], self._rows[y + count]
            else:
                self.buffer.pop(y, None)
                self._rows.pop(y, None)

    def _clear(self) -> None:
        self.hold()
        if self._unfinished_line:
            self.scrolled.append(self._unfinished_line.rstrip())
            self._unfinished_line = ""

    def _enter_alternate_screen(self) -> None:
        if not self._main:
            self._note_rows()
            self._main = self._rows, dict(self.buffer), (self.cursor.y, self.cursor.x)
            self._rows = defaultdict(_Row)
            self.buffer.clear()

    def _leave_alternate_screen(self) -> None:
        if self._main:
            self.hold()
            for row in self._rows.values():
                self._retire(row)
            self._rows, buffer, (self.cursor.y, self.cursor.x) = self._main
            self.buffer.clear()
            self.buffer.update(buffer)  # type: ignore[arg-type]
            self._main = None

    def _before_change(self) -> None:
        """Notes the rows as drawn once the drawing goes on elsewhere, or goes back."""
        drawn_to = self._drawn_to
        if not drawn_to or drawn_to[0] != self.cursor.y or drawn_to[1] > self.cursor.x:
            self._note_rows()

    def _text_of(self, y: int) -> str:
        line = self.buffer[y]
        return "".join([line[x].data for x in range(min(max(line, default=-1) + 1, self.columns))])

    def _note_rows(self) -> None:
        for y in self.dirty:
            row, text = self._rows[y], self._text_of(y).strip()
            grew = text.startswith(row.text)
            if not grew:
                self._retire(row)
            if text and row.before not in ("", text) and not (row.text and grew):
                self.redrawn[row.before, text] = None
            row.text, row.before = text, text or row.before
        self.dirty.clear()

    def _retire(self, row: _Row) -> None:
        if row.text:
            self.shown[row.text] = None
            if row.is_held:
                self.held[row.text] = None
        row.is_held = False


def _bounded(rows: int, columns: int) -> tuple[int, int]:
    """Returns a size within the limit, or 24 by 80 for a terminal that was never given one."""
    return min(rows or 24, _LARGEST), min(columns or 80, _LARGEST)
