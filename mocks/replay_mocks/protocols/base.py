"""What the rest of the product needs to know of a protocol.

A protocol stores each call as an `Exchange` whose bodies are text or JSON. Matching, binding,
redaction and erasure work on those bodies, so no protocol has its own.
"""

import abc
from typing import Any, Literal, NamedTuple

from replay_mocks.exchange import Exchange, Request, Response

type Path = tuple[str | int, ...]
"""A place in a request, by the keys and indexes that lead to it."""


class Operation(NamedTuple):
    """What a call asks for, and what that may do to the world."""

    effect: Literal["read", "write", "unknown"]
    evidence: str
    """Why it has that effect, in words that can follow "because"."""
    arguments: Any = None
    """Equal in two calls that ask for the same. With None, the request's bytes decide."""
    kind: Literal["tool", "approval", "service", "other"] = "other"
    tool: str = ""
    is_idempotent: bool = False
    looks_like_a_read: bool = False


NO_TOOL = Operation("read", "it calls no tool")


class Protocol(abc.ABC):
    """Reads the stored exchanges of one protocol. It does no I/O and keeps no state."""

    has_whole_messages = False
    """Each piece of an answer is a message, which keeps its own place in a replay's order."""

    @abc.abstractmethod
    def carries(self, request: Request) -> bool:
        """Whether a stored request is in this protocol."""

    @abc.abstractmethod
    def subject(self, exchange: Exchange) -> str:
        """Returns the words by which reports name the call."""

    @abc.abstractmethod
    def called(self, exchange: Exchange) -> object:
        """Returns what was called. A changed request gets only the answer of one that called the same."""

    @abc.abstractmethod
    def operation(self, exchange: Exchange) -> Operation | None:
        """Returns what the call asks for, or None where that depends on the API that it belongs to."""

    @abc.abstractmethod
    def has_failed(self, exchange: Exchange, response: Response) -> bool:
        """Whether an answer reports an error."""

    @abc.abstractmethod
    def miss(self, request: Request, message: str) -> Response:
        """Returns the answer to a call that was not recorded. Clients show it and do not retry."""

    @abc.abstractmethod
    def describe(self, exchange: Exchange) -> dict[str, Any]:
        """Returns the `kind` and the other fields that `replay show` adds to the step."""

    def cause_of_change(self, exchange: Exchange, path: Path = ()) -> str:
        """Returns what a report calls a change at a path of this request, or "" for its usual words."""
        return ""

    def server_launched_by(self, exchange: Exchange) -> str:
        """Returns the name of the server that the exchange starts and lasts as long as, or ""."""
        return ""
