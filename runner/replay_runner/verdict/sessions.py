"""Finds a statement that has left the connection on which a function of the database's own had run.

Such a function may have set a tenant or a role there, which no statement of the client's shows.
"""

from collections.abc import Sequence

from replay_mocks.exchange import Exchange
from replay_mocks.matching.differences import Difference
from replay_mocks.matching.doubts import Doubt
from replay_mocks.protocols import wire_protocol_of
from replay_runner.verdict.findings import Findings, place_of, subject


def _after(call: Exchange | None) -> str:
    return (
        f"that of step {call.step}, {subject(call)}" if call else "one that had called no function"
    )


def compare_sessions(pairs: Sequence[tuple[Exchange, Exchange]], findings: Findings) -> None:
    """`pairs` are those of servers that had one call at a time, so that no race chose the connection."""
    olds: dict[int, Exchange] = {}
    news: dict[int, Exchange] = {}
    for recorded, replayed in pairs:
        old, new = olds.get(recorded.origin.connection), news.get(replayed.origin.connection)
        if (old and old.request.body) != (new and new.request.body):
            difference = Difference(("connection",), _after(old), _after(new))
            cause = "statement moved to another connection"
            findings.doubt(place_of(recorded, replayed), difference, Doubt.SHARED_POOL, cause)
        if (protocol := wire_protocol_of(recorded)) and protocol.may_change_session(recorded):
            olds[recorded.origin.connection] = news[replayed.origin.connection] = recorded
