"""One HTTP request and what came back. Times are seconds since the run began."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict
from pydantic_core import core_schema

type Headers = tuple[tuple[str, str], ...]

_GAP = itemgetter(1)


class Body:
    """Bytes that may stay on disk until they are needed. Equal content means equal bodies."""

    __slots__ = ("_digest", "_source", "size")

    def __init__(self, data: bytes = b"") -> None:
        self._source: bytes | Callable[[], bytes] = data
        self._digest: bytes | None = None
        self.size = len(data)

    @classmethod
    def lazy(cls, load: Callable[[], bytes], size: int, digest: bytes) -> Body:
        body = cls()
        body._source, body.size, body._digest = load, size, digest
        return body

    def read(self) -> bytes:
        return self._source if isinstance(self._source, bytes) else self._source()

    @property
    def digest(self) -> bytes:
        if self._digest is None:
            self._digest = hashlib.sha256(self.read()).digest()
        return self._digest

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Body) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Body({self.size} bytes)"

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: Any, _handler: Any) -> core_schema.CoreSchema:
        def load(value: Any, info: core_schema.ValidationInfo) -> Body:
            if isinstance(value, Body):
                return value
            if not isinstance(value, str) or info.context is None:
                raise ValueError("expected a body or the id of a stored one")
            source: BodySource = info.context
            return source.body(value) if value else Body()

        return core_schema.with_info_plain_validator_function(load)


class BodySource(Protocol):
    """The context for reading a model that holds bodies from JSON."""

    def body(self, blob_id: str) -> Body: ...


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


def header(headers: Headers, name: str) -> str:
    """The first value of a header, or "". `name` is lower case."""
    return next((value for key, value in headers if key.lower() == name), "")


def without_headers(headers: Headers, *names: str) -> Headers:
    return tuple(pair for pair in headers if pair[0].lower() not in names)


def chunk_table(start: float, pieces: Iterable[tuple[bytes, float]]) -> tuple[tuple[int, int], ...]:
    table, elapsed = [], 0
    for data, at in pieces:
        gap = max(0, round((at - start) * 1e6) - elapsed)
        elapsed += gap
        table.append((len(data), gap))
    return tuple(table)


class Request(Model):
    method: str
    url: str
    headers: Headers = ()
    body: Body = Body()
    """With its Content-Encoding undone."""


class Response(Model):
    status: int
    reason: str = ""
    headers: Headers = ()
    body: Body = Body()
    encoding: str = ""
    """The Content-Encoding that was undone to get `body`, and is applied again in a replay."""
    at: float = 0
    chunks: tuple[tuple[int, int], ...] = ()
    """Each piece of `body` as it arrived: its size, and microseconds since the one before."""
    trailers: Headers = ()
    continued: bool | None = None
    """Whether `100 Continue` came first. None if the client did not ask for it."""

    def pieces(self) -> list[tuple[bytes, float]]:
        """The body in its chunks, each with its time."""
        data, start, elapsed = self.body.read(), 0, 0
        chunks = self.chunks or (((len(data), 0),) if data else ())
        pieces = []
        for index, (size, gap) in enumerate(chunks, 1):
            # An erasure can change the body's length, so the last chunk takes what is left.
            end = len(data) if index == len(chunks) else start + size
            elapsed += gap
            pieces.append((data[start:end], self.at + elapsed / 1e6))
            start = end
        return pieces


class SocketMessage(Model):
    """One WebSocket message. The body of a close is its two-byte code and its reason."""

    sender: Literal["agent", "server"]
    type: Literal["text", "binary", "close"]
    body: Body
    at: float = 0


class Origin(Model):
    """Where in the sandbox a request came from. It tells equal concurrent requests apart."""

    process: int = 0
    program: str = ""
    thread: int = 0
    """The thread that opened the connection, counted from its process."""
    task: int = 0
    """The asyncio task that opened it."""
    connection: int = 0
    position: int = 0
    """How many requests went before it on its connection."""
    follows: int = 0
    """In a transaction or a stream: the `position` of the call before it, plus 1."""
    owner: int = 0
    """The `connection` of the stdio session whose child the process descends from."""
    sender: Literal["", "agent", "tool"] = ""
    """While a hooked function ran: for whom the thread or task that sent it worked, if known."""

    @property
    def is_a_browser(self) -> bool:
        return "chrom" in self.program or "headless" in self.program


type Ending = Literal["complete", "cancelled", "dropped", "open"]
"""`cancelled`: the agent hung up. `dropped`: the server did. `open`: the run ended first."""


class Exchange(Model):
    step: int = 0
    request: Request
    response: Response | None = None
    messages: tuple[SocketMessage, ...] = ()
    ending: Ending = "complete"
    error: str = ""
    address: str = ""
    """The `host:port` that the agent dialled."""
    origin: Origin = Origin()
    at: float = 0
    ended_at: float = 0

    @property
    def finished_at(self) -> float:
        """The time when the agent had all that it would get, which may precede `ended_at`."""
        if self.messages:
            return self.messages[-1].at
        if self.response is None or self.ending != "complete":
            return self.ended_at
        return self.response.at + sum(map(_GAP, self.response.chunks)) / 1e6
