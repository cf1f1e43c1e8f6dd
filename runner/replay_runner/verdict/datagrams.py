"""Compares the UDP datagrams that two runs sent, and reports the writes that neither could see."""

from replay_mocks.matching.differences import Difference
from replay_mocks.matching.doubts import Doubt
from replay_mocks.matching.fields import Path
from replay_runner.trace.events import Connection
from replay_runner.trace.reader import Trace
from replay_runner.verdict.contents import ContentComparer
from replay_runner.verdict.ending import Ending
from replay_runner.verdict.findings import Findings
from replay_runner.verdict.report import Place, Tolerated

SEPARATOR = b"\n\0\n"
"""What follows each datagram in a trace."""
UNSEEN = "over UDP to "
_UNORDERED = "the same datagrams in another order, which UDP does not keep"


def compare_datagrams(recorded: Trace, replayed: Trace, ending: Ending, findings: Findings) -> None:
    olds, news = (
        {fact.value: fact.body.read().split(SEPARATOR)[:-1] for fact in trace.facts("datagrams")}
        for trace in (recorded, replayed)
    )
    old_steps, new_steps = (
        {c.address: c.step for c in trace.of_type(Connection) if c.protocol == "udp"}
        for trace in (recorded, replayed)
    )
    contents = ContentComparer(ending)
    # An address that only one run has is reported as a connection.
    for address in sorted((olds.keys() | news) & old_steps.keys() & new_steps.keys()):
        if ending.comparer.rules.reason_to_skip_connection(address):
            continue
        old, new = olds.get(address, []), news.get(address, [])
        place = Place(step=old_steps[address], replay_step=new_steps[address], subject=address)
        if old != new and sorted(old) == sorted(new):
            findings.tolerated.append(Tolerated(**dict(place), reason=_UNORDERED))
            continue
        for comparison in contents.compare(old, new, ("datagrams",)):
            findings.tolerate(place, comparison.tolerated)
            for difference in comparison.real:
                findings.doubt(place, difference, Doubt.DATAGRAM, "datagram changed")


def report_unseen_writes(
    recorded: Trace, replayed: Trace, ending: Ending, findings: Findings
) -> None:
    path: Path = ("unseen",)
    for way in sorted({f.value for t in (recorded, replayed) for f in t.facts("unseen write")}):
        address = way.removeprefix(UNSEEN)
        if address == way or not ending.comparer.rules.reason_to_skip_connection(address):
            place = Place(step=ending.last_step, subject=f"a write {way}")
            reason = "no trace holds what was written in this way, so a change cannot be ruled out"
            difference = Difference(path, f"a write {way}", "perhaps another", reason)
            findings.doubt(place, difference, Doubt.UNSEEN_WRITE, "write that cannot be compared")
