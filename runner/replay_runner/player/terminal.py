"""A terminal session as timed screens, in colour.

A trace knows how far the output had got at each key, and when. Between two such moments, the
output is spread evenly over the time.
"""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from replay_runner.trace.reader import Trace
from replay_runner.trace.streams import offsets_in
from replay_runner.verdict.display import Display
from replay_runner.verdict.screen import cues_of
from replay_runner.views import Document

_MOST_BYTES = 2 << 20
_FRAMES_A_SECOND = 10
_MOST_FRAMES_BETWEEN = 600
# Where a program has most likely finished drawing: a line's end, or the start or end of a redraw.
_PAUSE = re.compile(rb"\n|\x1b\[\?2026l|(?=\x1b\[H)")
_COLOUR_CODES = re.compile(r"\d{0,3}(?:;\d{0,3})*")

type _Run = tuple[str, str, str, str]
"""Text, its colour, its background, and its marks: `b`old, `i`talic, `u`nderlined, `r`eversed."""


def _style(cell: Any) -> tuple[str, str, str]:
    marks = "b" * cell.bold + "i" * cell.italics + "u" * cell.underscore + "r" * cell.reverse
    return cell.fg.replace("default", ""), cell.bg.replace("default", ""), marks


class _ColourDisplay(Display):
    def _control_sequence(self, parameters: str, final: str) -> None:
        if final == "m" and _COLOUR_CODES.fullmatch(parameters):
            self.select_graphic_rendition(*(int(code or 0) for code in parameters.split(";")))
        else:
            super()._control_sequence(parameters, final)

    def runs(self, y: int) -> tuple[_Run, ...]:
        line = self.buffer[y]
        cells = [line[x] for x in range(min(max(line, default=-1) + 1, self.columns))]
        alike = groupby(cells, _style)
        return tuple(("".join(cell.data for cell in same), *style) for style, same in alike)


def _moments(trace: Trace, data: bytes) -> Iterator[tuple[float, int, tuple[int, int] | None]]:
    """Yields each known time with how much had been written by then, and any new size."""
    offset = offsets_in(data)
    pieces = trace.streams(trace.run.streams.shown)
    yield min((piece.at for piece in pieces), default=0), 0, None
    for at, cue in cues_of(trace):
        yield cue.output_at, offset(cue.output), None
        yield at, offset(cue.output), cue.size
    yield trace.exit.at if trace.exit else max((p.at for p in pieces), default=0), len(data), None


def _cuts(trace: Trace, data: bytes) -> Iterator[tuple[float, int, tuple[int, int] | None]]:
    """Yields the moments, with more between them where much was written."""
    moments = list(_moments(trace, data))
    rate = min(_FRAMES_A_SECOND, _MOST_FRAMES_BETWEEN / max(moments[-1][0], 1))
    since, done = moments[0][:2]
    for at, end, size in moments:
        at, end = max(at, since), max(end, done)
        pauses = [found.end() for found in _PAUSE.finditer(data, done, end)]
        count = min(len(pauses), int((at - since) * rate))
        for number in range(count):
            pause = pauses[number * len(pauses) // count]
            yield since + (at - since) * (number + 1) / (count + 1), pause, None
        yield at, end, size
        since, done = at, end


def shown_stream(trace: Trace) -> str | None:
    """Returns the stream that holds what the terminal showed, or None if no output went to one."""
    streams = trace.run.streams
    return streams.shown if "terminal" in streams.kinds[1:] else None


def session(trace: Trace) -> Document | None:
    """Returns the screens, whose rows are places in one list of lines. None if there was no terminal."""
    streams = trace.run.streams
    if not shown_stream(trace):
        return None
    data = trace.stream_bytes(streams.shown)
    display, done = _ColourDisplay(streams.rows, streams.columns), 0
    lines: dict[tuple[_Run, ...], int] = {(): 0}
    frames: list[Document] = []
    for at, end, size in _cuts(trace, data):
        if (end := min(end, _MOST_BYTES)) > done:
            display.feed(data[done:end])
            done = end
            rows = [lines.setdefault(display.runs(y), len(lines)) for y in range(display.lines)]
            if rows != frames[-1]["rows"] if frames else any(rows):
                frames.append({"at": round(at, 3), "rows": rows})
        if size:
            display.set_size(*size)
    return {
        "rows": display.lines,
        "columns": display.columns,
        "lines": list(lines),
        "frames": frames,
        "is_cut": len(data) > _MOST_BYTES,
    }
