"""The agent's own code around the line that made a step, as it was in that run."""

import re

from replay_runner.trace.reader import Trace, as_damage
from replay_runner.views import Document

_BEFORE, _AFTER = 6, 4
_LONGEST_LINE = 300
# str.splitlines would also split at form feeds, which Python does not count as line ends.
_LINE_END = re.compile(r"\r\n|\r|\n")


class Sources:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._files: dict[str, list[str]] = {}

    def _lines(self, path: str) -> list[str]:
        if path not in self._files:
            items = [i for i in self._trace.snapshot if i.path == path and i.type == "file"]
            with as_damage(self._trace.id):
                data = b"".join(data for _, data in self._trace.objects.contents(items[-1:]))
            text = data.decode("utf-8-sig", errors="replace")
            self._files[path] = _LINE_END.split(text.rstrip()) if text else []
        return self._files[path]

    def around(self, where: str) -> Document | None:
        """Returns the lines around `agent.py:42`, or None if the trace does not hold that line."""
        if not (place := re.fullmatch(r"(.+):([0-9]{1,9})", where, re.DOTALL)):
            return None
        lines, line = self._lines(place[1]), int(place[2])
        if not 1 <= line <= len(lines):
            return None
        first = max(1, line - _BEFORE)
        shown = [text[:_LONGEST_LINE] for text in lines[first - 1 : line + _AFTER]]
        return {"path": place[1], "line": line, "first_line": first, "lines": shown}
