"""Notes which thread or asyncio task sent each request, and which wrote each file.

The init's reports may arrive before or after the request that they are about. They are therefore
placed by the real monotonic clock, which the init shares with us unless it runs on another machine.
"""

import time
from bisect import bisect_left, insort
from collections import defaultdict
from typing import NamedTuple

from replay_runner.trace.events import Writer

_LONGEST_DELAY = 10 * 10**9
UNKNOWN = "?"


class _Act(NamedTuple):
    at: int
    """Nanoseconds on the real monotonic clock."""
    by: str


class ThreadLog:
    def __init__(self) -> None:
        self._times: list[int] = []
        self._requests: list[tuple[int, int, bool]] = []
        """Each one's step and connection, and whether that carries several at once."""
        self._senders: dict[int, list[_Act]] = defaultdict(list)
        self._contexts = {"0": 0}
        self._next_write: list[_Act] = []
        self._writes: dict[str, list[_Act]] = {}
        self._has_several_writers: set[str] = set()
        self._waits: dict[str, list[tuple[_Act, int]]] = defaultdict(list)
        """For each thread, the ends of others' waits for it, and when they began."""
        self._shares_clock = True

    def request_began(self, step: int, connection: int, *, is_multiplexed: bool) -> None:
        if step:
            self._times.append(time.monotonic_ns())
            self._requests.append((step, connection, is_multiplexed))

    def _act(self, at: str, thread: str, context: str) -> _Act:
        return _Act(int(at), f"{thread}.{self._contexts.setdefault(context, len(self._contexts))}")

    def _check_clock(self, words: list[str]) -> None:
        self._shares_clock &= 0 <= time.monotonic_ns() - int(words[0]) < _LONGEST_DELAY

    def hear_sender(self, words: list[str], _data: bytes) -> None:
        self._check_clock(words)
        insort(self._senders[int(words[3])], self._act(*words[:3]))

    def note_sender(self, connection: int, at: int, thread: int, context: int) -> None:
        """Takes a sender from the shared page. It can overtake one that the init reports."""
        insort(self._senders[connection], self._act(str(at), str(thread), str(context)))

    def hear_writer(self, words: list[str], _data: bytes) -> None:
        """Takes the writer of the path that is reported next, and those who had let it run."""
        self._check_clock(words)
        self._next_write = [self._act(*words[n : n + 3]) for n in (0, 3, 6) if words[n] != "0"]

    def hear_awaited(self, words: list[str], _data: bytes) -> None:
        self._waits[words[4]].append((self._act(*words[:3]), int(words[3])))

    def _awaited_by(self, write: _Act) -> tuple[str, int] | None:
        waits = self._waits.get(write.by.partition(".")[0], [])
        later = bisect_left(waits, write.at, key=lambda wait: wait[0].at)
        if later == len(waits) or waits[later][1] > write.at:
            return None
        return waits[later][0].by, self._step_before(waits[later][0].at)

    def note_write(self, path: str) -> None:
        acts, self._next_write = self._next_write, []
        # SQLite makes this journal for each transaction, and writes to a file that it holds open.
        for name in {path, path.removesuffix("-journal")}:
            earlier = self._writes.get(name, acts)
            if [act.by for act in earlier[:1]] != [act.by for act in acts[:1]]:
                self._has_several_writers.add(name)
            self._writes[name] = acts

    def _step_before(self, at: int) -> int:
        count = bisect_left(self._times, at)
        return self._requests[count - 1][0] if count else 0

    def writer_of(self, path: str) -> Writer | None:
        if not (self._writes.get(path) and self._shares_clock):
            return None
        write, *releases = self._writes[path]
        return Writer(
            name=write.by,
            after_step=self._step_before(write.at),
            is_only=path not in self._has_several_writers,
            awaited_by=self._awaited_by(write),
            released_by=tuple((act.by, self._step_before(act.at)) for act in releases),
        )

    def all_who_sent(self) -> set[str]:
        """Returns the threads and tasks that are known to have sent, as `Writer.name` has them."""
        return {act.by for acts in self._senders.values() for act in acts}

    def senders(self) -> str:
        """Returns `STEP=THREAD.TASK` for each request that a main thread may not have sent by itself."""
        found = []
        for at, (step, connection, is_multiplexed) in zip(self._times, self._requests, strict=True):
            acts = self._senders.get(connection, [])
            count = bisect_left(acts, (at, ""))
            if acts and (is_multiplexed or not self._shares_clock):
                found.append(f"{step}={UNKNOWN}")
            elif count:
                found.append(f"{step}={acts[count - 1].by}")
        return " ".join(found)
