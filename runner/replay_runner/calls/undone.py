"""Finds the writes that a transaction took back."""

from collections import defaultdict
from collections.abc import Iterable

from replay_mocks.exchange import Exchange
from replay_mocks.protocols import wire_protocol_of


def undone_steps(exchanges: Iterable[Exchange]) -> set[int]:
    """Returns the steps that were rolled back or never committed. Setup calls must be among `exchanges`."""
    by_connection = defaultdict(list)
    for exchange in exchanges:
        if protocol := wire_protocol_of(exchange):
            by_connection[protocol, exchange.origin.connection].append(exchange)
    return {
        step for (protocol, _), calls in by_connection.items() for step in protocol.undone(calls)
    }
