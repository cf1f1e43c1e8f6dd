"""Compares the UDP datagrams that two runs sent, and reports the writes that neither could see."""

from dataclasses import replace
from typing import NamedTuple

from replay_mocks.matching.differences import ABSENT, Difference
from replay_mocks.matching.doubts import Doubt
from replay_mocks.matching.fields import Path, text_or_bytes
from replay_runner.trace.events import Connection
from replay_runner.trace.reader import Trace
from replay_runner.verdict.contents import ContentComparer
from replay_runner.verdict.ending import Ending
from replay_runner.verdict.findings import Findings
from replay_runner.verdict.report import Place, Tolerated

SEPARATOR = b"\n\0\n"
"""What follows each datagram in a trace."""
UNSEEN = "over UDP to "
_UNSEEN_REMEDY = (
    "no trace holds what is written in this way, so with changed code it may be anything. "
    "Have the agent use write() or send() on a descriptor that it opened or inherited"
)
_UNORDERED = "the same datagrams in another order, from threads or processes that race"


class Sent(NamedTuple):
    """What a run sent to one address."""

    datagrams: list[bytes]
    is_of_one_thread: bool


def datagrams_in(trace: Trace) -> dict[str, Sent]:
    sent = {}
    for fact in trace.facts("datagrams"):
        address, _, threads = fact.value.partition(" ")
        sent[address] = Sent(fact.body.read().split(SEPARATOR)[:-1], threads == "1")
    return sent


def compare_datagrams(recorded: Trace, replayed: Trace, ending: Ending, findings: Findings) -> None:
    olds, news = datagrams_in(recorded), datagrams_in(replayed)
    old_steps, new_steps = (
        {c.address: c.step for c in trace.of_type(Connection) if c.protocol == "udp"}
        for trace in (recorded, replayed)
    )
    contents = ContentComparer(ending)
    # An address that only one run has is reported as a connection.
    for address in sorted((olds.keys() | news) & old_steps.keys() & new_steps.keys()):
        if ending.comparer.rules.reason_to_skip_connection(address):
            continue
        (old, is_in_order), (new, _) = (side.get(address, Sent([], True)) for side in (olds, news))
        place = Place(step=old_steps[address], replay_step=new_steps[address], subject=address)
        if not is_in_order and old != new and sorted(old) == sorted(new):
            findings.tolerated.append(Tolerated(**dict(place), reason=_UNORDERED))
            continue
        for comparison in contents.compare(old, new, ("datagrams",)):
            findings.tolerate(place, comparison.tolerated)
            for difference in comparison.real:
                findings.doubt(place, _readable(difference), Doubt.DATAGRAM, "datagram changed")


def _readable(difference: Difference) -> Difference:
    """Returns a difference with the text of a datagram that only one run sent."""
    values = difference.recorded, difference.replayed
    old, new = (text_or_bytes(value) if isinstance(value, bytes) else value for value in values)
    return replace(difference, recorded=old, replayed=new)


def report_unseen_writes(
    recorded: Trace, replayed: Trace, ending: Ending, findings: Findings
) -> None:
    path: Path = ("unseen",)
    for way in sorted({f.value for t in (recorded, replayed) for f in t.facts("unseen write")}):
        address = way.removeprefix(UNSEEN)
        if address == way or not ending.comparer.rules.reason_to_skip_connection(address):
            place = Place(step=ending.last_step, subject=f"a write {way}")
            difference = Difference(path, ABSENT, ABSENT, _UNSEEN_REMEDY)
            findings.doubt(place, difference, Doubt.UNSEEN_WRITE, "write that cannot be compared")
