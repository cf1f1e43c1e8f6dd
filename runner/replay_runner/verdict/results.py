"""Compares what the agent left behind: its output, and how it ended."""

import os
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate

from replay_mocks.matching.differences import Difference
from replay_mocks.protocols import protocol_of
from replay_runner.trace.events import Http
from replay_runner.trace.outcome import outcome
from replay_runner.trace.reader import Trace
from replay_runner.verdict import screen, timers
from replay_runner.verdict.ending import Ending
from replay_runner.verdict.findings import Findings
from replay_runner.verdict.report import Divergence, Place, Tolerated
from replay_runner.verdict.server_logs import ServerLog


def steps_of_lines(trace: Trace, stream: str = "stdout") -> Callable[[int], int | None]:
    events = trace.streams(stream)
    ends = list(accumulate(event.body.read().count(b"\n") for event in events))
    return lambda line: events[min(bisect_right(ends, line), len(ends) - 1)].step if ends else None


def _went_wrong(trace: Trace) -> bool:
    last = trace.of_type(Http)[-1:]
    return bool(trace.facts("failure")) or any(
        e.ending == "dropped" or not e.response or protocol_of(e).has_failed(e, e.response)
        for e in last
    )


class ResultComparer:
    def __init__(
        self, recorded: Trace, replayed: Trace, ending: Ending, findings: Findings, log: ServerLog
    ) -> None:
        self._recorded, self._replayed = recorded, replayed
        self._ending, self._findings, self._log = ending, findings, log

    def compare_output(self) -> None:
        old, new = (trace.stream_bytes("stdout") for trace in (self._recorded, self._replayed))
        if old != new and self._recorded.run.streams.kinds[1] == "terminal":
            self._compare_screens()
        else:
            self._compare_lines(*self._without_timers(old, new))

    def _without_timers(self, old: bytes, new: bytes) -> tuple[bytes, bytes]:
        """Takes out the lines or the marks that a background timer prints, and lists them."""
        if old == new:
            return old, new
        allowed = self._findings.allowed
        counts = timers.counts_of_timers((self._recorded, self._replayed), allowed)
        repeated = timers.lines_of_timers(old, new, counts)
        for line, reason in repeated.items():
            self._list_repeats(line, old.count(line), new.count(line), reason)
        if repeated:
            old, new = (
                b"".join(line for line in text.splitlines(keepends=True) if line not in repeated)
                for text in (old, new)
            )
        if old != new and (found := timers.mark_of_timer(old, new, counts, allowed)):
            olds, news = (timers.split_at_mark(text, found[0]) for text in (old, new))
            self._list_repeats(found[0], len(olds) - 1, len(news) - 1, found[1])
            old, new = b"".join(olds), b"".join(news)
        return old, new

    def _list_repeats(self, text: bytes, old: int, new: int, reason: str) -> None:
        difference = Difference(("stdout",), f"{old} times", f"{new} times", reason)
        place = Place(step=self._ending.last_step, subject=os.fsdecode(text).strip())
        self._findings.tolerate(place, [difference])

    def _compare_screens(self) -> None:
        old, new = screen.screens_of(self._recorded, self._replayed)
        place, before = Place(step=self._ending.last_step), len(self._findings.divergences)
        for comparison in screen.compare_passing_rows(
            old, new, lambda one, other: self._ending.compare(one, other, screen.PATH)
        ):
            for difference in comparison.real:
                self._findings.changed(place, difference, "output changed", screen.PASSING)
            self._findings.tolerate(place, comparison.tolerated)
        self._compare_lines(*self._without_timers(old.text, new.text))
        if len(self._findings.divergences) == before:
            self._findings.tolerate(place, [screen.DRAWN_DIFFERENTLY])

    def _compare_lines(self, old: bytes, new: bytes) -> None:
        old_step, new_step = steps_of_lines(self._recorded), steps_of_lines(self._replayed)
        new, explained = self._log.as_recorded(old, new)
        for line, difference in explained:
            place = Place(step=old_step(line) or self._ending.last_step)
            self._findings.tolerate(place, [difference])
        for line, comparison in self._ending.by_line(old, new, ("stdout",)):
            if not (comparison.real or comparison.tolerated):
                continue
            place = Place(step=old_step(line) or self._ending.last_step, replay_step=new_step(line))
            for difference in comparison.real:
                detail = difference.reason or f"at line {line + 1}"
                self._findings.changed(place, difference, "output changed", detail)
            self._findings.tolerate(place, comparison.tolerated)

    def check_exit(self) -> None:
        """Checks an exit with none recorded. A failure passes only if the source saw the run go wrong."""
        new = self._replayed.exit
        if new and new.stopped_by == "replay":
            new = None
        is_whole = self._recorded.complete and self._replayed.complete
        may_fail = _went_wrong(self._recorded) and not self._findings.divergences
        if not is_whole or (new and (new.stopped_by or (new.status and not may_fail))):
            self._exit_differs()
        elif new and new.status:
            self._findings.tolerated.append(
                Tolerated(
                    step=self._ending.last_step, replay_step=new.step, path="exit", replayed=outcome(new),
                    reason="the source saw the run go wrong, but not how it ended",
                )
            )  # fmt: skip

    def compare_exit(self) -> None:
        old, new = self._recorded.exit, self._replayed.exit
        # A recording that hung until its time limit is reproduced by one that hangs too.
        hung = {event.stopped_by if event else "" for event in (old, new)} <= {"time", "deadlock"}
        are_whole = self._recorded.complete and self._replayed.complete
        if not (are_whole and (hung or outcome(old) == outcome(new) or self._ended_alike())):
            self._exit_differs()

    def _ended_alike(self) -> bool:
        """Whether only the reading of equal stderr differs: stored traces may name a handled exception."""
        old, new = self._recorded.exit, self._replayed.exit
        if not (old and outcome(old.model_copy(update={"exception": ""})) == outcome(new)):
            return False
        said = self._recorded.stream_bytes("stderr")
        return bool(said) and said == self._replayed.stream_bytes("stderr")

    def _exit_differs(self) -> None:
        old, new = self._recorded.exit, self._replayed.exit
        path, values = "exit", (outcome(old), outcome(new))
        cause, detail = "exit changed" if old else "agent failed", ""
        if not old:
            detail = "the source saw no exit. If the run ended so, `replay accept last --force` adopts it"
        if not (self._recorded.complete and self._replayed.complete):
            which = self._replayed if self._recorded.complete else self._recorded
            cause = "trace incomplete"
            detail = f"{which.id} was cut off, so nothing shows how its run would have ended"
            if gaps := "; ".join(fact.value for fact in which.facts("gap")):
                detail = f"{which.id} has a gap: {gaps}"
            elif which.run.source == "gateway":
                detail = (
                    f"{which.id} has not ended. Wait for the gateway's --idle time, or stop the "
                    "gateway; if it was killed, nothing shows what is missing"
                )
        self._findings.divergences.append(
            Divergence(
                step=self._ending.last_step, replay_step=new.step if new else None, kind="changed",
                path=path, recorded=values[0], replayed=values[1], cause=cause, detail=detail,
            )
        )  # fmt: skip
