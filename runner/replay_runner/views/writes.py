"""Tells when two requests would do the same thing to the world twice."""

import hashlib
import json
import re
from dataclasses import dataclass

from replay_mocks.exchange import Request
from replay_runner.modelcalls.loose import mapping, parse, string
from replay_runner.trace.events import Http

_KEY_NAME = re.compile(r"idempoten|client.?token|request.?token", re.IGNORECASE)
# Services take these questions by POST.
_READING_PATH = re.compile(
    r"[/_:.-](search|query|(batch)?embed\w*|rerank|moderations|(count)?tokens?|tokenize|lookup)/?$",
    re.IGNORECASE,
)
_GRAPHQL_QUERY = re.compile(r"\s*(query\b|\{)")
_WRITING_QUERY = re.compile(
    r"(^|[};])\s*(mutation\s*\w*\s*[({@]|insert\s+into\b|delete\s+from\b|update\s+\S+\s+set\b)",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True)
class Write:
    action: tuple[str, str, bytes]
    """Equal for two requests that ask for the same, whatever their keys."""
    key: str
    """The idempotency key, from a header or the body."""


def is_key_name(name: str) -> bool:
    return bool(_KEY_NAME.search(name))


def is_question(request: Request) -> bool:
    """Whether it only reads, though it is sent by POST."""
    body = mapping(parse(request.body.read()))
    query = string(body.get("query") or body.get("sql"))
    if _WRITING_QUERY.search(query):
        return False
    return bool(_READING_PATH.search(request.url.partition("?")[0]) or _GRAPHQL_QUERY.match(query))


def write_in(exchange: Http) -> Write | None:
    """None for a read, for a method that is safe to repeat, and for a request that was refused."""
    request, response = exchange.request, exchange.response
    if request.method not in ("POST", "PATCH") or (response and 300 <= response.status < 500):
        return None
    if is_question(request):
        return None
    keys = [value for name, value in request.headers if is_key_name(name)]
    digest = request.body.digest
    if fields := mapping(parse(request.body.read())):
        keys += [str(fields.pop(name)) for name in list(fields) if is_key_name(name)]
        digest = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).digest()
    return Write((request.method, request.url, digest), " ".join(keys))
