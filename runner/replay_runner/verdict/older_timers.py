"""Tells whether an event loop's wait was only the rest of a timer that a task had set earlier.

The loop waits anew after each event. What is left of a sleeping task's timer after another task's
request therefore depends on when that request came, and is no wait of its own.
"""

from collections.abc import Sequence
from functools import cached_property

from replay_runner.trace.reader import Trace
from replay_runner.verdict.file_order import Pair
from replay_runner.verdict.senders import senders_in

WALL_CLOCK_LEAD = 0.15
"""How much of a call a replay skips on the wall clock alone. A timer that is running ends that much later."""


class OlderTimers:
    def __init__(self, recorded: Trace, by_finish: Sequence[Pair]) -> None:
        self._recorded, self._by_finish = recorded, by_finish

    @cached_property
    def _tasks(self) -> dict[int, str]:
        senders = senders_in(self._recorded)
        return {step: sender for step, sender in senders.items() if not sender.endswith(".0")}

    @cached_property
    def _own_last(self) -> dict[int, Pair]:
        """For each recorded step, the request that its task made before."""
        before, latest = {}, dict[str | None, Pair]()
        for pair in self._by_finish:
            task = self._tasks.get(pair[0].step)
            if task in latest:
                before[pair[0].step] = latest[task]
            latest[task] = pair
        return before

    def follows_another_task(self, pair: Pair, count: int) -> bool:
        """Whether the last of the `count` requests that had ended was another task's."""
        if not count:
            return False
        own, other = (self._tasks.get(old.step) for old, _ in (pair, self._by_finish[count - 1]))
        return bool(own and other) and own != other

    def keeps_its_time(self, pair: Pair, count: int, change: float) -> bool:
        """Whether a request is as far from an earlier one as before, so that only the last has moved."""
        second_last = self._by_finish[count - 2] if count > 1 else None
        if not (earlier := self._own_last.get(pair[0].step, second_last)):
            return False
        old, new = (pair[n].at - earlier[n].finished_at for n in (0, 1))
        return abs(old - new) < change / 2
