"""Finds the files outside the project, and in its caches, that an MCP server changes during a call."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Callable

from replay_runner.sandbox.workspace.tree import is_in_left_out_folder
from replay_runner.trace.sqlite_pages import LOG_SUFFIX

LARGEST_FILE = 1 << 22
MOST_WATCHED = 256
_CALLS = ("/tools/call", "/tasks/get", "/tasks/update", "/tasks/result")
# A browser's profile holds its cookies, and differs in every run.
_BROWSER = re.compile(r"(?i)chrom|firefox|headless|webkit|msedge")
_NEVER_KEPT = re.compile(r"(?:^|/)(?:__pycache__|\.git|\.replay)(?:/|$)|-shm$")

type _Writer = tuple[int, str]
"""A process and its program."""


def is_elsewhere(path: str) -> bool:
    return path.startswith("/") or is_in_left_out_folder(path)


def is_kept(path: str, program: str) -> bool:
    return is_elsewhere(path) and not (_NEVER_KEPT.search(path) or _BROWSER.search(program))


class ServerWrites:
    """Goes by the files' stamps, so that what a server installs as it starts is never read."""

    def __init__(self, workspace: str, on_left_out: Callable[[str], None]) -> None:
        self._workspace, self._on_left_out = workspace, on_left_out
        self._watched: dict[int, dict[str, _Writer]] = defaultdict(dict)
        self._stamps: dict[str, tuple[int, ...] | None] = {}
        self._called: set[int] = set()

    def touch(self, server: int, path: str, process: int, program: str) -> None:
        if is_kept(path, program):
            self._watched[server].pop(path, None)
            self._watched[server][path] = process, program
            # Two writes within one tick of the clock would leave the same stamp.
            self._stamps[path] = () if self._stamps.get(path) is not None else None

    def forget(self, path: str) -> None:
        for watched in self._watched.values():
            watched.pop(path, None)

    def _stamp(self, path: str) -> tuple[int, ...] | None:
        try:
            status = os.lstat(os.path.join(self._workspace, path))
        except OSError:
            return None
        is_file = stat.S_ISREG(status.st_mode)
        return (status.st_size, status.st_ino, status.st_ctime_ns) if is_file else None

    def due(self, server: int, target: str) -> dict[str, _Writer]:
        """Returns the files that changed since the server started or last answered a call."""
        if is_call := target.startswith(_CALLS):
            self._called.add(server)
        elif server in self._called:
            return {}
        watched, found = list(self._watched[server].items()), {}
        self._watched[server] = dict(watched[-MOST_WATCHED:])
        for path, _ in watched[:-MOST_WATCHED] if is_call else ():
            self._on_left_out(os.path.dirname(path))
        for path, writer in self._watched[server].items():
            before, self._stamps[path] = self._stamps.get(path), (stamp := self._stamp(path))
            if is_call and stamp and stamp[0] > LARGEST_FILE:
                self._on_left_out(path)
            elif is_call and stamp != before:
                found[path] = writer
        # A write-ahead log says nothing without its database.
        databases = {path.removesuffix(LOG_SUFFIX) for path in found} & self._watched[server].keys()
        return found | {path: self._watched[server][path] for path in databases}
