"""An exchange that is under way, as the answerer and its collaborators see it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from replay_mocks.codecs import websocket
from replay_mocks.exchange import Origin, Request, Response, SocketMessage, header
from replay_mocks.matching.telemetry import is_grpc_export
from replay_mocks.protocols.grpc.conversation import is_grpc
from replay_runner.engine.bodies import Pieces
from replay_runner.proxy import messages as m

type Sender = Literal["agent", "server"]


@dataclass(eq=False)
class PendingExchange:
    """An exchange that has not ended yet."""

    key: tuple[int, int]
    step: int
    at: float
    address: str
    origin: Origin
    head: m.RequestHead
    request_data: list[bytes] = field(default_factory=list)
    request: Request | None = None
    """Redacted, once it is whole."""
    response: Response | None = None
    """Its head only."""
    pieces: Pieces = field(default_factory=list)
    messages: list[SocketMessage] = field(default_factory=list)
    readers: dict[Sender, websocket.Reader] = field(default_factory=dict)
    continued: bool = False
    """Whether its client has been sent `100 Continue`."""
    answered_from: int = 0
    sent: Counter[Sender] = field(default_factory=Counter)
    """Bytes, by who sent them."""
    answered_by: Literal["", "variation", "override", "repeat", "model", "server"] = ""
    where: str = ""

    @property
    def is_call(self) -> bool:
        """Whether it was read from a conversation, and so has no stream of HTTP."""
        return self.key[1] < 0

    @property
    def is_upgraded(self) -> bool:
        return self.response is not None and self.response.status == 101

    @property
    def protocol(self) -> str:
        """What the connection was upgraded to."""
        return (header(self.response.headers, "upgrade").lower() if self.response else "") or "tcp"


def carries_grpc(head: m.RequestHead) -> bool:
    """Whether a request is a call of gRPC. An export of telemetry is left to count as HTTP."""
    return head.is_http2 and is_grpc(head.headers) and not is_grpc_export(head.target)
