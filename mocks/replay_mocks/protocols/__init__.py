"""The protocols whose calls a trace holds. A new one is a module here and an entry in `PROTOCOLS`."""

from collections.abc import Iterable

from replay_mocks.exchange import Exchange
from replay_mocks.protocols.base import Protocol
from replay_mocks.protocols.grpc import Grpc
from replay_mocks.protocols.hook_events import HookEvents
from replay_mocks.protocols.http import Http
from replay_mocks.protocols.mcp_stdio import McpStdio
from replay_mocks.protocols.postgres import Postgres
from replay_mocks.protocols.redis import Redis
from replay_mocks.protocols.smtp import Smtp
from replay_mocks.protocols.wire import SocketProtocol, WireProtocol

GRPC = Grpc()
PROTOCOLS: tuple[Protocol, ...] = (
    Postgres(), Redis(), Smtp(), GRPC, McpStdio(), HookEvents(), Http(),
)  # fmt: skip
"""HTTP comes last, since it takes whatever is left."""


def protocol_of(exchange: Exchange) -> Protocol:
    for protocol in PROTOCOLS:  # a generator would take twice as long, and each step asks often
        if protocol.carries(exchange.request):
            break
    return protocol


def wire_protocol_of(exchange: Exchange) -> WireProtocol | None:
    protocol = protocol_of(exchange)
    return protocol if isinstance(protocol, WireProtocol) else None


def socket_protocol(greeting: bytes, first: bytes) -> SocketProtocol | None:
    """Returns the protocol of a connection, by what its server and then its client first sent."""
    own = (protocol for protocol in PROTOCOLS if isinstance(protocol, SocketProtocol))
    return next((protocol for protocol in own if protocol.begins(greeting, first)), None)


def is_http(exchange: Exchange) -> bool:
    return isinstance(protocol_of(exchange), Http)


def server_launched_by(exchange: Exchange) -> str:
    return protocol_of(exchange).server_launched_by(exchange)


def launched_servers(exchanges: Iterable[Exchange]) -> dict[int, str]:
    """Returns the name of each server that these exchanges started, by its connection."""
    return {e.origin.connection: name for e in exchanges if (name := server_launched_by(e))}
