"""Whether two runs were seen to make up two values: to draw them, or to read them from a clock."""

from collections.abc import Sequence

from replay_mocks.matching import timestamps
from replay_mocks.matching.provenance import Provenance
from replay_mocks.matching.timestamps import Moment


class Proofs:
    def __init__(self, provenance: Provenance) -> None:
        self._runs = provenance.recorded, provenance.replayed
        self._seen = provenance.recorded.observations, provenance.replayed.observations
        self._is_same_program = provenance.has_same_installed_agent
        self._ends = max((end for _, end in provenance.recorded.exchanges), default=0)

    def objection(
        self, kind: str, old: str, new: str, now: Moment, passed: Sequence[Moment]
    ) -> str:
        """Returns why the values are not shown to be made up, or "" if they are or no log can tell."""
        # Static programs and Rust's generators go unseen, and this one's code cannot have changed.
        if self._is_same_program:
            return ""
        if kind == "time" and all(seen.readings is not None for seen in self._seen):
            return self._of_times(old, new, now, passed)
        if any(seen.draws is None for seen in self._seen):
            return ""
        if kind == "uuid":
            return self._of_uuids(old, new, passed[0], now)
        return self._of_ports(old, new) if kind == "port" else ""

    def _of_times(self, old: str, new: str, now: Moment, passed: Sequence[Moment]) -> str:
        recorded = self._runs[0]
        is_at_end = now.recorded - recorded.clock_start >= self._ends  # as output and files are
        if timestamps.come_from_readings(
            (old, new), self._seen, now, passed, recorded.utc_offset, is_at_end=is_at_end
        ):
            return ""
        return "the two times are not equally far from a reading of their clocks"

    def _of_uuids(self, old: str, new: str, start: Moment, now: Moment) -> str:
        was_drawn, is_drawn = self._seen[0].drew(old), self._seen[1].drew(new)
        if (was_drawn and is_drawn) or timestamps.were_made_in_their_runs(old, new, start, now):
            return ""
        if was_drawn or is_drawn:
            return f"{old if was_drawn else new} is random, and the other is not"
        if old in self._runs[0].browsers_uuids and new in self._runs[1].browsers_uuids:
            return ""
        are_the_kernels = all(seen.asked_the_kernel_for_a_uuid for seen in self._seen)
        return "" if are_the_kernels else "neither uuid was drawn at random"

    def _of_ports(self, old: str, new: str) -> str:
        for run, port in zip(self._runs, (old, new), strict=True):
            if not (port in run.own_ports or run.observations.was_given_port(port)):
                return f"the agent did not get the port {port} by binding one"
        return ""
