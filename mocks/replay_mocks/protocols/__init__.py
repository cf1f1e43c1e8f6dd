"""The protocols whose calls a trace holds. A new one is a module here and an entry in `PROTOCOLS`."""

from collections.abc import Iterable

from replay_mocks.exchange import Exchange
from replay_mocks.protocols.base import Protocol
from replay_mocks.protocols.hook_events import HookEvents
from replay_mocks.protocols.http import Http
from replay_mocks.protocols.mcp_stdio import McpStdio

PROTOCOLS: tuple[Protocol, ...] = (McpStdio(), HookEvents(), Http())
"""HTTP comes last, since it takes whatever is left."""


def protocol_of(exchange: Exchange) -> Protocol:
    return next(protocol for protocol in PROTOCOLS if protocol.carries(exchange.request))


def is_http(exchange: Exchange) -> bool:
    return isinstance(protocol_of(exchange), Http)


def server_launched_by(exchange: Exchange) -> str:
    return protocol_of(exchange).server_launched_by(exchange)


def launched_servers(exchanges: Iterable[Exchange]) -> dict[int, str]:
    """Returns the name of each server that these exchanges started, by its connection."""
    return {e.origin.connection: name for e in exchanges if (name := server_launched_by(e))}
