"""Notes what the files that an agent has opened for writing hold as each request begins.

The init hears of a content only when its file is opened again, replaced or removed. That misses
what is overwritten through an open descriptor, and so every row of a SQLite database. What a file
holds at a request is no matter of chance only if nobody writes it beside the request's sender.
A recording judges that, and keeps nothing of the other files.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from replay_mocks.exchange import Origin
from replay_runner.engine import sqlite_commits
from replay_runner.sandbox.workspace.seen import parents
from replay_runner.trace.held_contents import AT_THE_END
from replay_runner.trace.sqlite_pages import INDEX_SUFFIX, LOG_SUFFIX, is_database
from replay_runner.verdict.removed_files import SCRATCH

_MOST_FILES, _LARGEST_TEXT, _MOST_BYTES = 16, 1 << 16, 16 << 20
_CLOCK_TICK = 50_000_000
"""Nanoseconds within which two writes may give a file the same time."""


@dataclass
class Version:
    """A content, and the first and last request at which a file held it or a start of it."""

    data: bytes
    first: int
    last: int


@dataclass
class _File:
    writer: int
    versions: list[Version] = field(default_factory=list)
    stamp: tuple[int, ...] | None = None
    """What tells, without reading the file, that it has not changed."""
    tasks: set[str] = field(default_factory=set)
    """The asyncio tasks that opened it before the latest request."""
    later_tasks: set[str] = field(default_factory=set)


class OpenContents:
    def __init__(
        self, on_host: Callable[[str], os.PathLike[str] | str], *, is_recording: bool
    ) -> None:
        """`on_host` says where this process finds a path, as a trace names it."""
        self._on_host, self._is_recording = on_host, is_recording
        self._files: dict[str, _File] = {}
        self._recent: dict[str, _File] = {}
        self._shared: set[str] = set()
        self._bytes_left = _MOST_BYTES
        self._has_one_sender = True
        self._unanswered: dict[int, set[int]] = defaultdict(set)
        """For each process, the connections on which a recorded request waits."""
        self._alone: dict[int, int | None] = {}
        """For each process, the connection of a request that has been its only one so far."""
        self._running_hooks = 0

    def watch(self, path: str, process: int, task: str, *, is_main_thread: bool) -> None:
        """`task` names the asyncio task that opened the file, if one is known."""
        for suffix in "-journal", LOG_SUFFIX, INDEX_SUFFIX:
            path = path.removesuffix(suffix)
        if not self._has_one_sender or SCRATCH.search(path):
            return
        file = self._files.setdefault(path, _File(process))
        self._recent.pop(path, None)
        if task and self._is_recording:
            file.later_tasks.add(task)
        if file.writer != process or not is_main_thread:
            self._shared.add(path)
        if path not in self._shared:
            self._recent[path] = file
        if len(self._recent) > _MOST_FILES:
            del self._recent[next(iter(self._recent))]

    def _give_up(self) -> None:
        self._has_one_sender = False
        self._files.clear()
        self._recent.clear()

    def look(self, step: int, sender: Origin, *, is_a_hook: bool) -> None:
        """Call it as a request begins. A plain thread then writes no more until it has the answer."""
        if self._running_hooks:
            return
        # An async hook reports from a thread of its own, for which its task waits.
        if (sender.thread and not is_a_hook) or sender.program == "node":
            self._give_up()
        if self._is_recording and not is_a_hook:
            waiting = self._unanswered[sender.process]
            self._alone[sender.process] = None if waiting else sender.connection
            waiting.add(sender.connection)
        own = {path: file for path, file in self._recent.items() if file.writer == sender.process}
        for file in own.values():
            file.tasks |= file.later_tasks
            file.later_tasks.clear()
        has_changed = [self._read(path, step) for path in own]
        # Only in a recording is the agent's process id also ours.
        if any(has_changed) and self._is_recording and _has_a_writing_thread(sender.process):
            self._give_up()

    def before_answer(self, process: int, connection: int) -> None:
        """Call it before a recorded agent gets an answer. What has changed, another has written."""
        self._unanswered[process].discard(connection)
        if self._alone.get(process) == connection:
            del self._alone[process]
            recent = self._recent.items()
            self._leave_out_changed([p for p, f in recent if f.versions and f.writer == process])

    def hook_begins(self) -> None:
        """Call it as a hooked function starts, which it does only in a recording."""
        self._running_hooks += 1

    def hook_ends(self) -> None:
        self._running_hooks -= 1
        self._leave_out_changed(list(self._recent))

    def finish(self, senders: Container[str]) -> Iterator[tuple[str, list[Version]]]:
        """Yields each file's versions. The last is what it holds in the end, if that can be read.

        `senders` are the tasks that made a request. Any other works at times of its own.
        """
        for path, file in self._files.items():
            is_senders = path not in self._shared and all(task in senders for task in file.tasks)
            if file.versions and is_senders:
                self._read(path, AT_THE_END)
                yield path, file.versions

    def _leave_out_changed(self, paths: list[str]) -> None:
        for path in paths:
            file, place = self._files[path], os.fspath(self._on_host(path))
            if file.stamp and file.stamp == _stamp(place):
                continue
            if self._content(path, place) != (file.versions[-1].data if file.versions else b""):
                self._shared.add(path)
                del self._recent[path]

    def _read(self, path: str, step: int) -> bool:
        """Brings a file's versions up to this step, and returns whether it had changed."""
        file, place = self._files[path], os.fspath(self._on_host(path))
        stamp = _stamp(place)
        if stamp and stamp == file.stamp:
            file.versions[-1].last = step
            return False
        data = self._content(path, place)
        if data is None:
            file.stamp = None
            self._recent.pop(path, None)
            return False
        file.stamp, last = stamp, file.versions[-1] if file.versions else None
        if last and (data == last.data or (last.data and data.startswith(last.data))):
            added, last.data, last.last = len(data) - len(last.data), data, step
        else:
            added = len(data)
            file.versions.append(Version(data, step, step))
        self._bytes_left -= added
        return bool(added)

    def _content(self, path: str, place: str) -> bytes | None:
        """Returns a small text or database, or None for anything else."""
        # A link that has taken a folder's place could lead out of a replay's private files.
        has_a_link = any(os.path.islink(self._on_host(folder)) for folder in parents(path))
        if self._bytes_left <= 0 or (has_a_link and not self._is_recording):
            return None
        data = sqlite_commits.start_of(place, _LARGEST_TEXT)
        if is_database(data):
            return sqlite_commits.committed(place)
        return None if len(data) == _LARGEST_TEXT or b"\0" in data else data


def _stamp(place: str) -> tuple[int, ...] | None:
    """Returns None if the file may change again and keep its time."""
    try:
        found = [os.lstat(name) for name in (place, place + LOG_SUFFIX) if os.path.lexists(name)]
    except OSError:
        return None
    if any(time.time_ns() - status.st_ctime_ns < _CLOCK_TICK for status in found):
        return None
    return tuple(number for status in found for number in (status.st_ino, status.st_ctime_ns))


def _has_a_writing_thread(process: int) -> bool:
    """Whether a thread beside the main one has written anything. Those of numpy never do."""
    try:
        others = (t for t in Path(f"/proc/{process}/task").iterdir() if t.name != str(process))
        return any(b"\nsyscw: 0\n" not in (thread / "io").read_bytes() for thread in others)
    except OSError:
        return True
