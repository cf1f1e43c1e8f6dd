"""Decides whether a request or a tool reads, writes, or may do either. No other module does.

A call is a read only on proof. Whatever guards against a write must take `unknown` for one.
"""

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from replay_mocks import answers
from replay_mocks.codecs import lazy
from replay_mocks.exchange import Exchange, Request
from replay_runner.base.loose_json import Object, mapping, objects, parse, string
from replay_runner.calls.providers import responses_socket
from replay_runner.calls.providers.decode import is_model_call
from replay_runner.calls.providers.questions import question_in


class Effect(NamedTuple):
    kind: Literal["read", "write", "unknown"]
    evidence: str
    """Why, in words that can follow "because"."""
    is_idempotent: bool = False
    """Whether an equal call again changes nothing more."""
    looks_like_a_read: bool = False
    """For hints only: it is unknown, and its path is one such as /search."""

    @property
    def may_write(self) -> bool:
        return self.kind != "read"


MODEL_CALL = Effect("read", "it is a model call")
HOSTED_TOOL = Effect("unknown", "the model's provider ran it on a server of its own choosing")
PROTOCOL_MESSAGE = Effect("read", "it calls no tool")

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS", "TRACE")
_SEARCHING_PATH = lazy.compile(
    r"(?i)[/:.]_?(?:m?search|query|embed\w*|rerank|moderations|token|tokenize|lookup)/?$"
)
_GRAPHQL_KEYS = {"query", "variables", "operationName", "extensions"}
_GRAPHQL_QUERY = lazy.compile(
    r"(?:\s|#.*+)*+(?:(?:query|fragment)\b[^{]*+)?\{\s*+(?:\.\.\.|\w++\s*+[\w({}:,@#])"
)
_GRAPHQL_MUTATION = lazy.compile(r"(?:^|\})[ \t]*+mutation\b\s*+\w*+\s*+[({@]", re.MULTILINE)
_WRITING_SQL = lazy.compile(
    r"(?im)(?:^|[;(])[ \t]*+(insert|update|delete|merge|replace|upsert|create|alter|drop|truncate|grant"
    r"|revoke)\s++(?:into|from|table|database|schema|index|view|user|or|all|\S++\s++set)\b"
)
_LONGEST_STATEMENT = 1 << 16
# A proxy sends these when it has stopped waiting, and the service behind it may have gone on.
_GAVE_UP_WAITING = (408, 499)


def of_exchange(exchange: Exchange, declared_reads: Sequence[str] = ()) -> Effect:
    """Classifies plain HTTP. `declared_reads` are paths and URLs to which a POST only reads."""
    request = exchange.request
    if responses_socket.only_asks(exchange):
        return MODEL_CALL
    if any(message.sender == "agent" for message in exchange.messages):
        return Effect("unknown", "the agent sent messages on this WebSocket")
    if request.method in _SAFE_METHODS:
        return Effect("read", f"its method is {request.method}")
    if request.method in ("PUT", "PATCH", "DELETE"):
        return Effect("write", f"its method is {request.method}", request.method != "PATCH")
    if request.method != "POST":
        return Effect("unknown", f"its method is {request.method}")
    if is_model_call(request):
        return MODEL_CALL
    return declared(request.url, declared_reads) or _of_post(request)


def declared(url: str, reads: Sequence[str]) -> Effect | None:
    """Returns the effect of a call to a path or a URL that the user has declared a read."""
    pattern = next((read for read in reads if _fits(url, read)), "")
    return Effect("read", f"{pattern} was declared a read") if pattern else None


def _fits(url: str, pattern: str) -> bool:
    wildcards = ".*".join(map(re.escape, pattern.split("*")))
    return any(re.fullmatch(wildcards, place) for place in (url.partition("?")[0], _path(url)))


def _path(url: str) -> str:
    try:
        return urlsplit(url).path
    except ValueError:
        return ""


def _of_post(request: Request) -> Effect:
    document, path = parse(request.body.read()), _path(request.url)
    if question := question_in(path, mapping(document)):
        return Effect("read", f"it asks a model for {question}")
    bodies = objects(document)
    texts = [string(body.get(key)) for body in bodies for key in ("query", "sql", "statement")]
    if any(map(_GRAPHQL_MUTATION.search, texts)):
        return Effect("write", "it is a GraphQL mutation")
    if bodies and all(map(_is_graphql_query, bodies)):
        return Effect("read", "it is a GraphQL query")
    if document is None:
        texts.append(request.body.read()[:_LONGEST_STATEMENT].decode("latin-1"))
    if statement := next(filter(None, map(_WRITING_SQL.search, texts)), None):
        return Effect("write", f"it holds the SQL statement {statement[1].upper()}")
    return Effect("unknown", "it is a POST", looks_like_a_read=bool(_SEARCHING_PATH.search(path)))


def _is_graphql_query(body: Object) -> bool:
    """Other services keep a `query` in braces too, and may be asked to save it."""
    query = string(body.get("query"))
    is_only_a_query = _GRAPHQL_QUERY.match(query) and not re.search(r"\bmutation\b", query)
    return bool(is_only_a_query) and body.keys() <= _GRAPHQL_KEYS


def of_mcp_tool(definition: dict[str, Any]) -> Effect:
    """Classifies a tool by the hints that its server listed. `definition` is empty if none did."""
    hints = mapping(definition.get("annotations"))
    is_idempotent = hints.get("idempotentHint") is True
    if hints.get("readOnlyHint") is True:
        return Effect("read", "its server marks it as read-only")
    if hints.get("readOnlyHint") is False or hints.get("destructiveHint"):
        return Effect("write", "its server marks it as writing", is_idempotent)
    return Effect("unknown", "its server does not mark it as read-only", is_idempotent)


def was_refused(exchange: Exchange) -> bool:
    """Whether the answer shows that the service did nothing. A form answers success with 303."""
    response = exchange.response
    if not response or response.status in _GAVE_UP_WAITING:
        return False
    # The real service might have carried out what a replay had no answer for.
    if response.status == answers.MISS_STATUS and b'"replay_miss"' in response.body.read():
        return False
    return response.status in (307, 308) or 400 <= response.status < 500
