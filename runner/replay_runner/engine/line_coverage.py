"""Finds which of the project's Python lines replays run, and writes them as coverage.py's data."""

import ast
import contextlib
import json
import os
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from replay_runner.engine import guest
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.replaying.clock import ReplayClock
from replay_runner.engine.replaying.variant import Variant
from replay_runner.engine.sandbox_session import SandboxSession
from replay_runner.sandbox.guest.own_code import is_own
from replay_runner.trace.events import Run
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.snapshot import parse_manifest

type _Lines = dict[str, set[int]]


class _LineCounter(Variant):
    """Counts one replay's lines. The replay must not be forked from a template."""

    def __init__(self) -> None:
        self._lines: _Lines = {}

    def describe(self, run: Run, redactor: Redactor) -> Run:
        self._workspace = workspace = run.workspace
        # Files that nothing runs are listed too, so that a report shows them as uncovered.
        self._lines = {
            item.path: set()
            for item in parse_manifest(run.snapshot.read())
            if item.path.endswith(".py") and is_own(os.path.join(workspace, item.path), workspace)
        }
        return run

    def attach(self, answerer: Answerer, clock: ReplayClock, session: SandboxSession) -> None:
        sandbox = session.sandbox
        sandbox.handlers["question"] = lambda *said: self._hear(guest.Question.read(sandbox, *said))
        sandbox.send("guest")

    def _hear(self, question: guest.Question) -> None:
        if question.verb == "guest":
            question.answer(guest.program(["line_counter"], workspace=self._workspace))
            return
        question.answer()
        match question.words:
            case (file, line) if line.isdecimal() and int(line):
                path = os.path.relpath(file, self._workspace)
                if path in self._lines:  # not a script that the agent wrote as it ran
                    self._lines[path].add(int(line))

    def save(self, folder: str) -> None:
        with tempfile.NamedTemporaryFile("w", dir=folder, suffix=".new", delete=False) as part:
            json.dump({path: sorted(lines) for path, lines in self._lines.items()}, part)
        os.rename(part.name, f"{part.name}.json")


@contextlib.contextmanager
def counting(folder: str) -> Iterator[Callable[[], Variant]]:
    """Yields the `variant` of one replay, in any process. With no folder, nothing is counted."""
    counter = _LineCounter()
    yield (lambda: counter) if folder else Variant
    if folder:
        counter.save(folder)


def _can_be_reported(path: str, ran: set[int]) -> bool:
    """One listed file that is not Python, such as a template, would end `coverage report`."""
    if ran:
        return os.path.isfile(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(Path(path).read_bytes())
    except (SyntaxError, OSError):
        return False
    return True


@contextlib.contextmanager
def collecting(file: Path | None, root: Path) -> Iterator[str]:
    """Yields the folder for `counting`. If all goes well, what was counted then replaces `file`."""
    if not file:
        yield ""
        return
    from coverage import CoverageData

    with tempfile.TemporaryDirectory(prefix="replay-coverage-") as folder:
        yield folder
        lines: _Lines = defaultdict(set)
        for part in Path(folder).glob("*.json"):
            for path, numbers in json.loads(part.read_text()).items():
                lines[str(root / path)].update(numbers)
        data = CoverageData(file)
        data.erase()
        data.add_lines({path: ran for path, ran in lines.items() if _can_be_reported(path, ran)})
        data.write()
