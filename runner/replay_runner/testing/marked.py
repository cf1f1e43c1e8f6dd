"""Records or replays one test that is marked `replay`, and decides its outcome.

The test runs in a pytest of its own, whose output `replay_pytest/alone.py` describes.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import click

from replay_runner.base.config import Project
from replay_runner.base.errors import InputError
from replay_runner.base.locations import store_path
from replay_runner.engine.console import Console
from replay_runner.engine.record import record
from replay_runner.engine.replay import replay
from replay_runner.trace.outcome import outcome
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store
from replay_runner.verdict.compare import compare
from replay_runner.verdict.report import Divergence
from replay_runner.views.report import render
from replay_runner.views.text import safe

_FAILURE_HEADING = "\n---- pytest's account of the failure ----\n"
_OUTCOME = re.compile(r"\n(PASSED|FAILED|SKIPPED|XFAILED|XPASSED) (.*)\n")
_PLAIN_TEST = re.compile(r"(?:[A-Za-z0-9]\w*/)*\w+\.py(?:::\w+)+(?:\[[a-z0-9_-]+\])?", re.ASCII)
_LONGEST_NAME = 100


@dataclass(frozen=True)
class Result:
    outcome: str
    text: str = ""
    """A failure's account, whose first line sums it up, or the reason of a skip or an xfail."""
    stdout: str = ""
    stderr: str = ""
    saved: str = ""
    """The file that was written."""


def name_of(test: str) -> str:
    """Returns the trace's id for a node id. It ends in a digest where the rest could be another's."""
    name = re.sub(r"\.py::|::|/", ".", test).replace("[", "-").removesuffix("]")
    is_plain = _PLAIN_TEST.fullmatch(test) and Store.is_valid_id(name)
    if is_plain and len(name) <= _LONGEST_NAME:
        return name
    digest = hashlib.sha256(os.fsencode(test)).hexdigest()[:10]
    readable = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII).strip("._-")[:_LONGEST_NAME]
    return f"{readable or 'test'}--{digest}"


def _result_in(trace: Trace, test: str) -> Result:
    """Reads what the test's process said. Without its word and its exit status, it has failed."""
    printed, errors = (trace.stream_bytes(n).decode(errors="replace") for n in ("stdout", "stderr"))
    errors, _, account = errors.partition(_FAILURE_HEADING)
    lines = [m for m in _OUTCOME.finditer(printed) if f"{m[2]} (".startswith(f"{test} (")]
    word, reason = "FAILED", ""
    if lines:
        word, reason = lines[-1][1], lines[-1][2][len(test) + 2 : -1]
        printed = printed[: lines[-1].start()] + printed[lines[-1].end() :]
    ended = trace.exit
    if word == "FAILED" or not (trace.complete and ended) or ended.status or ended.stopped_by:
        ending = f"the test's process did not end properly ({outcome(ended)})"
        word, reason = "FAILED", account.strip() or ending
    return Result(word, safe(reason), safe(printed), safe(errors))


def _follows_from_the_failure(divergence: Divergence) -> bool:
    return divergence.path.startswith(("exit", "stderr")) or (
        divergence.path.startswith("stdout") and "FAILED" in str(divergence.replayed)
    )


class MarkedTest:
    """A test of the project in the current folder. `test` is its node id from there."""

    def __init__(self, test: str, command: Sequence[str]) -> None:
        self._test, self._command = test, command
        self._project = Project.find()
        self._store = Store(store_path(self._project.root))
        self._name = name_of(str(Path.cwd().relative_to(self._project.root) / test))

    def run(self, to_record: Literal["missing", "all"] | None) -> Result:
        recording = self._store.open(self._name) if self._name in self._store.ids() else None
        if to_record and not recording:
            return self._record()
        if not recording:
            raise InputError("no recording")
        return self._replay(recording)

    def _record(self) -> Result:
        scratch = os.path.join(tempfile.gettempdir(), f"pytest-{os.urandom(4).hex()}")
        command = [*self._command, f"--basetemp={scratch}", self._test]
        made = record(self._project, self._store, command, Console(), trace_id=self._name)
        return _result_in(made.trace, self._test)

    def _replay(self, recording: Trace) -> Result:
        replayed = replay(self._project, self._store, recording, Console(), code="current")
        report, result = compare(recording, replayed), _result_in(replayed, self._test)
        if report.verdict != "diverged":
            return result
        return replace(
            result, outcome="FAILED", text=result.text + "\n" + click.unstyle(render(report))
        )
