"""Says which traces are baselines now, and under which names.

A name has one baseline. If the name has a file in `replays/`, that file decides which it is.
Otherwise it is the newest trace of the name that was not taken back.
"""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import count
from typing import Literal

from replay_runner.base.errors import InputError
from replay_runner.base.locations import MARKS_FILE
from replay_runner.trace.index import Summary
from replay_runner.trace.store import Store

_LONGEST_NAME = 120

type Standing = Literal["baseline", "superseded", "retired", "undone", "no longer saved", "replay"]


def key_of(trace_id: str, created: float) -> str:
    """Returns what marks know a trace by. An id alone can be erased and given to another trace."""
    return f"{trace_id} {created!r}"


def id_in(key: str) -> str:
    return key.partition(" ")[0]


@dataclass
class Marks:
    """What the user has decided about a store's traces, which are given by their keys."""

    retired: list[str] = field(default_factory=list)
    undone: list[str] = field(default_factory=list)
    accepted: list[list[str]] = field(default_factory=list)
    """The traces that each `accept` made, the last one last."""
    saved: dict[str, str] = field(default_factory=dict)
    """The trace that each name in `replays/` holds now."""
    names: dict[str, str] = field(default_factory=dict)
    """The name of each trace that has ever been in `replays/`."""
    files: dict[str, str] = field(default_factory=dict)
    """The trace for each digest of saved files, so that they are read only once."""


def marks_of(store: Store) -> Marks:
    path = store.root / MARKS_FILE
    try:
        return Marks(**json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return Marks()
    except (ValueError, TypeError):
        raise InputError(
            f"{path} is damaged. Delete it, and repeat any `replay retire` or `replay accept --undo`."
        ) from None


@contextlib.contextmanager
def changing(store: Store) -> Iterator[Marks]:
    """Gives the marks to one process at a time, and keeps what it changed, even if it then fails."""
    store.prepare()
    with open(store.root / f"{MARKS_FILE}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        marks = marks_of(store)
        before = asdict(marks)
        try:
            yield marks
        finally:
            if asdict(marks) != before:
                partial = store.root / f"{MARKS_FILE}.new"
                partial.write_text(json.dumps(asdict(marks)))
                os.replace(partial, store.root / MARKS_FILE)


def _stem(name: str) -> str:
    return f"{name[:_LONGEST_NAME]}."


def numbers_taken(store: Store, name: str) -> list[int]:
    """Returns the numbers in the store's ids of the form `NAME.2`."""
    stem = _stem(name)
    numbers = (each.name.removeprefix(stem) for each in store.folder("").glob(f"{stem}*"))
    return [int(n) for n in numbers if n.isdecimal() and len(n) < 7]


def next_id(store: Store, name: str) -> str:
    """Returns the first id of the form `NAME.2` that is free, and after all that are taken."""
    stem, start = _stem(name), max(numbers_taken(store, name), default=1) + 1
    return next(f"{stem}{n}" for n in count(start) if not store.folder(f"{stem}{n}").exists())


class Lineage:
    """The standing of each trace in a store."""

    def __init__(self, summaries: Sequence[Summary], marks: Marks) -> None:
        self.summaries, self._marks = summaries, marks
        self._retired, self._undone = set(marks.retired), set(marks.undone)
        kept = [s for s in summaries if s.role != "replay" and _key(s) not in self._undone]
        self._succeeded = {s.parent for s in kept if s.role == "accepted"}
        self._newest = {self.name_of(s): s.id for s in sorted(kept, key=lambda s: s.created)}

    @classmethod
    def of(cls, store: Store) -> "Lineage":
        return cls(store.summaries(), marks_of(store))

    def name_of(self, summary: Summary) -> str:
        return self._marks.names.get(_key(summary)) or summary.name or summary.id

    def is_saved(self, summary: Summary) -> bool:
        return self._marks.saved.get(self.name_of(summary)) == _key(summary)

    def standing(self, summary: Summary) -> Standing:
        if summary.role == "replay":
            return "replay"
        key, name = _key(summary), self.name_of(summary)
        if self.is_saved(summary) or summary.problem:
            return "baseline"
        if key in self._retired:
            return "retired"
        if key in self._undone:
            return "undone"
        is_older = summary.id in self._succeeded or self._newest[name] != summary.id
        if is_older or name in self._marks.saved:
            return "superseded"
        return "no longer saved" if key in self._marks.names else "baseline"

    def baselines(self) -> list[Summary]:
        return [summary for summary in self.summaries if self.standing(summary) == "baseline"]

    def latest(self, summary: Summary, standing: Standing = "baseline") -> Summary | None:
        """Returns the newest trace that has this one's name, and this standing."""
        name = self.name_of(summary)
        alike = (s for s in reversed(self.summaries) if self.name_of(s) == name)
        return next((s for s in alike if self.standing(s) == standing), None)

    def successor_named(self, name: str) -> str:
        """Returns the id of the baseline that has taken this name from an earlier trace, or ""."""
        first = next((summary for summary in self.summaries if summary.id == name), None)
        if first and (name != self.name_of(first) or self.standing(first) != "superseded"):
            return ""
        named = (s for s in reversed(self.summaries) if self.name_of(s) == name)
        return next((s.id for s in named if self.standing(s) == "baseline"), "")

    def find(self, trace_id: str) -> Summary:
        return next(summary for summary in self.summaries if summary.id == trace_id)


def _key(summary: Summary) -> str:
    return key_of(summary.id, summary.created)
