"""Compares two runs' setup calls. Each must be a recorded one, but how often it is made does not count."""

from collections import Counter

from replay_mocks.matching.comparer import Comparer
from replay_mocks.matching.setups import Setups
from replay_runner.calls.ownership import Ownership
from replay_runner.trace.events import Http
from replay_runner.verdict.causes import Causes
from replay_runner.verdict.findings import Findings, place_of, subject
from replay_runner.verdict.report import Divergence, Tolerated

_REASON = "a driver repeats this for each connection, or as its cache needs"


def _own(side: Ownership) -> list[Http]:
    of_tools = side.during_tools(side.setups)
    return [exchange for exchange in side.setups if exchange.step not in of_tools]


def compare_setups(old: Ownership, new: Ownership, comparer: Comparer, findings: Findings) -> None:
    setups, is_skipped = Setups(old.setups, comparer), comparer.rules.reason_to_skip
    last_step = max((event.step for event in old.trace.events), default=1)
    steps = {name: e.step for e in reversed(old.setups) if (name := subject(e))}
    recorded_times = Counter(subject(e) for e in _own(old) if not is_skipped(e.request))
    times: Counter[str] = Counter()
    for replayed in (e for e in _own(new) if not is_skipped(e.request)):
        recorded, comparison, usual = setups.find(replayed)
        name = subject(recorded or replayed)
        steps.setdefault(name, min(replayed.step, last_step))
        times[name] += bool(recorded or usual)
        if recorded and comparison:
            place = place_of(recorded, replayed)
            for difference in comparison.real:
                findings.changed(place, difference, *Causes(recorded, replayed).of(difference))
            findings.tolerate(place, comparison.tolerated)
        elif not usual:
            findings.divergences.append(
                Divergence(
                    step=steps[name], replay_step=replayed.step, kind="extra", subject=name,
                    replayed=name, cause="request not in the recording",
                )
            )  # fmt: skip
    for name in recorded_times | times:
        if recorded_times[name] != times[name]:
            findings.tolerated.append(
                Tolerated(
                    step=steps[name], subject=name, path="times", reason=_REASON,
                    recorded=recorded_times[name], replayed=times[name],
                )
            )  # fmt: skip
