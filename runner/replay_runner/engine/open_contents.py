"""Looks at the files that an agent has opened for writing, as each request begins and is answered.

The init hears of a content only when its file is opened again, replaced or removed. That misses
what is overwritten through an open descriptor, and so every row of a SQLite database.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from replay_mocks.exchange import Origin
from replay_runner.engine import sqlite_commits
from replay_runner.engine.sqlite_history import SqliteHistory
from replay_runner.sandbox.workspace.seen import parents
from replay_runner.trace.held_contents import AT_THE_END, Look, OpenFile
from replay_runner.trace.sqlite_pages import INDEX_SUFFIX, LOG_SUFFIX, is_database
from replay_runner.verdict.removed_files import SCRATCH

_FILES_OF_A_KIND, _SMALL_TEXT, _LARGEST_TEXT = 16, 1 << 16, 1 << 20
_MOST_TEXT, _MOST_PAGES = 16 << 20, 128 << 20
_CLOCK_TICK = 50_000_000
"""Nanoseconds within which two writes may give a file the same time."""
_READ_IN_A_TICK = 16 << 20
"""A larger file has a new time at any write that comes after it was read."""


@dataclass
class Version:
    """A text, and the first and last look at which a file held it or a start of it."""

    data: bytes
    first: int
    last: int


@dataclass
class _File:
    writer: int
    """The process whose main thread alone has opened it, or 0."""
    versions: list[Version] = field(default_factory=list)
    rows: SqliteHistory | None = None
    first: int = 0
    last: int = 0
    """The looks that have read it."""
    is_past_a_limit: bool = False
    was_opened: bool = True
    """Since the last look."""
    stamp: tuple[int, ...] | None = None
    """What tells, without reading the file, that it has not changed."""
    tasks: set[str] = field(default_factory=set)
    """The asyncio tasks that opened it before the latest request."""
    later_tasks: set[str] = field(default_factory=set)


class OpenContents:
    def __init__(
        self,
        on_host: Callable[[str], os.PathLike[str] | str],
        *,
        is_recording: bool,
        is_confined: bool,
    ) -> None:
        """`on_host` says where this process finds a path, as a trace names it."""
        self._on_host, self._is_recording = on_host, is_recording
        self._is_confined = is_confined
        self.looks: list[Look] = []
        self._files: dict[str, _File] = {}
        self._recent: dict[str, _File] = {}
        self._lasting: dict[str, _File] = {}
        """The first files, databases, and texts that were overwritten in place. No other ousts them."""
        self._text_left, self._pages_left = _MOST_TEXT, _MOST_PAGES
        self._with_threads: set[int] = set()
        self._unanswered: dict[int, list[int]] = defaultdict(list)
        """For each connection, the steps that wait on it."""

    def watch(self, path: str, process: int, task: str, *, is_main_thread: bool) -> None:
        """`task` names the asyncio task that opened the file, if one is known."""
        for suffix in "-journal", LOG_SUFFIX, INDEX_SUFFIX:
            path = path.removesuffix(suffix)
        if SCRATCH.search(path):
            return
        file = self._files.setdefault(path, _File(process))
        file.was_opened = True
        if task and self._is_recording:
            file.later_tasks.add(task)
        if file.writer != process or not is_main_thread:
            file.writer = 0
        if file.is_past_a_limit or path in self._lasting:
            return
        self._recent.pop(path, None)
        (self._lasting if len(self._files) <= _FILES_OF_A_KIND else self._recent)[path] = file
        if len(self._recent) > _FILES_OF_A_KIND:
            del self._recent[next(iter(self._recent))]

    def before_request(self, step: int, sender: Origin, *, is_a_hook: bool) -> None:
        """A plain thread writes no more from here until it has the answer."""
        # An async hook reports from a thread of its own, for which its task waits. A sandbox's
        # process ids are not ours, so its threads cannot be checked.
        if (sender.thread and not is_a_hook) or sender.program == "node" or self._is_confined:
            self._with_threads.add(sender.process)
        if not (self._lasting or self._recent):
            return
        if self._is_recording and not is_a_hook:
            self._unanswered[sender.connection].append(step)
        for file in (self._lasting | self._recent).values():
            file.tasks |= file.later_tasks
            file.later_tasks.clear()
        has_changed = self._look(Look(step, is_answer=False))
        is_in_doubt = sender.process not in self._with_threads
        if has_changed and is_in_doubt and _has_a_writing_thread(sender.process):
            self._with_threads.add(sender.process)

    def before_answer(self, connection: int) -> None:
        """Call it in a recording. What has changed since the request began, another has written."""
        for step in self._unanswered.pop(connection, ()):
            self._look(Look(step, is_answer=True))

    def after_hooked_function(self, step: int) -> None:
        if self.looks:
            self._look(Look(step, is_answer=True))

    def finish(self, senders: Container[str]) -> Iterator[tuple[OpenFile, list[Version], bytes]]:
        """Yields each file with its texts, or with the rows that it has lost.

        `senders` are the tasks that made a request. Any other works at times of its own.
        """
        for path, file in self._files.items():
            if not (file.first or file.is_past_a_limit):
                continue
            last = file.last
            if not file.is_past_a_limit:
                self._read(path, file, AT_THE_END)
            is_sole = file.writer not in self._with_threads and all(
                task in senders for task in file.tasks
            )
            rows = file.rows.lost_rows() if file.rows else b""
            is_whole = not file.is_past_a_limit and (not file.rows or file.rows.is_whole)
            first = file.rows.first_look if file.rows else file.first
            about = OpenFile(first, last, file.writer if is_sole else 0, is_whole, path)
            yield about, [] if file.rows else file.versions, rows

    def _look(self, look: Look) -> bool:
        self.looks.append(look)
        files = self._lasting | self._recent
        return sum(self._read(path, file, len(self.looks)) for path, file in files.items()) > 0

    def _read(self, path: str, file: _File, look: int) -> bool:
        """Brings a file's history up to this look, and returns whether it had changed."""
        place = os.fspath(self._on_host(path))
        stamp, has_changed = _stamp(place), False
        if not stamp or stamp != file.stamp:
            data = self._content(path, place, file)
            if data is None:
                self._forget(path)
                file.stamp = None
                return False
            file.stamp, file.first = stamp, file.first or look
            add = self._add_pages if file.rows or is_database(data) else self._add_text
            has_changed = add(path, file, data, look)
        file.last, file.was_opened = look, False
        if file.versions and not file.rows:
            file.versions[-1].last = look
        return has_changed

    def _add_pages(self, path: str, file: _File, data: bytes, look: int) -> bool:
        file.rows = file.rows or SqliteHistory(file.first)
        self._keep_watching(path)
        cost = file.rows.add(data if is_database(data) else b"", look)
        self._pages_left -= cost or 0
        return cost is not None

    def _add_text(self, path: str, file: _File, data: bytes, look: int) -> bool:
        last = file.versions[-1] if file.versions else None
        if last and (data == last.data or (last.data and data.startswith(last.data))):
            added, last.data = len(data) - len(last.data), data
            self._text_left -= added
            return bool(added)
        file.versions.append(Version(data, look, look))
        self._text_left -= len(data)
        if not file.was_opened:
            self._keep_watching(path)
        return True

    def _keep_watching(self, path: str) -> None:
        if path in self._recent and len(self._lasting) < 2 * _FILES_OF_A_KIND:
            self._lasting[path] = self._recent.pop(path)

    def _forget(self, path: str) -> None:
        self._recent.pop(path, None)
        self._lasting.pop(path, None)

    def _content(self, path: str, place: str, file: _File) -> bytes | None:
        """Returns a text or a database, or None for anything else."""
        # A link that has taken a folder's place could lead out of a sandbox's files.
        if self._is_confined and any(os.path.islink(self._on_host(f)) for f in parents(path)):
            return None
        data = sqlite_commits.start_of(place, _SMALL_TEXT)
        if is_database(data):
            whole = sqlite_commits.committed(place) if self._pages_left > 0 else None
            file.is_past_a_limit = whole is None
            return whole
        if len(data) == _SMALL_TEXT and b"\0" not in data:
            # The init has the contents of a long history that is saved anew at each step.
            if file.was_opened and len(file.versions) > 1:
                return None
            data = sqlite_commits.start_of(place, _LARGEST_TEXT)
        is_too_much = len(data) == _LARGEST_TEXT or self._text_left <= 0
        file.is_past_a_limit = is_too_much and len(file.versions) > 1 and not file.was_opened
        return None if is_too_much or b"\0" in data else data


def _stamp(place: str) -> tuple[int, ...] | None:
    """Returns None if the file may change again and keep its time."""
    try:
        found = [os.lstat(name) for name in (place, place + LOG_SUFFIX) if os.path.lexists(name)]
    except OSError:
        return None
    is_fresh = any(time.time_ns() - status.st_ctime_ns < _CLOCK_TICK for status in found)
    if is_fresh and sum(status.st_size for status in found) < _READ_IN_A_TICK:
        return None
    return tuple(number for status in found for number in (status.st_ino, status.st_ctime_ns))


def _has_a_writing_thread(process: int) -> bool:
    """Whether a thread beside the main one has written anything. Those of numpy never do."""
    try:
        others = (t for t in Path(f"/proc/{process}/task").iterdir() if t.name != str(process))
        return any(b"\nsyscw: 0\n" not in (thread / "io").read_bytes() for thread in others)
    except OSError:
        return True
