"""Every message between the runner, the proxy and the forwarder.

A connection is numbered by the init, and a stream by the proxy. After a 101 answer, `RequestData`
and `ResponseData` carry the upgraded protocol. A field named `data` crosses the link as it is, and
the others as JSON.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from replay_runner.proxy.standing import Standing

type Headers = tuple[tuple[str, str], ...]
type LookupFailure = Literal["name not found", "lookup failed"]
type DialFailure = Literal["refused", "timed out", "unreachable"]


@dataclass
class Message:
    connection: int = 0

    @property
    def key(self) -> tuple[int, int]:
        """The connection and the stream, which is 0 for a message about the whole connection."""
        return self.connection, 0


@dataclass
class OnStream(Message):
    stream: int = 0

    @property
    def key(self) -> tuple[int, int]:
        return self.connection, self.stream


# From the agent, towards the server


@dataclass(kw_only=True)
class RequestHead(OnStream):
    method: str
    scheme: str
    authority: str
    target: str
    headers: Headers = ()
    is_whole: bool = False
    """Whether no body follows."""
    expects_continue: bool = False
    """Whether the client may hold the body back until `Continue`. `headers` lacks its `Expect`."""
    is_http2: bool = False
    is_for_proxy: bool = False
    proxied_scheme: str = ""
    port: int = 0
    """That of the agent's own end of the connection."""


@dataclass
class RequestData(OnStream):
    data: bytes = b""
    """Empty where the agent has ended its side of an upgraded connection."""


@dataclass
class RequestEnd(OnStream):
    """The request is whole."""

    trailers: Headers = ()


class Cancel(OnStream):
    """The agent gave the request up."""


@dataclass
class Hello(Message):
    """The agent began TLS, and waits for `Certify` or `PassOn`."""

    sni: str | None = None
    alpn: Sequence[str] = ()
    has_key: bool = False
    """Whether the client has loaded a private key."""
    identity: Sequence[str] = ()
    """The files of a certificate and its key, to show the server in the client's place."""


@dataclass
class Secured(Message):
    """TLS with the agent is set up."""

    sni: str | None = None
    alpn: Sequence[str] = ()


@dataclass
class Rejected(Message):
    """The agent refused our certificate."""

    error: str = ""


@dataclass
class Malformed(Message):
    """The agent sent a request or a handshake that we cannot take."""

    error: str = ""


@dataclass
class Tunnel(Message):
    """The agent sent a CONNECT, whose head is the data."""

    host: str = ""
    port: int = 0
    data: bytes = b""


@dataclass
class Roots(Message):
    """CA certificates that a client has loaded."""

    data: bytes = b""


# From the server, towards the agent


class Continue(OnStream):
    """The server asks for the body of a request that `expects_continue`."""


@dataclass
class ResponseHead(OnStream):
    status: int = 200
    reason: str = ""
    headers: Headers = ()


@dataclass
class ResponseData(OnStream):
    data: bytes = b""
    sizes: Sequence[int] = ()
    """Those of the chunks in the data, if it has several."""


@dataclass
class ResponseEnd(OnStream):
    trailers: Headers = ()


@dataclass
class Drop(OnStream):
    """The server failed before its answer was whole."""

    error: str = ""


@dataclass
class Certify(Message):
    """Go on with TLS, and show a certificate that stands like this."""

    standing: Standing = field(default_factory=Standing)
    is_mutual: bool = False
    """Whether the real server asks for the client's certificate."""


@dataclass
class NoHandshake(Message):
    """The real server's handshake failed."""

    error: str = ""


class PassOn(Message):
    """Do not end this TLS. Its bytes are `Raw`."""


@dataclass
class Tunnelled(Message):
    """The agent's proxy has opened the tunnel. The data is its answer."""

    host: str = ""
    data: bytes = b""


@dataclass
class NotTunnelled(Message):
    """A part of a proxy's refusal. Only the first part has a status, which is 0 for no answer."""

    status: int | None = None
    data: bytes = b""


@dataclass
class ServerCertificate(Message):
    """That of the real server, for a login that is bound to it."""

    data: bytes = b""


# In both directions


@dataclass
class ExpectTls(Message):
    """TLS may begin with the agent's next bytes, inside another protocol."""

    opening: Sequence[str] = ()
    """What a new connection sends to get as far, part by part, in Latin-1."""
    reply: str = ""
    """The pattern of a whole reply to one part."""


@dataclass
class Raw(Message):
    """Bytes of a protocol that we do not read. Empty where the sender has no more to say."""

    data: bytes = b""
    port: int = 0
    """From the agent: that of its own end of the connection."""


@dataclass
class Close(Message):
    """The connection has ended, or is to end."""

    error: str = ""


# Between the runner and the forwarder


@dataclass
class Lookup(Message):
    name: str = ""


@dataclass
class LookedUp(Message):
    name: str = ""
    failure: LookupFailure | None = None


@dataclass
class Dial(Message):
    """The fields are those of a `Destination`."""

    host: str = ""
    port: int = 0
    dialled: str = ""
    source: str = ""
    first: str = ""
    """A socket's name, which leads to a connection that the init has made already."""


@dataclass
class Dialled(Message):
    failure: DialFailure | None = None
    errno: int | None = None


# About a child whose standard input and output pass through the proxy


@dataclass
class WatchChild(Message):
    """Begin to relay. The data describes the child's command."""

    name: str = ""
    is_known: bool = False
    """Whether it is known to be an MCP server."""
    is_replay: bool = False
    data: bytes = b""


class NotMcp(Message):
    """The child is no MCP server."""


class ClientEnded(Message):
    """The client has closed the MCP server's input. A mock then lasts until `Close`."""


class ServerEnded(Message):
    """The MCP server ended after its client had."""


# About the process itself


@dataclass
class Ready(Message):
    certificate: str = ""
    """The proxy's CA."""


class Prepare(Message):
    """The agent is starting, so the forwarder can get ready for its first handshake."""


class Sync(Message):
    """Reply with `Synced` once all that has been received is passed on."""


class Forget(Message):
    """Close all connections before another run, and reply with `Synced`."""


class Synced(Message):
    pass


@dataclass
class Crashed(Message):
    error: str = ""


@dataclass
class PastLimit(Message):
    error: str = ""
