"""Records or replays one test that is marked `replay`, and decides its outcome.

The test runs in a pytest of its own, whose output `replay_pytest/alone.py` describes.
"""

import contextlib
import hashlib
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import click

from replay_runner.base import folders
from replay_runner.base.config import Project
from replay_runner.base.errors import InputError
from replay_runner.base.locations import SAVED_FOLDER, store_path
from replay_runner.engine import accept, foreign, trust
from replay_runner.engine.console import Console
from replay_runner.engine.record import record
from replay_runner.engine.replay import replay
from replay_runner.formats.saved.folder import SavedFolder
from replay_runner.trace import lineage
from replay_runner.trace.outcome import outcome
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store
from replay_runner.verdict.compare import compare
from replay_runner.verdict.report import Divergence
from replay_runner.views.report import render
from replay_runner.views.text import one_line, safe
from replay_runner.workflows.baselines import saving

_FAILURE_HEADING = "\n---- from pytest ----\n"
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
    ignored: Sequence[str] = ()
    """The files that the recording read, and that git keeps out of a clone."""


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


def _follows_from_a_failure(divergence: Divergence) -> bool:
    """Whether it is only the failed test's exit status, traceback or line of outcome."""
    is_outcome = divergence.path == "stdout" and str(divergence.replayed).startswith("FAILED ")
    return is_outcome or divergence.path in ("exit", "stderr")


class MarkedTest:
    """A test of the project in the current folder. `test` is its node id from there."""

    def __init__(self, test: str, command: Sequence[str]) -> None:
        self._test, self._python, self._project = test, command[0], Project.find()
        python = "python" if self._project.config.sandbox.image else command[0]
        self._command = python, *command[1:]
        self._root, self._store = self._project.root, Store(store_path(self._project.root))
        self._name = name_of(str(Path.cwd().relative_to(self._root) / test))
        self._file = f"{SAVED_FOLDER}/{self._name}.yaml"

    def run(self, to_record: Literal["missing", "all"] | None) -> Result:
        try:
            recording = self._saved()
        except InputError:
            if to_record != "all":
                raise
            recording = None
        was_skipped = recording and _result_in(recording, self._test).outcome == "SKIPPED"
        if to_record == "all" or (to_record and (not recording or was_skipped)):
            return self._record(saves_a_skip=not recording)
        if not recording:
            raise InputError(
                f"no recording in {self._file}.\n\nRun pytest with --replay-record=missing "
                "to make one. That is a real run."
            )
        return self._replay(recording)

    def _saved(self) -> Trace | None:
        """Returns what the test's file holds. The store's traces do not count, since a clone lacks them."""
        with lineage.changing(self._store) as marks:
            trace_id = SavedFolder(self._root, self._store, marks).load(self._name)
        return self._store.open(trace_id) if trace_id else None

    def _record(self, *, saves_a_skip: bool) -> Result:
        store, name, remarks = self._store, self._name, list[str]()
        with lineage.changing(store) as marks:  # or this run would hold what other workers save
            SavedFolder(self._root, store, marks).prepare()
        trace_id = lineage.next_id(store, name) if store.folder(name).exists() else name
        # pytest would number its folder after earlier sessions', and clear old ones away.
        scratch = os.path.join(tempfile.gettempdir(), f"pytest-{os.urandom(6).hex()}")
        command = [*self._command, f"--basetemp={scratch}", self._test]
        try:
            made = record(self._project, store, command, Console(remarks.append), trace_id=trace_id)
            if made.exit.stopped_by == "interrupt":
                raise KeyboardInterrupt
            result = _result_in(made.trace, self._test)
            if result.outcome == "FAILED":
                kept = f"The run was not saved. Read it with: replay show {trace_id}"
                return replace(result, text=_joined(result.text, *_news(remarks), kept))
            if result.outcome == "SKIPPED" and not saves_a_skip:
                return result
            saved = saving.save(self._root, store, [trace_id], name=name, with_seed=False)
            return replace(
                result, saved=str(self._root / self._file), ignored=sorted(saved.left_out)
            )
        finally:
            for folder in (scratch, f"{scratch}-cache"):
                folders.remove(Path(folder))
            self._retire_unless_saved(trace_id)

    def _retire_unless_saved(self, trace_id: str) -> None:
        """Keeps a failed or interrupted run out of sweeps."""
        with contextlib.suppress(InputError), lineage.changing(self._store) as marks:
            key = lineage.key_of(trace_id, Trace(self._store.folder(trace_id)).run.created)
            if key not in marks.saved.values():
                marks.retired.append(key)

    def _replay(self, recording: Trace) -> Result:
        if recording.run.command[-1:] != (self._test,):
            raise InputError(
                f"{self._file} is the recording of another test. "
                "Record this one with --replay-record=all."
            )
        command = recording.run.command
        if not recording.run.image_digest:  # today's pytest chooses the Python, whichever recorded
            command = self._python, *command[1:]
        remarks: list[str] = []
        if trust.is_from_bundle(recording):
            played, given = recording, command
        else:
            played, given = foreign.with_command(self._project, recording, command), ()
        replayed = replay(
            self._project,
            self._store,
            played,
            Console(remarks.append),
            code="current",
            command=given,
        )
        report, result = compare(recording, replayed), _result_in(replayed, self._test)
        if report.verdict != "diverged":
            return result
        has_failed = result.outcome == "FAILED"
        causes = [d for d in report.divergences if not (has_failed and _follows_from_a_failure(d))]
        if not causes:
            return replace(result, text=_joined(result.text, f"Next: replay show {replayed.id}"))
        gist = f"the run diverged at step {causes[0].step}: {one_line(causes[0].cause)}"
        if result.outcome == "SKIPPED":
            gist = f"the test was skipped ({result.text}), and its recording differs"
        shown = report.model_copy(update={"divergences": tuple(causes), "stderr_end": ""})
        remedy = "If the change is intended, record the test again with --replay-record=all"
        if not (has_failed or accept.obstacle(replayed, report)):
            remedy += f", or keep its answers with: replay accept {replayed.id}"
        account = result.text if has_failed else ""
        text = _joined(gist, account, click.unstyle(render(shown)), *_news(remarks), remedy)
        return replace(result, outcome="FAILED", text=text)


def _news(remarks: Sequence[str]) -> list[str]:
    """Returns the engine's remarks, but for the one with which every run begins."""
    return [safe(text) for text in remarks if not text.startswith(("recording ", "replaying "))]


def _joined(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))
