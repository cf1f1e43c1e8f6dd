"""Keeps what a run's files held before the run removed or overwrote them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from replay_mocks import hooks
from replay_mocks.exchange import Request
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


class LostContents:
    def __init__(self) -> None:
        self._contents: dict[str, dict[Lost, bool]] = defaultdict(dict)
        """For each path, its contents, and whether a step began while the file held one."""
        self._given_to_tools: set[bytes] = set()
        """The words of the requests that went to a tool on this machine."""
        self._steps = 0
        self._last_writes: dict[str, tuple[int, int]] = {}
        """How many steps had begun at a path's last two changes."""
        self._in_passing: dict[str, tuple[int, Lost]] = {}

    def note_step(self) -> None:
        self._steps += 1

    def note_write(self, path: str) -> None:
        self._last_writes[path] = self._last_writes.get(path, (0, self._steps))[1], self._steps

    def add(self, path: str, lost: Lost) -> None:
        """Adds the content that a path had before its last change."""
        before, now = self._last_writes.get(path, (0, 0))
        contents, has_stood = self._contents[path], lost.was_removed or before < now
        if not has_stood and lost not in contents:
            # Of those that follow each other with no step between, the last is enough.
            steps, earlier = self._in_passing.get(path, (-1, lost))
            if steps == now and not contents.get(earlier, True):
                del contents[earlier]
            self._in_passing[path] = now, lost
        contents[lost] = has_stood or contents.get(lost, False)

    def note_request(self, request: Request) -> None:
        is_local = request.body.size < _LARGEST_REQUEST and _LOCAL_TOOL.match(request.url)
        if is_local and b"tmp" in (body := request.body.read()):
            self._given_to_tools.update(_NAME.findall(body))

    def that_others_could_find(self, removed: set[str]) -> Iterator[tuple[str, dict[Lost, bool]]]:
        """Yields each file with its contents, but for scratch files of which no tool was told."""
        for path, contents in self._contents.items():
            if scratch := [place for place in (path, *parents(path)) if SCRATCH.search(place)]:
                name = os.path.basename(min(scratch, key=len))
                is_found = os.fsencode(name) in self._given_to_tools
            else:
                is_found = removed.isdisjoint(parents(path))
            if is_found:
                yield path, contents
