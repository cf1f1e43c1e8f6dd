"""Says whether the world could tell an edited agent's bare runs from those of the unedited one."""

import difflib
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from bench.mutation.masking import RANDOM_ID, Mask
from bench.mutation.observing import Request, Run
from bench.mutation.subjects import Subject

JITTER = 0.3
"""A wait that moves by fewer seconds has not changed."""
CHANGED_WAIT = 0.7
"""One that moves by more has. Between the two, the oracle does not decide."""
_LOGGED_ERROR = re.compile(r"\b(ERROR|CRITICAL)\b|^Exception in thread")
_ORDER = "order of files and requests"
_FRAME = re.compile(r'\s+File "(.*)", line \d+(.*)')

type Account = dict[str, str]
"""What the world saw of one run, by part, with made-up values masked."""


@dataclass(frozen=True)
class Finding:
    world: Literal["differed", "same", "undecided"]
    kind: str = ""
    """The parts that differed, or why there is no decision."""
    detail: str = ""


class Unsteady(Exception):
    """The unedited agent's own runs differ, so nothing can be learnt from an edited one."""


def failures(stderr: str) -> str:
    """Logged errors and tracebacks. A frame keeps its file and function, but not its line."""
    kept, is_in_traceback = [], False
    for line in stderr.splitlines():
        if frame := _FRAME.fullmatch(line):
            kept.append("".join(frame.groups()))
            is_in_traceback = True
        elif is_in_traceback and line.startswith(" "):
            continue  # the source text, which a rename changes
        elif is_in_traceback or _LOGGED_ERROR.search(line):
            kept.append(line)
            is_in_traceback = False
    return "\n".join(kept)


def _in_set_order(requests: Sequence[Request], subject: Subject, reads: bool) -> list[Request]:
    """Sorts neighbours that the agent sends side by side, and with `reads` all neighbouring GETs."""

    def is_free(request: Request) -> bool:
        return request.path.startswith(subject.concurrent) or (reads and request.method == "GET")

    def content(request: Request) -> str:
        return RANDOM_ID.sub("", request.text)

    groups = itertools.groupby(requests, is_free)
    return [
        each for free, group in groups for each in (sorted(group, key=content) if free else group)
    ]


def _account(run: Run, subject: Subject, *, free_reads: bool = False) -> Account:
    requests = _in_set_order(run.requests, subject, free_reads)
    parts = {
        "requests": [request.text for request in requests],
        "stdout": [run.stdout],
        "exit status": [str(run.status)],
        "errors": [failures(run.stderr)],
        **{f"files in {top}": [] for top in ("project", "home", "tmp")},
    }
    for path, state in sorted(run.files.items()):
        parts[f"files in {path.split('/')[0]}"].append(f"{path} {state}")
    parts[_ORDER] = [
        f"before {request.method} {request.path}: {change}"
        for request in requests
        if not (free_reads and request.method == "GET")
        for change in request.changed_files
    ]
    mask = Mask(run, subject.made_up)
    return {part: mask("\n".join(texts)) for part, texts in parts.items()}


def _first_difference(before: str, after: str) -> str:
    old, new = before.split("\n"), after.split("\n")
    opcodes = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    _, a, b, c, d = next(opcode for opcode in opcodes if opcode[0] != "equal")
    sides = "\n".join(old[a:b]), "\n".join(new[c:d])
    shared = sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, *sides)))
    start = max(0, shared - 50)
    return " became ".join(repr(side[start : start + 120]) for side in sides)


def _difference(before: Account, after: Account) -> Finding | None:
    if not (parts := [part for part in before if before[part] != after[part]]):
        return None
    # Any other change to a request or a file shows in their order too.
    parts = [part for part in parts if part != _ORDER] or parts
    return Finding(
        "differed", ", ".join(parts), _first_difference(before[parts[0]], after[parts[0]])
    )


def _waits(runs: Sequence[Run]) -> list[float]:
    """The shortest of each wait between two requests, since a busy machine mostly lengthens them."""
    each = [[b.arrived - a.arrived for a, b in itertools.pairwise(run.requests)] for run in runs]
    return [min(waits) for waits in zip(*each, strict=True)]


class Oracle:
    def __init__(self, subject: Subject, unedited: Sequence[Run]) -> None:
        self._subject, self._unedited = subject, []
        self._account = _account(unedited[0], subject)
        for run in unedited:
            self.learn(run)

    def learn(self, unedited: Run) -> None:
        if found := _difference(self._account, _account(unedited, self._subject)):
            raise Unsteady(f"its bare runs differ in their {found.kind}: {found.detail}")
        self._unedited.append(unedited)

    def judge(self, runs: Sequence[Run]) -> Finding:
        found = [_difference(self._account, _account(run, self._subject)) for run in runs]
        if not any(found):
            return self._judge_waits(runs)
        first = next(filter(None, found))
        if not all(found):
            return Finding("undecided", "only some of its runs differed", first.detail)
        accounts = [_account(r, self._subject, free_reads=True) for r in (self._unedited[0], *runs)]
        if all(account == accounts[0] for account in accounts):
            return Finding("undecided", "only reads changed places", first.detail)
        return first

    def _judge_waits(self, runs: Sequence[Run]) -> Finding:
        pairs = zip(_waits(self._unedited), _waits(runs), strict=True)
        before, after = max(pairs, key=lambda pair: abs(pair[0] - pair[1]), default=(0, 0))
        moved = abs(after - before) - self._subject.random_wait
        if moved < JITTER:
            return Finding("same")
        detail = f"{before:.2f} s became {after:.2f} s"
        if moved > CHANGED_WAIT:
            return Finding("differed", "waits", detail)
        return Finding("undecided", "a wait moved by little more than jitter", detail)
