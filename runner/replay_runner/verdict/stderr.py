"""Compares standard error. Another failure diverges, and any other change is listed."""

import os
import re
from collections import defaultdict, deque
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import zip_longest

from replay_mocks.matching.differences import ABSENT, Difference
from replay_mocks.matching.doubts import Doubt
from replay_mocks.matching.fields import body_fields
from replay_runner.calls.ownership import Ownership
from replay_runner.trace.reader import Trace
from replay_runner.verdict.ending import MOST_REPORTED, Ending
from replay_runner.verdict.failures import Failure, Frame, failures_in
from replay_runner.verdict.findings import Findings
from replay_runner.verdict.own_state import own_state
from replay_runner.verdict.report import Place
from replay_runner.verdict.results import steps_of_lines

_PATH = ("stderr",)
_OF_LIBRARIES = re.compile(r"/(?:site-packages|dist-packages|node_modules)/")
_DIGITS = re.compile(r"[\da-f-]*\d[\da-f-]*")
# A logger's note of where it was called moves with each edit above that place.
_LINE_NUMBER = re.compile(
    r'(?:(?<=\.py)|(?<=\.js)|(?<=\.ts)):\d+|(?<="lineno": )\d+|(?<=\w):\d+(?= - )'
)
_END_LINES = 8
_ALIKE = 0.6


def text_of(trace: Trace) -> str:
    return os.fsdecode(trace.stream_bytes("stderr"))


def end_of_stderr(trace: Trace) -> str:
    return "\n".join(text_of(trace).rstrip().split("\n")[-_END_LINES:])


def _own_frames(frames: list[Frame], workspace: str) -> list[Frame]:
    """Returns the project's frames, down to a hooked tool, which does not run in a replay."""
    own = []
    for frame in frames:
        if frame.file.endswith("replay_hooks.py"):
            break
        if frame.file.startswith(f"{workspace}/") and not _OF_LIBRARIES.search(frame.file):
            own.append(frame._replace(file=frame.file.removeprefix(f"{workspace}/")))
    return own


def _code_of(trace: Trace, path: str) -> str:
    held = trace.objects.contents(item for item in trace.snapshot if item.path == path)
    return "".join(os.fsdecode(data) for _, data in held)


def _shape(failure: Failure) -> str:
    return _DIGITS.sub("#", failure.message)


class StderrComparer:
    def __init__(self, old: Ownership, new: Ownership, ending: Ending, findings: Findings) -> None:
        self._traces, self._ending, self._findings = (old.trace, new.trace), ending, findings
        self._steps = [steps_of_lines(trace, "stderr") for trace in self._traces]
        self._had_tools = bool(old.servers or old.tools)
        self._is_same_program = own_state(old.trace.run, new.trace.run) is not None

    def compare(self, *, has_other_exit: bool) -> None:
        """With `has_other_exit`, the exception that ended a run has been reported already."""
        texts = list(map(text_of, self._traces))
        if texts[0] == texts[1]:
            return
        olds, news = map(failures_in, texts)
        for side, trace in zip((olds, news), self._traces, strict=True):
            if has_other_exit and trace.exit and trace.exit.exception and side:
                side.pop()
        count = len(self._findings.divergences)
        self._compare_failures(olds, news)
        if len(self._findings.divergences) == count and not has_other_exit:
            self._list_first_change(*texts)

    def _place(self, old: int | None, new: int | None) -> Place:
        step = None if old is None else self._steps[0](old)
        replay_step = None if new is None else self._steps[1](new)
        return Place(step=step or self._ending.last_step, replay_step=replay_step)

    def _list_first_change(self, old: str, new: str) -> None:
        pairs = enumerate(zip_longest(old.split("\n"), new.split("\n"), fillvalue=ABSENT))
        line, pair = next((line, pair) for line, pair in pairs if pair[0] != pair[1])
        reason = (
            f"standard error differs from line {line + 1} on, in lines that do not read as errors"
        )
        self._findings.tolerate(self._place(line, line), [Difference(_PATH, *pair, reason)])

    def _compare_failures(self, olds: list[Failure], news: list[Failure]) -> None:
        """Pairs failures by their words, since those of threads and processes come in any order."""
        alike: dict[str, dict[str, deque[Failure]]] = defaultdict(lambda: defaultdict(deque))
        for old in olds:
            alike[_shape(old)][old.message].append(old)
        unequal = []
        for new in news:
            if equal := alike[_shape(new)].get(new.message):
                self._compare_places(equal.popleft(), new)
            else:
                unequal.append(new)
        left = {
            shape: deque(f for same in by.values() for f in same) for shape, by in alike.items()
        }
        extra = []
        for new in unequal:
            if similar := left.get(_shape(new)):
                self._compare_messages(similar.popleft(), new)
            else:
                extra.append(new)
        missing = sorted((old for same in left.values() for old in same), key=lambda old: old.line)
        for pair in list(zip_longest(missing, extra))[:MOST_REPORTED]:
            if all(pair):
                self._compare_messages(*pair)
            else:
                self._report_one_sided(*pair)

    def _compare_messages(self, old: Failure, new: Failure) -> None:
        values = (body_fields(os.fsencode(_LINE_NUMBER.sub("", f.message))) for f in (old, new))
        comparison = self._ending.compare(next(values), next(values), _PATH)
        if not comparison.real:
            self._compare_places(old, new)
            return
        difference = replace(
            comparison.real[0], path=_PATH, recorded=old.message, replayed=new.message
        )
        place = self._place(old.line, new.line)
        cause = "exception changed" if old.frames and new.frames else "logged error changed"
        if _shape(old) == _shape(new) or self._is_same_program or not (old.frames or new.frames):
            self._findings.doubt(place, difference, Doubt.LOGGED_ERROR, cause)
        else:
            self._findings.changed(place, difference, cause)

    def _compare_places(self, old: Failure, new: Failure) -> None:
        olds, news = (
            _own_frames(failure.frames, trace.run.workspace)
            for failure, trace in zip((old, new), self._traces, strict=True)
        )
        for was, now in zip_longest(olds[::-1], news[::-1]):
            if not (was and now and (was.is_same_place(now) or self._was_edited(was, now))):
                difference = Difference(_PATH, str(was or ""), str(now or ""), new.message)
                cause = "exception raised at another place"
                self._findings.changed(self._place(old.line, new.line), difference, cause)
                return

    def _was_edited(self, was: Frame, now: Frame) -> bool:
        """Whether one statement has taken the other's place: each is in only its own run's code."""
        if (was.file, was.function) != (now.file, now.function) or not (was.source and now.source):
            return False
        old, new = (_code_of(trace, was.file) for trace in self._traces)
        is_replaced = was.source in old and was.source not in new and now.source not in old
        return is_replaced and SequenceMatcher(None, was.source, now.source).ratio() > _ALIKE

    def _report_one_sided(self, old: Failure | None, new: Failure | None) -> None:
        either = old or new
        assert either
        if old and self._had_tools:
            return  # it may be a tool's, and the change of the text is listed
        what = "exception" if either.frames else "logged error"
        cause = f"new {what}" if new else f"{what} is gone"
        place = self._place(old.line if old else None, new.line if new else None)
        difference = Difference(
            _PATH, old.message if old else ABSENT, new.message if new else ABSENT
        )
        if self._is_same_program or not either.frames:
            self._findings.doubt(place, difference, Doubt.LOGGED_ERROR, cause)
        else:
            self._findings.changed(place, difference, cause)
