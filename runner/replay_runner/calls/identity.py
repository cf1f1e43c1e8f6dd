"""Tells whether two calls ask for the same, and finds their idempotency keys."""

import hashlib
import json
import re
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from replay_mocks.exchange import Request, header
from replay_runner.base.loose_json import parse

_KEY_NAME = re.compile(r"idempoten|client.?token|request.?token", re.IGNORECASE)
# A switch, or a credential from the environment that has a key's name.
_NO_KEY = re.compile(r"(?i:true|false)|REPLAY_SECRET_(?![0-9a-f]{12}$)\w+")


class Identity(NamedTuple):
    content: bytes
    """A digest of what the call asks for, without its idempotency key."""
    key: str = ""


def is_key_name(name: str) -> bool:
    return bool(_KEY_NAME.search(name))


def _without_keys(value: Any, keys: list[str]) -> Any:
    if isinstance(value, list):
        return [_without_keys(item, keys) for item in value]
    if not isinstance(value, dict):
        return value
    named = (item for name, item in value.items() if is_key_name(name))
    keys += [str(item) for item in named if item and not _NO_KEY.fullmatch(str(item))]
    return {name: _without_keys(v, keys) for name, v in value.items() if not is_key_name(name)}


def of_value(asked: Any) -> Identity:
    """Returns the identity of a JSON value, which may have a key at any depth."""
    keys: list[str] = []
    text = json.dumps(_without_keys(asked, keys), sort_keys=True)
    return Identity(hashlib.sha256(text.encode()).digest(), " ".join(keys))


def _pairs(text: str) -> list[dict[str, str]]:
    return [dict([pair]) for pair in parse_qsl(text, keep_blank_values=True, encoding="latin-1")]


def of_request(request: Request) -> Identity:
    """Returns the identity of an HTTP request, whose key may be in a header, the query or the body."""
    data, (address, _, query) = request.body.read(), request.url.partition("?")
    body = parse(data)
    if body is None and "x-www-form-urlencoded" in header(request.headers, "content-type"):
        body = _pairs(data.decode("latin-1"))
    keys = {name.lower(): value for name, value in request.headers if is_key_name(name)}
    content = request.body.digest.hex() if body is None else body
    return of_value([request.method, address, _pairs(query), keys, content])
