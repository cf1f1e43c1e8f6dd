"""Compares the files and folders that two runs made and removed again, as they do a lock file.

Scratch files are made and removed too, under names that differ in each run. A name therefore
counts only if the agent was given each word of it, in its code, its input or an answer.
"""

import re
from collections import defaultdict
from collections.abc import Callable

from replay_mocks.matching.differences import ABSENT, Difference
from replay_mocks.matching.doubts import Doubt
from replay_runner.trace.events import FileChange
from replay_runner.trace.reader import Trace
from replay_runner.verdict.ending import MOST_REPORTED, Ending
from replay_runner.verdict.findings import Findings
from replay_runner.verdict.report import Place

SCRATCH = re.compile(
    r"(?:^|/)(?:\.?tmp\.?\w{6,10}(?:[./]|$)|sed\w{6}$)|^/tmp/[a-z0-9_]{8}$|-(?:journal|wal|shm)$"
)
_WORD, _NUMBER = re.compile(r"[^\W_]+"), re.compile(r"\d+")
_ADDED_BY_LIBRARIES = frozenset(["tmp", "var", "run", "dev", "shm", "lock", "lck", "pid"])
_STATE = "made and removed"


def compare_removed_files(
    traces: tuple[Trace, Trace], counts: Callable[[str], bool], ending: Ending, findings: Findings
) -> None:
    changed = {change.path for trace in traces for change in trace.of_type(FileChange)}
    olds, news = ({fact.value for fact in trace.facts("made and removed")} for trace in traces)
    if traces[1].run.forked:  # its libraries were loaded, and used their scratch files, before it
        olds = {path for path in olds if path in news or not _is_in_scratch_folder(path, traces[0])}
    by_shape: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for path in sorted((olds ^ news) - changed):
        if counts(path) and not SCRATCH.search(path):
            by_shape[_NUMBER.sub("0", path)][path in news].append(path)
    reported = 0
    for gone, new in by_shape.values():
        if len(gone) == len(new) and not _have_given_numbers(gone[0], new[0], ending):
            continue
        for path in (*gone, *new):
            words = _WORD.findall(path)
            if reported < MOST_REPORTED and all(_is_given(word, ending) for word in words):
                reported += 1
                _report(path, ending, findings, is_new=path in news)


def _is_given(word: str, ending: Ending) -> bool:
    """Whether a word is not made up. A number at its end may be, as in `worker4711`."""
    stem = word.rstrip("0123456789")
    is_known = not stem or stem in _ADDED_BY_LIBRARIES
    return is_known or any(map(ending.comparer.gave_word, (word, stem)))


def _is_in_scratch_folder(path: str, trace: Trace) -> bool:
    home = trace.run.environment.get("HOME", "/home")
    return path.startswith(("/tmp/", "/var/tmp/")) and not path.startswith(home)


def _have_given_numbers(old: str, new: str, ending: Ending) -> bool:
    """Whether two names differ in numbers that the agent was given, unlike a process id or a time."""
    pairs = zip(_NUMBER.findall(old), _NUMBER.findall(new), strict=True)
    return all(ending.comparer.gave_word(n) for pair in pairs if pair[0] != pair[1] for n in pair)


def _report(path: str, ending: Ending, findings: Findings, *, is_new: bool) -> None:
    old, new = (ABSENT, _STATE) if is_new else (_STATE, ABSENT)
    difference = Difference(("files", path), old, new)
    if ending.compare(old, new, difference.path).real:  # a rule may cover it
        findings.doubt(
            Place(step=ending.last_step, subject=path), difference, Doubt.REMOVED_FILE,
            f"file {_STATE}" if is_new else f"file not {_STATE}", kind="extra" if is_new else "missing",
        )  # fmt: skip
