"""Keeps the text of the files that a run made and removed again."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator

from replay_mocks import hooks
from replay_mocks.exchange import Request
from replay_runner.sandbox.workspace.seen import parents
from replay_runner.verdict.removed_files import SCRATCH

_LARGEST_REQUEST = 1 << 16
_LOCAL_TOOL = re.compile(rf"mcp://|\w+://(?:{re.escape(hooks.HOST)}|localhost|127\.0\.0\.1)[:/]")
_NAME = re.compile(rb"[\w.-]++")


class RemovedContents:
    def __init__(self) -> None:
        self._contents: dict[str, dict[bytes, None]] = defaultdict(dict)
        self._given_to_tools: set[bytes] = set()
        """The words of the requests that went to a tool on this machine."""

    def add(self, path: str, content: bytes) -> None:
        self._contents[path][content] = None

    def note_request(self, request: Request) -> None:
        is_local = request.body.size < _LARGEST_REQUEST and _LOCAL_TOOL.match(request.url)
        if is_local and b"tmp" in (body := request.body.read()):
            self._given_to_tools.update(_NAME.findall(body))

    def that_others_could_find(self, removed: set[str]) -> Iterator[tuple[str, list[bytes]]]:
        """Yields each file with its contents, but for scratch files of which no tool was told."""
        for path, contents in self._contents.items():
            if scratch := [place for place in (path, *parents(path)) if SCRATCH.search(place)]:
                name = os.path.basename(min(scratch, key=len))
                is_found = os.fsencode(name) in self._given_to_tools
            else:
                is_found = removed.isdisjoint(parents(path))
            if is_found:
                yield path, list(contents)
