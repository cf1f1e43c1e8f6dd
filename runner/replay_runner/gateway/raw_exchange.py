"""An exchange as it passed through the gateway: not decoded, not redacted, and never stored so."""

import time
from dataclasses import dataclass, field
from typing import Literal

from replay_mocks.exchange import Ending, Headers

LARGEST = 64 << 20
_PIECE_COST = 128

type Sender = Literal["agent", "server"]


@dataclass(eq=False)
class RawExchange:
    """An exchange as the gateway saw it. Its times are those of the monotonic clock."""

    method: str
    url: str
    headers: Headers
    address: str
    inbound: bool = False
    base_url: str = ""
    """The value of its `base url` fact, if it came to one."""
    step: int = 0
    at: float = field(default_factory=time.monotonic)
    request_data: list[bytes] = field(default_factory=list)
    continued: bool | None = None
    status: int = 0
    reason: str = ""
    answer_headers: Headers = ()
    answered_at: float = 0
    pieces: list[tuple[Sender, bytes, float]] = field(default_factory=list)
    """The answer's body; after an upgrade, what either side sent."""
    trailers: Headers = ()
    ending: Ending = "open"
    error: str = ""
    ended_at: float = 0
    size: int = 2048
    """Roughly what it takes in memory."""

    def answer(self, status: int, reason: str, headers: Headers) -> None:
        self.status, self.reason, self.answer_headers = status, reason, headers
        self.answered_at = time.monotonic()

    def add(self, sender: Sender, data: bytes) -> None:
        self.size += len(data) + _PIECE_COST
        if self.size > LARGEST:
            self.request_data, self.pieces = [], []
        elif sender == "agent" and self.status != 101:
            self.request_data.append(data)
        else:
            self.pieces.append((sender, data, time.monotonic()))

    def end(self, ending: Ending, error: str = "") -> None:
        self.ending, self.error, self.ended_at = ending, error, time.monotonic()
