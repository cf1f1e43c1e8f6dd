"""Finds the credentials in an HTTP exchange, and redacts trace entries."""

import base64
import binascii
import os
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote_to_bytes

from pydantic import BaseModel

from replay_mocks.exchange import Body, Headers, Request, Response, chunk_table, header
from replay_runner.redaction import recognise
from replay_runner.redaction.redactor import Redactor
from replay_runner.trace.events import Entry, Fact

_PARAMETER = re.compile(rb"(?:^|(?<=[?&]))([\w.%-]+)=([^&#\s]*)")
_SIGNATURE_PARAMETERS = (b"sig", b"signature", b"x-amz-signature", b"x-goog-signature")
_COOKIE = re.compile(rb'([^=;]*="?)([^;"]*)')
_CHALLENGES = ("www-authenticate", "proxy-authenticate")
# These hold the format's own words or digests, never the user's text.
_STRUCTURAL = {"kind", "role", "code", "ending", "type", "sender", "change", "outcome", "parent",
               "stopped_by", "encoding", "method", "backend", "accepted_from"}  # fmt: skip


def _credential(redactor: Redactor, value: bytes) -> bytes:
    if recognise.looks_generated(value) and redactor.clean(value) == value:
        redactor.learn(value)
    return redactor.stand_in(value)


def _basic(redactor: Redactor, encoded: bytes) -> bytes:
    """Redacted inside the encoding, as the replayed agent will encode its placeholder."""
    try:
        user, colon, password = base64.b64decode(encoded, validate=True).partition(b":")
    except binascii.Error:
        return _credential(redactor, encoded)
    if password:
        redactor.learn(password)
        user, password = redactor.data(user), _credential(redactor, password)
    else:
        user = _credential(redactor, user)
    redacted = base64.b64encode(user + colon + password)
    if redacted != encoded and len(encoded) >= 2 * recognise.SHORTEST_SECRET:
        redactor.replacements[encoded] = redacted
    return redacted


def _header_value(redactor: Redactor, name: str, value: bytes) -> bytes:
    redactor.scan(value)
    if name in ("cookie", "set-cookie"):

        def cookie(found: re.Match[bytes]) -> bytes:
            is_short = len(found[2]) < recognise.SHORTEST_SECRET
            return found[0] if is_short else found[1] + _credential(redactor, found[2])

        value = _COOKIE.sub(cookie, value, count=1 if name == "set-cookie" else 0)
    elif value.startswith(b"AWS4-"):
        if key_id := re.search(rb"Credential=([^/]+)", value):
            redactor.learn(key_id[1])
        value = re.sub(rb"Signature=\w+", b"Signature=removed", value)
    elif name in ("location", "referer"):
        _learn_parameters(redactor, value.partition(b"?")[2])
    elif name not in _CHALLENGES and _is_credential_header(redactor, name):
        scheme, space, rest = value.partition(b" ")
        if not (space and scheme.isalpha()):
            return _credential(redactor, value)
        hide = _basic if scheme.lower() == b"basic" else _credential
        return scheme + space + hide(redactor, rest.strip())
    return value


def _is_credential_header(redactor: Redactor, name: str) -> bool:
    return not name.startswith("access-control-") and redactor.is_secret_name(name)


def _headers(redactor: Redactor, headers: Headers) -> Headers:
    values = [
        _header_value(redactor, k.lower(), v.encode("latin-1", "replace")) for k, v in headers
    ]
    return tuple(
        (name, redactor.clean(value).decode("latin-1"))
        for (name, _), value in zip(headers, values, strict=True)
    )


def _learn_parameters(redactor: Redactor, text: bytes) -> None:
    for name, spelled in _PARAMETER.findall(text):
        value = unquote_to_bytes(spelled.replace(b"+", b" "))
        is_vague = name.lower() in (b"key", *_SIGNATURE_PARAMETERS)
        if is_vague:
            is_secret = len(value) >= 16 and recognise.looks_generated(value) and b"." not in value
        else:
            is_secret = redactor.is_secret_name(name.decode())
        if is_secret and redactor.clean(value) == value:
            redactor.learn(value)
            if (placeholder := redactor.clean(value)) != value:
                redactor.replacements[spelled] = placeholder


def redact_request(redactor: Redactor, request: Request) -> Request:
    url, body = os.fsencode(request.url), request.body.read()
    redactor.scan(url)
    _learn_parameters(redactor, url.partition(b"?")[2])
    if "x-www-form-urlencoded" in header(request.headers, "content-type"):
        _learn_parameters(redactor, body)
    headers = _headers(redactor, request.headers)
    body = redactor.data(body)
    return Request(
        method=request.method,
        url=os.fsdecode(redactor.clean(url)),
        headers=headers,
        body=Body(body),
    )


def redact_response(
    redactor: Redactor, head: Response, pieces: list[tuple[bytes, float]]
) -> Response:
    """`pieces` is the decoded body."""
    headers, trailers = _headers(redactor, head.headers), _headers(redactor, head.trailers)
    if "x-www-form-urlencoded" in header(head.headers, "content-type"):
        _learn_parameters(redactor, b"".join(data for data, _ in pieces))
    chunks = redactor.chunks([data for data, _ in pieces])
    timed = [(chunk, at) for chunk, (_, at) in zip(chunks, pieces, strict=True) if chunk]
    body, table = Body(b"".join(chunks)), chunk_table(head.at, timed)
    return head.model_copy(
        update={"headers": headers, "trailers": trailers, "body": body, "chunks": table}
    )


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, tuple):
        return tuple(_map_texts(item, change) for item in value)
    if isinstance(value, dict):
        return {key: _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, BaseModel):
        texts = ((k, v) for k, v in value if k not in _STRUCTURAL and k != "chunks")
        return value.model_copy(update={k: _map_texts(v, change) for k, v in texts})
    return value


def clean_entry(entry: Entry, replacements: dict[bytes, bytes]) -> Entry:
    """Replaces known secrets in every text of an entry. Its bodies are left to the caller."""
    if isinstance(entry, Fact) and entry.name != "reachable":
        return entry
    ordered = sorted(replacements.items(), key=lambda pair: -len(pair[0]))
    texts = [(os.fsdecode(old), new.decode()) for old, new in ordered]

    def change(text: str) -> str:
        for old, new in texts:
            if old in text:
                text = text.replace(old, new)
        return text

    cleaned: Entry = _map_texts(entry, change)
    return cleaned.model_copy(update={"name": entry.name}) if isinstance(entry, Fact) else cleaned
