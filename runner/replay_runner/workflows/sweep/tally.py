"""A sweep's results so far, and the replays that are still owed before they can be believed.

Invariants:
- Each cause, flaky or not, and a sample of each program's passes, has been seen in a sandbox of its own.
- Where such a replay disagrees with a warm one, no warm result of that program or cause stands.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from replay_runner.workflows.sweep import grouping
from replay_runner.workflows.sweep.report import Result
from replay_runner.workflows.sweep.trial import Task

_FEWEST_TO_WARM = 3
_SAMPLED_SHARE = 0.01
_PASSES_TO_CLEAR = 3
"""One cold pass says little about a trace that passed warm too, every other time."""


class Tally:
    def __init__(self, programs: Mapping[str, str], *, warm: bool) -> None:
        self._programs, self._warm = programs, warm
        self.results: dict[str, Result] = {}
        self.contradicted: dict[str, str] = {}
        """For each program whose warm replays cannot be trusted, the trace that showed it."""
        self._doubted: set[str] = set()
        self._confirmed_passes: Counter[str] = Counter()

    def add(self, result: Result) -> None:
        before = self.results.get(result.trace_id)
        if before and before.warm and result.status != "error":
            passed_only_warm = (before.status, result.status) == ("flaky", "diverged")
            if passed_only_warm or grouping.place_of(before) != grouping.place_of(result):
                self._contradict(before)
            elif result.status == "reproduced":
                self._confirmed_passes[result.program] += 1
        if before:
            spent = {
                "attempts": before.attempts + result.attempts,
                "seconds": round(before.seconds + result.seconds, 3),
            }
            result = result.model_copy(update=spent)
        self.results[result.trace_id] = result

    def _contradict(self, warm: Result) -> None:
        self.contradicted.setdefault(warm.program, warm.trace_id)
        if place := grouping.place_of(warm):
            alike = (r for r in self.results.values() if grouping.place_of(r) == place)
            self._doubted |= {result.trace_id for result in alike}

    def owed(self) -> list[Task]:
        """Returns the replays that are still to run, which is none once the sweep is done."""
        programs, sizes = self._programs, Counter(self._programs.values())
        if untried := sorted(programs.keys() - self.results.keys(), key=lambda n: (programs[n], n)):
            return [
                Task(name, programs[name], self._warm and sizes[programs[name]] >= _FEWEST_TO_WARM)
                for name in untried
            ]
        checks = {*self._distrusted(), *self._unconfirmed_causes(), *self._sample()}
        return [self._cold(name) for name in sorted(checks)]

    def _cold(self, name: str) -> Task:
        passes = _PASSES_TO_CLEAR if self.results[name].status == "flaky" else 1
        return Task(name, self._programs[name], warm=False, passes=passes)

    def _distrusted(self) -> Iterator[str]:
        for name, result in self.results.items():
            if result.warm and (result.program in self.contradicted or name in self._doubted):
                yield name

    def _unconfirmed_causes(self) -> Iterator[str]:
        for group in grouping.by_cause(self.results.values()):
            if all(result.warm for result in group):
                yield group[0].trace_id

    def _sample(self) -> Iterator[str]:
        passes = defaultdict(list)
        for name, result in self.results.items():
            if result.warm and result.status == "reproduced":
                passes[result.program].append(name)
        for program, names in passes.items():
            wanted = math.ceil(len(names) * _SAMPLED_SHARE) - self._confirmed_passes[program]
            yield from random.sample(names, max(wanted, 0))
