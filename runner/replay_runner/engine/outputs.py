"""Tells the files that a recorded run left from those that the user has edited since."""

import contextlib
import hashlib
from bisect import bisect_right
from functools import cache, cached_property

from replay_runner.base.errors import ReplayError
from replay_runner.engine.code import Code
from replay_runner.trace.events import ANOTHER_PROCESS, FileChange
from replay_runner.trace.index import Summary
from replay_runner.trace.reader import Trace
from replay_runner.trace.snapshot import Item
from replay_runner.trace.store import Store

_MOST_SEARCHED = 20


def _outputs(trace: Trace) -> list[FileChange]:
    return [change for change in trace.of_type(FileChange) if change.written_by != ANOTHER_PROCESS]


class Outputs:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._left_by = cache(self._read)

    def not_edited(self, recording: Trace, code: Code) -> set[str]:
        """Returns the paths that the run changed, and that a replay gets as they were before it."""
        changes = _outputs(recording)
        paths = {change.path for change in changes}
        own = {(change.path, change.body.digest) for change in changes}
        for item, data in code.contents if paths else ():
            if item.path in paths and item.type != "folder":
                state = item.path, hashlib.sha256(data).digest()
                if state not in own and not self._was_left_by_a_recording(item, state):
                    paths.remove(item.path)
        return paths

    @cached_property
    def _recordings(self) -> list[Summary]:
        recordings = (each for each in self._store.summaries() if each.role == "recording")
        return sorted(recordings, key=lambda each: each.created)

    def _was_left_by_a_recording(self, item: Item, state: tuple[str, bytes]) -> bool:
        """Whether a later recording wrote the file last. It is among the last to begin before that."""
        count = bisect_right(self._recordings, item.modified_ns / 1e9, key=lambda r: r.created)
        latest = self._recordings[max(count - _MOST_SEARCHED, 0) : count]
        return any(state in self._left_by(each.id) for each in reversed(latest))

    def _read(self, trace_id: str) -> set[tuple[str, bytes]]:
        with contextlib.suppress(ReplayError):
            return {(c.path, c.body.digest) for c in _outputs(self._store.open(trace_id))}
        return set()
