"""Says when a run changed its project's files, after which the same call may get another result."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from replay_runner.base.loose_json import mapping
from replay_runner.sandbox.workspace.tree import is_in_left_out_folder
from replay_runner.trace.events import Command, FileChange

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_EDITING = {"edit", "editor", "multiedit", "write", "replace", "insert", "patch"}
_EDITING_A_FILE = {"create", "delete", "remove", "move", "rename", "append", "update", "save"}
_NAMES_A_FILE = re.compile(r"path|file", re.IGNORECASE)


@lru_cache(256)
def _words(name: str) -> frozenset[str]:
    return frozenset(map(str.lower, _WORD.findall(name)))


def is_edit(name: str, arguments: Any) -> bool:
    """Whether a tool call asks to change a file.

    A trace has only the last time that the agent's own process wrote a file, so the call must tell.
    """
    words, fields = _words(name), mapping(arguments)
    if "apply" in words and words & {"patch", "diff"}:
        return True
    is_editor = words & _EDITING or ("file" in words and words & _EDITING_A_FILE)
    only_looks = fields.get("command") == "view"
    return bool(is_editor) and not only_looks and any(map(_NAMES_A_FILE.search, fields))


def _is_the_projects(path: str) -> bool:
    return not (path.startswith("/") or is_in_left_out_folder(path))


class FileEdits:
    """The steps at which the run was seen to change a file in its workspace, caches apart."""

    def __init__(self, commands: Iterable[Command] = (), files: Iterable[FileChange] = ()) -> None:
        editing = [each for each in commands if any(map(_is_the_projects, each.changed))]
        self._times = sorted(each.at for each in editing)
        steps = [each.step for each in editing]
        steps += (f.after_step for f in files if f.type != "folder" and _is_the_projects(f.path))
        self._steps = sorted(steps)

    def between(self, first: int, end: float) -> bool:
        """Whether there is one from step `first` on, and before `end`."""
        return bisect_left(self._steps, first) < bisect_left(self._steps, end)

    def by_time(self, starts: Mapping[int, float]) -> "FileEdits":
        """Returns the commands' edits for calls that are no steps. `starts` has each call's time."""
        return _TimedEdits(self._times, starts)


class _TimedEdits(FileEdits):
    def __init__(self, times: list[float], starts: Mapping[int, float]) -> None:
        self._times, self._starts = times, starts

    def between(self, first: int, end: float) -> bool:
        until = math.inf if end == math.inf else self._starts[int(end)]
        return bisect_left(self._times, self._starts[first]) < bisect_left(self._times, until)
