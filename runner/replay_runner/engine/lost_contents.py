"""Keeps what a run's files held before the run removed or overwrote them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from replay_mocks import hooks
from replay_mocks.exchange import Request
from replay_runner.engine.threads import UNKNOWN
from replay_runner.sandbox.workspace.seen import parents
from replay_runner.verdict.removed_files import SCRATCH

_LARGEST_REQUEST = 1 << 16
_LOCAL_TOOL = re.compile(rf"mcp://|\w+://(?:{re.escape(hooks.HOST)}|localhost|127\.0\.0\.1)[:/]")
_NAME = re.compile(rb"[\w.-]++")


class Lost(NamedTuple):
    data: bytes
    size_and_digest: str
    """What stands for a content that was too much to keep."""
    was_removed: bool
    mode: str


class Change(NamedTuple):
    at: float = 0
    writer: str = UNKNOWN
    steps: int = 0
    """How many had begun by then."""


class Held(NamedTuple):
    """A content, between the change that made it and the one that ended it."""

    content: Lost
    start: Change
    end: Change

    @property
    def has_stood(self) -> bool:
        return self.content.was_removed or self.start.steps < self.end.steps


class LostContents:
    def __init__(self) -> None:
        self._held: dict[str, list[Held]] = defaultdict(list)
        self._given_to_tools: set[bytes] = set()
        """The words of the requests that went to a tool on this machine."""
        self._steps = 0
        self._last_changes: dict[str, tuple[Change, Change]] = {}

    def note_step(self) -> None:
        self._steps += 1

    def note_write(self, path: str, at: float, writer: str) -> None:
        _, before = self._last_changes.get(path, (None, Change(steps=self._steps)))
        self._last_changes[path] = before, Change(at, writer, self._steps)

    def note_content_kept(self, path: str) -> None:
        """Takes back the last change, which set only a mode or a time."""
        if changes := self._last_changes.get(path):
            self._last_changes[path] = changes[0], changes[0]

    def add(self, path: str, lost: Lost) -> None:
        """Adds the content that a path had before its last change."""
        earlier = self._held[path]
        held = Held(lost, *self._last_changes.get(path, (Change(), Change())))
        # Of those that follow each other with no step between, the last is enough.
        if earlier and earlier[-1].start.steps == held.end.steps:
            is_repeated = earlier[-1].content == lost
            if is_repeated or not (earlier[-1].has_stood or held.has_stood):
                earlier.pop()
        earlier.append(held)

    def note_request(self, request: Request) -> None:
        is_local = request.body.size < _LARGEST_REQUEST and _LOCAL_TOOL.match(request.url)
        if is_local and b"tmp" in (body := request.body.read()):
            self._given_to_tools.update(_NAME.findall(body))

    def that_others_could_find(self, removed: set[str]) -> Iterator[tuple[str, list[Held]]]:
        """Yields each file with its contents, but for scratch files of which no tool was told."""
        for path, contents in self._held.items():
            if scratch := [place for place in (path, *parents(path)) if SCRATCH.search(place)]:
                name = os.path.basename(min(scratch, key=len))
                is_found = os.fsencode(name) in self._given_to_tools
            else:
                is_found = removed.isdisjoint(parents(path))
            if is_found:
                yield path, contents
